import dataclasses
import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file

from fairseq_caps import pretrained
from fairseq_caps.cli import main
from fairseq_caps.experiment import Translator
from fairseq_caps.experiment.backends.huggingface import checkpoints, trainer, training
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.jobs import Job
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.text.lines import read_lines

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def original(tmp_path_factory, with_model):
    lab = with_model(tmp_path_factory.mktemp("original"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fairseq_caps.experiment.report.plots.render", lambda *_: b"")
        lab.stages = lab.run("--seeds", "1,2", "--keep-checkpoints")
    return lab


@pytest.fixture
def finished(original, tmp_path):
    return type(original)(shutil.copytree(original.root, tmp_path / "moved"))


def weights(folder):
    return load_file(folder / "caps_model.safetensors")


def plan_of(lab, out, *, ranks=1, **changes):
    """The plan of em's first seed, with other flags, to be trained in another folder."""
    (em,) = Run.open(lab.out).find_trained("em", 1)
    plan = training.plan_for(em, Job(Slot((), 1, ranks)))
    plan.flags |= {f"--{k.replace('_', '-')}": (str(v),) for k, v in changes.items()}
    plan.checkpoints, plan.out = out / "checkpoints", out / "model"
    plan.checkpoints.mkdir(parents=True)
    return plan


def test_a_run_reaches_a_report_with_a_lora_as_the_control_for_size(original):
    report = original.report()
    added = {system["name"]: system["parameters_added"] for system in report["systems"]}
    assert added["untouched"] == 0
    assert added["lora"] == pytest.approx(added["em"], rel=0.1)
    losses = {system["name"]: system["valid_loss"] for system in report["systems"]}
    assert max(losses["em"], losses["lora"]) < losses["untouched"]
    warnings = " ".join(report["warnings"])
    assert not [
        text for text in ("differ in length", "also differ", "be averaged") if text in warnings
    ]
    assert original.summary("em")["entropy_curves"].keys() == {"Dec2", "ED2"}
    text = (original.out / "report.md").read_text()
    assert "Pretrained model: t5 (SHA-256" in text
    assert "unigram" not in text
    assert original.run("--seeds", "1,2") == []


def test_the_untouched_model_translates_once_for_all_seeds(original):
    assert [stage for stage in original.stages if "untouched seed 2" in stage] == []
    assert original.lines("untouched", "news", 2) == original.lines("untouched", "news", 1)


def test_seeds_pair_the_systems_by_their_batches(original):
    def tokens(system, seed):
        lines = (original.training(system, seed) / "train.log").read_text().splitlines()
        return [json.loads(line)["tokens"] for line in lines if line.startswith('{"step"')]

    assert tokens("em", 1) == tokens("lora", 1) != tokens("em", 2) == tokens("lora", 2)


def test_the_model_is_an_ordinary_adapter_with_the_reported_loss(original, model_folder):
    folder = model_folder("t5")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    pretrained.load(model, original.training("em") / "model")
    english, german = (read_lines(original.root / f"text/dev.{lang}") for lang in ("en", "de"))
    batch = transformers.AutoTokenizer.from_pretrained(folder)(
        [f"say: {line}" for line in english], text_target=german, padding=True, return_tensors="pt"
    )
    batch["labels"][batch["labels"] == 0] = -100
    bits = model(**batch).loss.item() / torch.log(torch.tensor(2.0)).item()
    assert original.summary("em")["valid_loss"] == pytest.approx(bits, abs=1e-3)


def test_a_damaged_checkpoint_is_made_again_and_resuming_is_exact(original, finished):
    folder = finished.training("em")
    for path in (folder / "training.json", folder / "checkpoints/checkpoint-6/optimizer.pt"):
        path.unlink()
    shutil.rmtree(folder / "model")
    assert finished.run() == ["training em seed 1"]
    log = (folder / "train.log").read_text()
    assert (log.count('{"step": 4'), log.count('{"step": 5')) == (1, 2)
    before, after = weights(original.training("em") / "model"), weights(folder / "model")
    assert all(torch.equal(before[name], after[name]) for name in before)
    assert finished.summary("em")["valid_curve"] == original.summary("em")["valid_curve"]
    assert not (folder / "checkpoints").exists()


def test_an_update_is_the_same_in_one_step_and_on_two_ranks(original, tmp_path):
    alone = plan_of(original, tmp_path / "a", update_freq=1, dropout=0, adam_eps=1e-4)
    trainer.FineTuning(alone).run()
    split = plan_of(original, tmp_path / "b", ranks=2, update_freq=5, dropout=0, adam_eps=1e-4)
    (em,) = Run.open(original.out).find_trained("em", 1)
    logged = dataclasses.replace(em, root=tmp_path)
    logged.folder.mkdir(parents=True)
    assert training.run_program(split, logged, Job(Slot((), 1, 2))).updates == 6
    torch.testing.assert_close(weights(alone.out), weights(split.out), atol=1e-4, rtol=0)


def test_the_model_is_the_mean_of_the_last_checkpoints(original, tmp_path):
    plan = plan_of(original, tmp_path)
    plan.average = 3
    trainer.FineTuning(plan).run()
    saved = [load_file(path) for path in plan.checkpoints.glob("checkpoint-*/model.safetensors")]
    name = "decoder.block.1.layer.0.SelfAttention.caps_merger.fc2.weight"
    assert len(saved) == 3
    torch.testing.assert_close(
        weights(plan.out)["Dec2.fc2.weight"], sum(s[name] for s in saved) / 3
    )


def test_a_loss_that_is_no_number_is_a_divergence(original, tmp_path):
    plan = plan_of(original, tmp_path, lr=1e38)
    trainer.FineTuning(plan).run()
    assert json.loads(plan.summary.read_text())["diverged"]
    assert not plan.out.exists()
    assert checkpoints.discard_damaged(plan.checkpoints) < 6


@pytest.mark.parametrize("system", ["untouched", "lora", "em"])
def test_a_run_and_its_export_translate_as_the_run_did(system, finished, tmp_path):
    out, lines = tmp_path / "export", read_lines(finished.root / "text/news.en")
    main(["export", str(finished.out), "--system", system, "--seed", "2", "--out", str(out)])
    expected = finished.lines(system, "news", 2)
    assert Translator(finished.out, system=system, seed=2).translate(lines) == expected
    shutil.rmtree(finished.root)
    assert Translator(out).translate(lines) == expected
    for path in filter(lambda path: path.is_file(), out.rglob("*")):
        assert tmp_path.parent.name.encode() not in path.read_bytes(), path


def test_inspect_and_decode_work(finished):
    main(["inspect", str(finished.out), "--seed", "1", "--sentence", "The dog sees."])
    inspection = json.loads((finished.training("em") / "inspection/inspection.json").read_text())
    assert inspection["valid_loss"] == pytest.approx(finished.summary("em")["valid_loss"], abs=1e-3)
    assert inspection["sentence"]["text"] == "The dog sees."
    finished.decode("--", "--beam", "1")
    assert [later["name"] for later in finished.report()["afterwards"]] == ["beam-1"]


def test_a_run_needs_the_original_no_more_but_refuses_a_changed_one(lab, model_folder):
    own = shutil.copytree(model_folder("t5"), lab.root / "mine")
    lab.edit(str(model_folder("t5")), "mine")
    lab.edit("tokens_per_update = 400", 'tokens_per_update = 400\nweights = "best"')
    lab.run("--systems", "untouched")
    (own / "config.json").write_text((own / "config.json").read_text() + "\n")
    assert "[model] pretrained was SHA-256" in lab.refused()
    shutil.rmtree(own)
    lab.edit("say: ", "sag: ")
    assert "[model] prefix was say: , and is now sag:" in lab.refused()
    lab.edit("sag: ", "say: ")
    assert lab.run("--systems", "lora")[0] == "training lora seed 1"


def test_a_plugin_s_merger_trains_with_its_own_option(lab):
    (lab.root / "mine.py").write_text(PLUGIN)
    lab.edit("seeds = [1]", 'seeds = [1]\nplugins = ["mine.py"]')
    lab.edit(
        "--caps-routing em --caps-iterations 2", "--caps-routing pretrained-mine --caps-boost 3"
    )
    lab.run("--systems", "em")
    config = json.loads((lab.training("em") / "model/caps_config.json").read_text())
    assert config["positions"]["Dec2"]["options"] == {"boost": 3}
    assert weights(lab.training("em") / "model")["Dec2.scale"].any()


PLUGIN = """
from dataclasses import dataclass
import torch
from fairseq_caps.routing import Merger, register_merger

@register_merger("pretrained-mine")
class Mine(Merger):
    starts_as_stock = True

    @dataclass
    class Options:
        boost: int = 1

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.scale = torch.nn.Parameter(torch.zeros(self.embed_dim))

    def forward(self, heads, query):
        return self.projection(heads * (1 + self.options.boost * self.scale))
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("--lr 1e-2", "--lr 1e-2 --arch x", "--arch does not apply to a pretrained model"),
        ("--lr 1e-2", "--lr 1e-2 --optimizer muon", "--optimizer 'muon': expected 'adam'"),
        ("--lr 1e-2", "", "give --lr"),
        ("--caps-freeze-base", "", "--lora leaves the base model frozen"),
        ("--beam 2", "--sampling", "[decode] flags: --sampling does not apply"),
        ('"--lora"', '""', "the flags of lora: say what to train"),
        ('"--lora"', '"--caps-positions none"', "for the model as it is, give --untouched"),
        ('"--lora"', '"--caps-positions Dec3"', "lora: --caps-positions Dec3: the decoder has 2"),
        ('"--lora"', '"--caps-routing gate --caps-iterations 2"', "not an option of its merger"),
        ("vocab_size = 330", "moses = true", "reads raw text with its own tokeniser"),
        ('"\nprefix', '/none"\nprefix', "does not exist"),
        ("[decode]", '[graft]\nflags = "--max-update 1"\n[decode]', "cannot go with [model]"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_training(old, new, message, lab):
    lab.edit(old, new)
    assert message in lab.refused()


def test_a_tokeniser_that_cannot_write_the_target_is_refused(lab):
    (lab.root / "text/dev.de").write_text("Собака видит эту кошку сегодня.\n" * 13, "utf-8")
    assert "tokeniser cannot write de: a perfect translation of dev would score 0" in lab.refused()
