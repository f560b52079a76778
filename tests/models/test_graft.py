import shlex
import sys
from argparse import Namespace

import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.logging.meters import AverageMeter
from fairseq.modules import FairseqDropout

from fairseq_caps.cli import main
from fairseq_caps.errors import UsageError
from fairseq_caps.models import CapsTransformerModel
from fairseq_caps.models.checkpoints import check_resume
from fairseq_caps.models.finetuning import training_flags
from fairseq_caps.models.recording import mergers_of
from fairseq_caps.models.stock import Stock, build_without_data
from fairseq_caps.routing.registry import merger_named

pytestmark = pytest.mark.slow

PRE_NORM = "--encoder-normalize-before --decoder-normalize-before"


@pytest.fixture(scope="module")
def trained(fairseq, data_bin, tmp_path_factory):
    """A real checkpoint of fairseq's own architecture. It is post-norm."""
    folder = tmp_path_factory.mktemp("stock")
    flags = "--arch transformer --share-all-embeddings --max-update 60 --no-epoch-checkpoints"
    flags += " --store-ema --validate-interval 100 --save-interval 100"
    fairseq("train", data_bin, fairseq.small, fairseq.training, flags, "--save-dir", folder)
    return folder / "checkpoint_last.pt"


@pytest.fixture
def stock(trained, parse, build, fairseq, tmp_path):
    """Write a checkpoint of random weights with these flags. Returns its path and its model."""

    def stock(flags="", *, form="cfg", edit=lambda state: None):
        flags = f"--arch transformer {fairseq.small} --optimizer adam {flags}"
        state, args, model = torch.load(trained), parse(flags), build(flags)
        state["model"], state["cfg"]["model"] = model.state_dict(), args
        if form == "args":
            state |= {"args": args, "cfg": None}
        elif form == "table":
            state["cfg"]["model"] = {"_name": args.arch, **vars(args)}
        edit(state)
        torch.save(state, tmp_path / "stock.pt", _use_new_zipfile_serialization=form != "args")
        return tmp_path / "stock.pt", model

    return stock


@pytest.fixture
def graft(tmp_path, capsys):
    """Run the command. Returns the new checkpoint's path, and the words of the printed line."""

    def graft(path, flags="", out=tmp_path / "new caps.pt"):
        main(["graft", str(path), str(out), *flags.split()])
        return out, shlex.split(capsys.readouterr().out)

    return graft


def load(path):
    state = checkpoint_utils.load_checkpoint_to_cpu(str(path))
    assert state["args"] is None
    model = build_without_data(state["cfg"].model, state["model"])
    model.load_state_dict(state["model"])
    return model.eval()


@pytest.mark.parametrize(
    ("flags", "form", "routing"),
    [
        ("", "cfg", "em"),
        (PRE_NORM, "cfg", "dynamic"),
        ("", "args", "uniform"),
        (f"{PRE_NORM} --share-all-embeddings", "args", "em"),
        ("--encoder-attention-heads 2 --activation-fn gelu --no-scale-embedding", "table", "em"),
        ("--encoder-learned-pos --max-source-positions 30 --layernorm-embedding", "cfg", "em"),
        ("--arch transformer_iwslt_de_en --decoder-embed-dim 16 --relu-dropout 0.2", "cfg", "em"),
        ("--arch caps_transformer_tiny --caps-positions none", "cfg", "em"),
    ],
)
def test_the_scores_stay_and_the_printed_flags_give_the_same_model(
    stock, graft, build, batch, flags, form, routing
):
    path, before = stock(flags, form=form)
    content = path.read_bytes()
    out, line = graft(path, f"--positions Enc1,ED2,Dec2 --routing {routing}")
    assert path.read_bytes() == content
    after = load(out)
    assert [block.settings.routing for block in mergers_of(after).values()] == [routing] * 3
    torch.testing.assert_close(after(*batch)[0], before(*batch)[0])

    printed = build(line[2:])
    printed.load_state_dict(after.state_dict())
    torch.testing.assert_close(printed(*batch)[0], before(*batch)[0])
    rates = [
        [module.p for module in model.modules() if isinstance(module, FairseqDropout)]
        for model in (printed, before)
    ]
    assert rates[0] == rates[1]
    assert printed.args.share_all_embeddings == before.args.share_all_embeddings


