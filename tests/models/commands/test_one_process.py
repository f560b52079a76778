"""Training, resuming and decoding on one device."""

import gzip
import re
import shutil

import pytest
import torch

from fairseq_caps.models import CapsTransformerModel

pytestmark = pytest.mark.slow


def test_resuming_after_eval_bleu_equals_training_straight_through(
    train, trained, tmp_path, bleu, weights, logged
):
    assert logged((trained / "log").read_text(), "valid_bleu")[0]["valid_num_updates"] == "4"
    # From the middle of the second epoch, where the pip build of fairseq would form other batches.
    shutil.copy(trained / "checkpoint_2_12.pt", tmp_path / "checkpoint_last.pt")
    assert "Loaded checkpoint" in train(tmp_path, bleu, "--max-epoch 2").stdout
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


def test_validate_agrees_with_training(fairseq, data_bin, trained, logged):
    flags = "--max-tokens 200 --log-format json --cpu --path"
    output = fairseq("validate", data_bin, flags, trained / "checkpoint2.pt").stdout
    during = logged((trained / "log").read_text(), "valid_loss")[-1]
    assert logged(output, "valid_loss")[-1]["valid_loss"] == during["valid_loss"]


def test_an_ensemble_translates_alike_through_every_door(fairseq, data_bin, trained, translations):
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
    fairseq.python(code, state["cfg"]["task"]["data"], fairseq.user_dir, cwd=tmp_path, forked=True)
    logits, ran = torch.load(tmp_path / "result.pt", weights_only=True)
    assert [name.removesuffix(".out_proj") for name in ran] == [
        "encoder.layers.0.self_attn",
        "decoder.layers.0.self_attn",
        "decoder.layers.1.self_attn",
        "decoder.layers.1.encoder_attn",
    ]
    torch.testing.assert_close(logits[..., :40], model(*batch)[0])


@pytest.mark.skipif(not shutil.which("g++"), reason="no C++ compiler")
def test_the_compiled_back_end_trains_as_the_equations_do(train, tmp_path, weights):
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


def test_with_other_batches_a_resumed_epoch_has_each_sentence_once(train, tmp_path, logged):
    def stop_at(update, sizes):
        flags = "--disable-validation --max-epoch 2 --log-interval 1 --log-format json"
        output = train(tmp_path, flags, sizes, f"--max-update {update}").stdout
        steps = logged(output, "update")
        return [(step["epoch"], float(step["bsz"]), float(step["wpb"])) for step in steps]

    steps = stop_at(3, "--max-tokens 100")
    steps += stop_at(6, "--max-tokens 50 --update-freq 2")
    steps += stop_at(7, "--max-tokens 50 --update-freq 2")
    steps += stop_at(99, "--max-tokens 70")
    first, second = (
        [sum(step[part] for step in steps if step[0] == epoch) for part in (1, 2)]
        for epoch in (1, 2)
    )
    assert first == second
    assert first[0] == 101


VALIDATE_AND_PRINT_DTYPES = """
import torch
from fairseq_cli import validate

def print_dtype(module, inputs, output):
    if isinstance(module, torch.nn.Linear):
        print("computed in", output.dtype)

torch.nn.modules.module.register_module_forward_hook(print_dtype)
validate.cli_main()
"""


def test_bf16_trains_resumes_and_decodes_close_to_fp32(
    fairseq, train, data_bin, trained, tmp_path, weights, logged, translations
):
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
    flags = "--path checkpoint2.pt --max-tokens 200 --cpu --log-format json"
    perplexities = []
    for flag, dtype in (("--bf16", "torch.bfloat16"), ("", "torch.float32")):
        argv = fairseq.flags(data_bin, flags, flag)
        output = fairseq.python(VALIDATE_AND_PRINT_DTYPES, *argv, cwd=tmp_path, forked=True).stdout
        # The perplexities are rounded, and may be equal, so they cannot tell the precision.
        assert set(re.findall(r"^computed in (\S+)", output, re.MULTILINE)) == {dtype}
        perplexities.append(float(logged(output, "valid_ppl")[0]["valid_ppl"]))
    assert perplexities[0] == pytest.approx(perplexities[1], rel=0.05)
    hub = CapsTransformerModel.from_pretrained(str(tmp_path), "checkpoint2.pt", str(data_bin))
    assert {weight.dtype for weight in hub.parameters()} == {torch.float32}


def test_it_learns_real_text_and_translates_every_sentence(
    fairseq, multi30k, tmp_path, caps, logged, translations
):
    for split, name, count in (("train", "train", 2003), ("valid", "val", 1014)):
        for lang in ("en", "de"):
            lines = gzip.decompress((multi30k / f"{name}.{lang}.gz").read_bytes()).splitlines(True)
            (tmp_path / f"{split}.{lang}").write_bytes(b"".join(lines[:count]))
    flags = "-s en -t de --trainpref train --validpref valid --nwordssrc 400 --nwordstgt 400"
    fairseq("preprocess", flags, cwd=tmp_path)
    flags = (caps, fairseq.small, fairseq.training, "--max-tokens 500 --max-epoch 2")
    output = fairseq("train", "data-bin", *flags, cwd=tmp_path).stdout
    first, second = (float(line["valid_loss"]) for line in logged(output, "valid_loss"))
    assert second < first < 7  # guessing among 400 words costs 8.6 bits
    flags = "--gen-subset valid --beam 1 --max-len-b 5 --cpu --path checkpoints/checkpoint2.pt"
    output = fairseq("generate", "data-bin", flags, cwd=tmp_path).stdout
    assert sorted(translations(output)) == list(range(1014))
