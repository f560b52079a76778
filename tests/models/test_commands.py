"""fairseq's own commands, each in a new process, on a capsule model."""

import gzip
import json
import os
import re
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from fairseq_caps.models import CapsTransformerModel
from fairseq_caps.models.recording import mergers_of

pytestmark = pytest.mark.slow

CAPS = (
    "--arch caps_transformer_tiny --caps-positions Enc1,Dec1-2,EDtop --caps-iterations 2 "
    "--caps-num-output 6 --caps-backend eager"
)


@pytest.fixture(scope="module")
def train(fairseq, data_bin):
    def train(folder, *flags, **options):
        shared = (data_bin, CAPS, fairseq.small, fairseq.training, "--save-dir", folder)
        return fairseq("train", *shared, *flags, **options)

    return train


BLEU = '--eval-bleu --eval-bleu-args {"beam":2,"max_len_b":10} --store-ema'


@pytest.fixture(scope="module")
def trained(train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    (folder / "log").write_text(
        train(folder, BLEU, "--max-epoch 2 --save-interval-updates 4").stdout
    )
    return folder


def weights(path):
    stored = torch.load(path, weights_only=True)["model"]
    # Upstream's fairseq stores an uninitialised buffer, only for its type.
    return {name: tensor for name, tensor in stored.items() if "_float_tensor" not in name}


def logged(output, name):
    return [json.loads(line) for line in re.findall(rf'\{{.*"{name}".*\}}', output)]


def translations(output):
    found = re.findall(r"^D-(\d+)\t(\S+)\t(.*)$", output, re.MULTILINE)
    return {int(number): (float(score), text) for number, score, text in found}


def test_resuming_after_eval_bleu_equals_training_straight_through(train, trained, tmp_path):
    assert logged((trained / "log").read_text(), "valid_bleu")[0]["valid_num_updates"] == "4"
    # From the middle of the second epoch, where the pip build of fairseq would form other batches.
    shutil.copy(trained / "checkpoint_2_12.pt", tmp_path / "checkpoint_last.pt")
    assert "Loaded checkpoint" in train(tmp_path, BLEU, "--max-epoch 2").stdout
    resumed, straight = (weights(folder / "checkpoint2.pt") for folder in (tmp_path, trained))
    torch.testing.assert_close(resumed, straight, rtol=0, atol=0)


@pytest.mark.parametrize("how", ["--restore-file", "--finetune-from-model"])
def test_starting_from_other_routing_settings_stops(train, trained, tmp_path, how):
    checkpoint = trained / "checkpoint2.pt"
    done = train(tmp_path, how, checkpoint, "--caps-iterations 3 --max-epoch 3", check=False)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert line.startswith(f"error: {checkpoint} was trained with --caps-iterations 2, not 3.")
    assert list(tmp_path.glob("*.pt")) == []


def test_validate_agrees_with_training(fairseq, data_bin, trained):
    flags = "--max-tokens 200 --log-format json --cpu --path"
    output = fairseq("validate", data_bin, flags, trained / "checkpoint2.pt").stdout
    during = logged((trained / "log").read_text(), "valid_loss")[-1]
    assert logged(output, "valid_loss")[-1]["valid_loss"] == during["valid_loss"]


def test_an_ensemble_translates_alike_through_every_door(fairseq, data_bin, trained):
    names = ["checkpoint1.pt", "checkpoint2.pt"]
    flags = ("--beam 3 --max-len-b 10 --cpu", f"--path {':'.join(names)}")
    text = (data_bin.parent / "test.en").read_text(encoding="utf-8")
    generated = translations(fairseq("generate", data_bin, *flags, cwd=trained).stdout)
    env = {"FAIRSEQ_CAPS_BACKEND": "reference"}
    typed = fairseq("interactive", data_bin, *flags, input=text, cwd=trained, env=env)
    assert "backend=reference" in typed.stdout + typed.stderr
    hub = CapsTransformerModel.from_pretrained(str(trained), ":".join(names), str(data_bin))

    assert sorted(generated) == list(range(10))
    assert translations(typed.stdout) == {
        number: (pytest.approx(score, abs=1e-4), line)
        for number, (score, line) in generated.items()
    }
    from_hub = hub.translate(text.splitlines(), beam=3, max_len_b=10)
    assert from_hub == [generated[number][1] for number in range(10)]


def test_saved_then_loaded_elsewhere_it_routes_everywhere(fairseq, small, trained, batch, tmp_path):
    """The logits come from a model that was built from flags and never went through a loader."""
    flags = "--caps-positions Enc1,Dec1-2,EDtop --caps-iterations 2 --caps-num-output 6"
    model = small(flags)
    state = torch.load(trained / "checkpoint2.pt", weights_only=True)
    for name, tensor in model.state_dict().items():
        state["model"][name][: len(tensor)] = tensor  # the trained vocabulary is the larger
    torch.save(state, tmp_path / "model.pt")
    torch.save(batch, tmp_path / "batch.pt")
    code = """
import sys, torch
from fairseq.models.transformer import TransformerModel
hub = TransformerModel.from_pretrained(".", data_name_or_path=sys.argv[1], user_dir=sys.argv[2])
(model,) = hub.models
ran = []
for name, module in model.named_modules():
    if isinstance(module, sys.modules["fairseq_caps.routing"].CapsuleBlock):
        module.register_forward_hook(lambda *_, name=name: ran.append(name))
with torch.no_grad():
    torch.save((model(*torch.load("batch.pt"))[0], ran), "result.pt")
"""
    fairseq.python(code, state["cfg"]["task"]["data"], fairseq.user_dir, cwd=tmp_path)
    logits, ran = torch.load(tmp_path / "result.pt", weights_only=True)
    assert [name.removesuffix(".out_proj") for name in ran] == [
        "encoder.layers.0.self_attn",
        "decoder.layers.0.self_attn",
        "decoder.layers.1.self_attn",
        "decoder.layers.1.encoder_attn",
    ]
    torch.testing.assert_close(logits[..., :40], model(*batch)[0])


def two_ranks():
    """Flags and environment for two gloo ranks that meet on a free loopback port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = (
        "--distributed-world-size 2 --distributed-backend gloo --ddp-backend legacy_ddp "
        f"--distributed-init-method tcp://127.0.0.1:{port}"
    )
    return flags, {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}


# fairseq spawns one worker for each GPU that it counts.
SPAWN_TWO = (
    "import torch, fairseq_cli.train as t; torch.cuda.device_count = lambda: 2; t.cli_main()"
)


def test_a_plugin_trains_on_spawned_ranks_and_decodes_only_when_it_is_supplied(
    fairseq, data_bin, tutorial, tmp_path
):
    ranks, env = two_ranks()
    plugin = {"FAIRSEQ_CAPS_PLUGINS": str(tutorial / "weighted.py")}
    flags = fairseq.flags(
        *(data_bin, fairseq.small, fairseq.training, ranks, "--arch caps_transformer_tiny"),
        "--caps-routing weighted --caps-sharpness 3 --caps-loss-weight 100 --max-epoch 3",
    )
    done = fairseq.python(SPAWN_TWO, *flags, cwd=tmp_path, env=env | plugin)
    epochs = logged(done.stdout + done.stderr, "train_caps_loss_ED2")
    # So heavy a loss must teach the mergers to drop their heads, of which they first keep half.
    assert float(epochs[-1]["train_caps_loss_ED2"]) < 0.1
    assert float(epochs[0]["train_caps_entropy_ED2"]) == 1  # read at the first update

    flags = [data_bin, "--path=checkpoints/checkpoint_last.pt", "--cpu", "--max-len-b=5"]
    refused = fairseq("generate", *flags, cwd=tmp_path, check=False)
    assert refused.returncode == 1
    assert "Traceback" not in refused.stderr
    assert re.search(
        "^error: .* the merger weighted, .* FAIRSEQ_CAPS_PLUGINS", refused.stderr, re.M
    )

    # The user's own --user-dir needs nothing but the merger's file.
    (tmp_path / "mine").mkdir()
    shutil.copy(tutorial / "weighted.py", tmp_path / "mine" / "__init__.py")
    argv = [sys.executable, "-m", "fairseq_cli.generate", *map(str, flags), "--user-dir=mine"]
    assert sorted(translations(fairseq.run(argv, cwd=tmp_path).stdout)) == list(range(10))


@pytest.mark.skipif(not shutil.which("g++"), reason="no C++ compiler")
def test_the_compiled_back_end_trains_as_the_equations_do(train, tmp_path):
    flags = "--max-update 4 --optimizer sgd --lr 0.5 --disable-validation --caps-backend"
    logs = {}
    for backend in ("compiled", "reference"):
        done = train(tmp_path / backend, flags, backend)
        logs[backend] = done.stdout + done.stderr
    assert re.findall(r"checking the compiled (\w+) pass", logs["compiled"]) == [
        "forward",
        "backward",
    ]
    assert "eager path" not in logs["compiled"]
    assert "checking the compiled" not in logs["reference"]
    compiled, reference = (weights(tmp_path / name / "checkpoint_last.pt") for name in logs)
    torch.testing.assert_close(compiled, reference, rtol=1e-3, atol=2e-5)
    assert compiled["encoder.layers.0.self_attn.out_proj.beta_a"].abs().max() > 1e-3  # from zero


def test_an_error_in_spawned_workers_is_one_line(fairseq, data_bin, trained, tmp_path):
    ranks, env = two_ranks()
    flags = fairseq.flags(
        *(data_bin, CAPS, fairseq.small, fairseq.training, ranks, "--caps-iterations 3"),
        *("--max-epoch 3 --restore-file", trained / "checkpoint2.pt"),
    )
    done = fairseq.python(SPAWN_TWO, *flags, cwd=tmp_path, env=env, check=False)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert re.search(r"^error: .*--caps-iterations 2, not 3", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("steps", [1, 2])
def test_a_spawned_rank_without_memory_ends_all_with_one_line(fairseq, data_bin, tmp_path, steps):
    (tmp_path / "memory.py").write_text("""
import time, torch
from fairseq.tasks import FairseqTask
step = FairseqTask.train_step
def train_step(task, **given):
    if given["update_num"] == 1:
        if torch.distributed.get_rank() == 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        time.sleep(3600)  # as under NCCL, which does not notice a dead rank
    return step(task, **given)
FairseqTask.train_step = train_step
""")
    ranks, env = two_ranks()
    env["FAIRSEQ_CAPS_PLUGINS"] = str(tmp_path / "memory.py")
    flags = (CAPS, fairseq.small, fairseq.training, ranks, f"--max-epoch 1 --update-freq {steps}")
    flags = fairseq.flags(data_bin, *flags)
    done = fairseq.python(SPAWN_TWO, *flags, cwd=tmp_path, env=env, check=False)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    said = "error: rank 1 ran out of memory in update 2; go on with --max-tokens 100, and twice"
    assert said in done.stderr


def test_in_a_batch_job_a_lone_command_starts_its_own_ranks(fairseq, data_bin, tmp_path):
    env = {"SLURM_JOB_NODELIST": "node1", "SLURM_NNODES": "1", "SLURM_NTASKS": "2"}
    (tmp_path / "scontrol").write_text("#!/bin/sh\necho localhost\n")
    (tmp_path / "scontrol").chmod(0o755)
    ranks, loopback = two_ranks()
    env |= {**loopback, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    ranks = ranks.partition("--distributed-init-method")[0]
    flags = fairseq.flags(data_bin, CAPS, fairseq.small, fairseq.training, ranks, "--max-update 2")
    done = fairseq.python(SPAWN_TWO, *flags, cwd=tmp_path, env=env)
    assert "training on 2 devices" in done.stdout + done.stderr


def test_with_smaller_batches_it_goes_on_equally_far_into_the_epoch(train, tmp_path):
    def updates(output):
        return int(logged(output, "train_num_updates")[-1]["train_num_updates"])

    flags = "--required-batch-size-multiple 1 --disable-validation --max-epoch 1"
    whole = updates(train(tmp_path, flags, "--max-tokens 100 --save-interval-updates 1").stdout)
    shutil.copy(tmp_path / f"checkpoint_1_{whole - 3}.pt", tmp_path / "checkpoint_last.pt")
    output = train(tmp_path, flags, "--max-tokens 50 --update-freq 2").stdout
    assert "epoch 1 repeats some sentences" in output
    # Smaller batches are filled less well. fairseq alone would add half an epoch.
    assert whole <= updates(output) <= whole + 3 < 1.3 * whole


def test_bf16_trains_resumes_and_decodes_close_to_fp32(fairseq, train, data_bin, trained, tmp_path):
    train(tmp_path, "--bf16 --max-epoch 1")
    output = train(tmp_path, "--bf16 --max-epoch 2").stdout
    assert "Loaded checkpoint" in output
    half, full = (logged(log, "valid_loss")[-1] for log in (output, (trained / "log").read_text()))
    assert float(half["valid_loss"]) == pytest.approx(float(full["valid_loss"]), abs=0.05)
    stored = weights(tmp_path / "checkpoint2.pt")["encoder.layers.0.self_attn.out_proj.vote_weight"]
    assert torch.equal(stored, stored.bfloat16().float())

    def scores(flags):
        flags += " --path checkpoint2.pt --score-reference --cpu"
        output = fairseq("generate", data_bin, flags, cwd=tmp_path).stdout
        return [score for _, (score, _) in sorted(translations(output).items())]

    half, full = scores("--bf16"), scores("")
    assert half != full
    assert half == pytest.approx(full, abs=0.05)
    hub = CapsTransformerModel.from_pretrained(str(tmp_path), "checkpoint2.pt", str(data_bin))
    assert {weight.dtype for weight in hub.parameters()} == {torch.float32}


def test_two_ranks_train_resume_and_end_with_equal_weights(fairseq, data_bin, tmp_path):
    # Only rank 0 writes checkpoints, so each rank also saves what it holds when it stops.
    code = """
import atexit, sys, torch
from fairseq_cli.train import Trainer, cli_main
path, initialise = sys.argv.pop(1), Trainer.__init__
def remember(self, cfg, task, model, *rest):
    initialise(self, cfg, task, model, *rest)
    atexit.register(lambda: torch.save({"model": model.state_dict()}, path))
Trainer.__init__ = remember
cli_main()
"""

    def run(epochs):
        ranks, env = two_ranks()

        def rank(number):
            flags = fairseq.flags(
                *(data_bin, CAPS, fairseq.small, fairseq.training, BLEU, f"--max-epoch {epochs}"),
                f"{ranks} --distributed-no-spawn --distributed-rank {number}",
            )
            return fairseq.python(code, f"rank{number}.pt", *flags, cwd=tmp_path, env=env).stdout

        with ThreadPoolExecutor() as pool:
            output, _ = pool.map(rank, range(2))
        first, second = (weights(tmp_path / f"rank{number}.pt") for number in range(2))
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        return output, first["encoder.layers.0.self_attn.out_proj.vote_weight"]

    _, before = run(1)
    output, after = run(2)
    assert [line["epoch"] for line in logged(output, "train_loss")] == [2]
    assert not torch.equal(before, after)


def test_it_learns_real_text_and_translates_every_sentence(fairseq, multi30k, tmp_path):
    for split, name, count in (("train", "train", 2003), ("valid", "val", 1014)):
        for lang in ("en", "de"):
            lines = gzip.decompress((multi30k / f"{name}.{lang}.gz").read_bytes()).splitlines(True)
            (tmp_path / f"{split}.{lang}").write_bytes(b"".join(lines[:count]))
    flags = "-s en -t de --trainpref train --validpref valid --nwordssrc 400 --nwordstgt 400"
    fairseq("preprocess", flags, cwd=tmp_path)
    flags = (CAPS, fairseq.small, fairseq.training, "--max-tokens 500 --max-epoch 2")
    output = fairseq("train", "data-bin", *flags, cwd=tmp_path).stdout
    first, second = (float(line["valid_loss"]) for line in logged(output, "valid_loss"))
    assert second < first < 7  # guessing among 400 words costs 8.6 bits
    flags = "--gen-subset valid --beam 1 --max-len-b 5 --cpu --path checkpoints/checkpoint2.pt"
    output = fairseq("generate", "data-bin", flags, cwd=tmp_path).stdout
    assert sorted(translations(output)) == list(range(1014))


def test_pruned_layers_are_counted_as_they_are_kept(trained, data_bin):
    options = {
        "encoder_layers_to_keep": "0,1",
        "decoder_layers_to_keep": "1",
        "caps_positions": "Enc1,Dectop,EDtop",
    }
    hub = CapsTransformerModel.from_pretrained(
        str(trained), "checkpoint2.pt", str(data_bin), **options
    )
    (layer,) = hub.models[0].decoder.layers
    stored = weights(trained / "checkpoint2.pt")["decoder.layers.1.self_attn.out_proj.vote_weight"]
    assert torch.equal(layer.self_attn.out_proj.vote_weight, stored)


@pytest.mark.parametrize(
    ("kept", "blocks"),
    [
        ({"decoder_layers_to_keep": "1"}, {"Enc1", "Dec1", "ED1"}),
        ({"decoder_layers_to_keep": "0"}, {"Enc1", "Dec1"}),
        ({"encoder_layers_to_keep": "1", "decoder_layers_to_keep": "0"}, {"Dec1"}),
        ({"encoder_layers_to_keep": "1"}, {"Dec1", "Dec2", "ED2"}),
    ],
)
def test_a_block_stays_or_goes_with_its_layer(trained, data_bin, kept, blocks):
    hub = CapsTransformerModel.from_pretrained(
        str(trained), "checkpoint2.pt", str(data_bin), **kept
    )
    assert set(map(str, mergers_of(hub.models[0]))) == blocks
    assert isinstance(hub.translate("The dog", max_len_b=3), str)


@pytest.mark.parametrize("kept", ["0,2", "0,0", "first", 1])
def test_layers_that_the_model_lacks_cannot_be_kept(trained, data_bin, kept):
    with pytest.raises(ValueError, match="give different layers from 0 to 1"):
        CapsTransformerModel.from_pretrained(
            str(trained), "checkpoint2.pt", str(data_bin), encoder_layers_to_keep=kept
        )