def test_a_checkpoint_of_2019(stock, graft, batch, parse, monkeypatch):
    monkeypatch.setattr(AverageMeter, "__module__", "fairseq.meters")

    def age(state):
        weights = state["model"]
        for name in [name for name in weights if ".q_proj." in name]:
            parts = [weights.pop(name.replace(".q_", f".{kind}_")) for kind in "qkv"]
            weights[name.replace(".q_proj.", ".in_proj_")] = torch.cat(parts)
        state["extra_state"]["train_meters"] = {"train_loss": AverageMeter()}
        sizes = {k: v for k, v in vars(state["args"]).items() if k.endswith(("dim", "ads", "ers"))}
        state["args"] = Namespace(**sizes, arch="transformer", data=["gone"], lr=[0.1], min_lr=0.0)
        state["args"].max_sentences = 7
        del state["cfg"]

    path, before = stock(form="args", edit=age)
    out, line = graft(path)
    assert line[:2] == ["fairseq-train", "DATA"]
    assert (parse(line[2:]).batch_size, parse(line[2:]).optimizer) == (7, "adam")
    torch.testing.assert_close(load(out)(*batch)[0], before(*batch)[0])


@pytest.mark.parametrize(
    ("schedule", "devices", "rate", "update_freq"),
    [("inverse_sqrt", 1, "0.00025", "16"), ("polynomial_decay", 8, "0.0001", "2")],
)
def test_the_suggested_training_goes_on_like_the_stored_one(schedule, devices, rate, update_freq):
    cfg = {
        "common": {"fp16": True},
        "dataset": {"max_tokens": 3584},
        "distributed_training": {"distributed_world_size": 8},
        "optimization": {"lr": [1e-3], "update_freq": [2]},
        "lr_scheduler": {"_name": schedule, "warmup_updates": 4000},
    }
    state = {"cfg": cfg, "optimizer_history": [{"num_updates": 64000}]}
    line = " ".join(training_flags(Stock(None, state, Namespace(), None), devices))
    assert f"--max-tokens 3584 --fp16 --distributed-world-size {devices} " in line
    assert f"--update-freq {update_freq} --lr {rate} " in line
    assert line.endswith("--max-update 6400")


def test_the_seed_decides_the_new_weights(stock, graft, tmp_path):
    path, _ = stock()
    votes = [
        load(graft(path, f"--seed {seed} --overwrite")[0]).decoder.layers[1].self_attn.out_proj
        for seed in (1, 1, 2)
    ]
    assert torch.equal(votes[0].vote_weight, votes[1].vote_weight)
    assert not torch.equal(votes[0].vote_weight, votes[2].vote_weight)


def test_it_translates_as_before_and_the_printed_line_trains_the_blocks_alone(
    trained, graft, fairseq, data_bin
):
    out, line = graft(trained, "--positions Enc2,ED2,Dec1")
    sources = [
        " ".join(["the", word] * 2) for word in (data_bin / "dict.en.txt").read_text().split()
    ]
    before, after = (
        CapsTransformerModel.from_pretrained(str(path.parent), path.name, str(data_bin)).translate(
            sources[:60:2], beam=3, max_len_b=12
        )
        for path in (trained, out)
    )
    assert before == after
    assert len(set(before)) > 1

    assert line[:2] == ["fairseq-train", str(data_bin)]
    more = "--caps-freeze-base --caps-backend eager --max-update 6 --log-interval 2 --cpu "
    more += "--store-ema --log-format json --num-workers 0"
    argv = [sys.executable, "-m", "fairseq_cli.train", *line[1:], *more.split()]
    done = fairseq.run(argv, forked=True)
    assert (done.stdout + done.stderr).count('"caps_entropy_Enc2": "0.') == 3
    first = torch.load(out)["model"]
    last = torch.load(out.with_name("new caps-finetuned") / "checkpoint_last.pt")["model"]
    weights = [name for name in first if "_float_tensor" not in name]
    changed = {name for name in weights if not torch.equal(first[name], last[name])}
    assert changed == {name for name in weights if "out_proj" in name and in_block(name, first)}


def in_block(name, weights):
    owner = name.partition(".out_proj.")[0]
    return f"{owner}.out_proj.vote_weight" in weights and ".projection." not in name


def rename(arch):
    return lambda state: setattr(state["cfg"]["model"], "arch", arch)


@pytest.mark.parametrize(
    ("stored", "edit", "flags", "cause"),
    [
        ("", rename("lstm"), "", "--arch lstm, and not fairseq's Transformer"),
        ("", rename("transformer_align"), "", "--arch transformer_align"),
        ("", rename("unheard_of"), "", "--arch unheard_of"),
        ("", lambda state: state["cfg"]["task"].update(_name="denoising"), "", "task denoising"),
        ("", lambda state: state["model"].popitem(), "", "cannot rebuild the model"),
        ("", lambda state: state.clear(), "", "holds no model settings"),
        ("", lambda state: state["cfg"].pop("model"), "", "holds no model settings"),
        (
            "",
            lambda state: state["model"]["decoder.layers.0.fc1.bias"].fill_(torch.nan),
            "",
            "diverged",
        ),
        ("--arch caps_transformer_base", None, "", "has capsule blocks already, at Dec2,ED2"),
        ("", None, "--positions ED6", "error: --positions ED6: the decoder has 2 layers"),
        ("", None, "--positions none", "nothing to graft"),
        ("", None, "--routing best", "error: --routing best: must be one of"),
        ("", None, "--num-output 5", "error: --num-output 5: must divide"),
    ],
)
def test_anything_else_is_refused_in_a_line(stock, graft, tmp_path, stored, edit, flags, cause):
    path, _ = stock(stored, edit=edit or (lambda state: None))
    with pytest.raises(SystemExit) as error:
        graft(path, flags)
    assert cause in str(error.value.code)
    assert "\n" not in error.value.code
    assert list(tmp_path.iterdir()) == [path]


def test_a_plugin_grafts_with_its_options_if_it_starts_as_stock(stock, graft, plugins, monkeypatch):
    path, _ = stock()
    with pytest.raises(SystemExit, match="--routing halved: it does not start as the stock"):
        graft(path, "--routing halved")
    monkeypatch.setattr(merger_named("halved"), "starts_as_stock", True)
    with pytest.raises(SystemExit, match="halved does not start as the stock model"):
        graft(path, "--routing halved")
    out, line = graft(path, "--routing weighted --option sharpness=2")
    assert torch.load(out)["cfg"]["model"].caps_sharpness == 2
    assert "--caps-routing weighted --caps-sharpness 2" in " ".join(line)
    assert line[0].startswith("FAIRSEQ_CAPS_PLUGINS=/")


def test_a_setting_that_the_flags_lose_is_caught(stock, graft, monkeypatch):
    usual = Stock.flags
    monkeypatch.setattr(Stock, "flags", lambda self: [*usual(self), "--activation-fn", "tanh"])
    with pytest.raises(SystemExit, match="its scores would change"):
        graft(stock()[0])


def test_no_file_is_lost(stock, graft, tmp_path):
    path, _ = stock()
    (tmp_path / "link.pt").symlink_to(path)
    (tmp_path / "other.pt").write_text("mine")
    with pytest.raises(SystemExit, match="is the checkpoint to graft onto"):
        graft(path, "--overwrite", tmp_path / "link.pt")
    with pytest.raises(SystemExit, match="add --overwrite"):
        graft(path, "", tmp_path / "other.pt")
    with pytest.raises(SystemExit, match="not a checkpoint"):
        graft(tmp_path / "other.pt", "--overwrite", path)
    assert (tmp_path / "other.pt").read_text() == "mine"
    assert torch.load(path)["model"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--caps-positions none", "nothing would be"),
        ("--checkpoint-activations", "no gradient"),
        ("--decoder-layerdrop 0.2", "could drop every block"),
    ],
)
def test_freezing_is_refused_where_nothing_would_learn(parse, flags, cause):
    with pytest.raises(UsageError, match=cause):
        parse(f"--arch caps_transformer_base --caps-freeze-base {flags}")


def test_thawing_needs_a_new_optimiser(parse):
    thawed = parse("--arch caps_transformer_base")
    frozen = parse("--arch caps_transformer_base --caps-freeze-base")
    with pytest.raises(UsageError, match=r"freeze-base on, not off.*--finetune-from-model"):
        check_resume("c.pt", frozen, thawed, True)
    check_resume("c.pt", frozen, thawed, False)
