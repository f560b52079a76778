import json
import pathlib
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from fairseq_caps.errors import UsageError
from fairseq_caps.vision import batches, checkpoints, load_model
from fairseq_caps.vision.batches import Images
from fairseq_caps.vision.presets import PRESETS, TASKS, TRANSFER_SETS

FORMAT1 = pathlib.Path(__file__).parents[1] / "fixtures" / "vision1"
EXPECTED = FORMAT1 / "expected.json"


def stripes():
    """The images that the fixtures were trained on."""
    pixels = np.arange(20 * 784).reshape(20, 1, 28, 28) ** 2 // 97 % 256
    return Images(pixels.astype(np.uint8), np.arange(20) % 10, custom=True)


def outputs():
    images = torch.from_numpy(stripes().pixels[:2]) / 255
    lengths, _, drawn = load_model(FORMAT1 / "capsnet.pt")(images)
    logits = load_model(FORMAT1 / "cnn.pt")(images)
    return {"lengths": lengths, "reconstruction": drawn.sum((1, 2, 3)), "logits": logits}


def fixed_sets():
    sets = {
        name: batches.fixed_batches(TASKS[name], stripes())
        for name in ("multimnist", "mnist-placed")
    }
    sets["mnist-affine"] = batches.fixed_batches(TRANSFER_SETS["mnist-affine"], stripes())
    images = {name: next(each).images for name, each in sets.items()}
    moments = {
        name: each.mean((0, 1, 3))[::6] + each.mean((0, 1, 2))[::6] for name, each in images.items()
    }
    return {**moments, "validation": torch.tensor(batches.split(stripes(), 8)[1].labels * 1.0)}


@pytest.mark.parametrize("compute", [outputs, fixed_sets])
def test_format_1_gives_what_it_gave(compute):
    expected = json.loads(EXPECTED.read_text())
    for name, found in compute().items():
        np.testing.assert_allclose(
            found.detach(), expected[name], rtol=1e-4, atol=1e-6, err_msg=name
        )


@pytest.mark.slow
def test_a_format_1_run_goes_on(vision, write, tmp_path, monkeypatch):
    shutil.copy(FORMAT1 / "capsnet.pt", tmp_path / "last.pt")
    write.mnist(tmp_path, "train", stripes().pixels[:, 0], stripes().labels)
    monkeypatch.setitem(PRESETS["mnist"].capsnet, "decoder_sizes", (2,))
    flags = "--conv-channels 2 --primary-types 1 --primary-size 2 --class-size 2 --batch-size 6"
    said = vision("train", flags, "--lr 0.05 --steps 4 --data-dir", tmp_path, "--out", tmp_path)
    assert "resuming from step 3" in said
    state = checkpoints.load(tmp_path / "last.pt").optimizer["state"]
    assert {int(each["step"]) for each in state.values()} == {4}


@pytest.mark.slow
def test_a_format_1_run_of_narrow_resumes_with_adam(vision, tmp_path):
    """The preset has since taken up Muon."""
    former = "--optimizer adam --lr 0.005 --weight-decay 0 --cpu-precision fp32"
    vision.train(tmp_path, "--preset narrow", former)
    with pytest.raises(SystemExit, match="optimizer adam, not muon"):
        vision.train(tmp_path, "--preset narrow")
    state = torch.load(tmp_path / "last.pt")
    fields = torch.load(FORMAT1 / "capsnet.pt")
    state = {name: state[name] for name in fields} | {"format_version": 1}
    state["settings"] = {name: state["settings"][name] for name in fields["settings"]}
    torch.save(state, tmp_path / "last.pt")
    for _ in range(2):  # the first stores it in the present format
        vision.train(tmp_path, "--preset narrow")
    settings = checkpoints.load(tmp_path / "last.pt").settings
    assert (settings.optimizer, settings.lr) == ("adam", 0.005)
    assert settings.resolved_task.read_as_in_version_1


def test_format_2_gives_what_it_gave_and_resumes(vision, write, tmp_path):
    fixture = FORMAT1.with_name("vision2")
    found = load_model(fixture / "capsnet.pt")(torch.from_numpy(stripes().pixels[:1]) / 255).lengths
    expected = json.loads((fixture / "expected.json").read_text())["lengths"]
    np.testing.assert_allclose(found.detach(), expected, rtol=1e-4)
    shutil.copy(fixture / "capsnet.pt", tmp_path / "last.pt")
    write.mnist(tmp_path, "train", stripes().pixels[:, 0], stripes().labels)
    model = (
        "--conv-channels 2 --primary-types 1 --primary-size 2 --class-size 2 --no-reconstruction"
    )
    flags = "--batch-size 6 --optimizer muon --ema-decay 0.9 --weight-decay 0.1 --lr 0.5 --steps 4"
    said = vision("train", model, flags, "--data-dir", tmp_path, "--out", tmp_path)
    assert "resuming from step 3" in said


def test_loading_leaves_the_random_numbers_alone():
    before = torch.get_rng_state()
    assert not load_model(str(FORMAT1 / "cnn.pt")).training
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "format version 3.*upgrade"),
        ({"format": None}, "not a checkpoint"),
        ({"weights": {}}, "damaged"),
        ({"format_version": None}, "no release has written"),
    ],
)
def test_a_newer_or_foreign_file_is_refused(tmp_path, change, message):
    torch.save(torch.load(FORMAT1 / "capsnet.pt") | change, tmp_path / "model.pt")
    with pytest.raises(UsageError, match=message):
        load_model(tmp_path / "model.pt")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"task": "later"}, "task later; upgrade"), ({"network": {"classes": 0}}, "damaged")],
)
def test_stored_settings_that_cannot_be_used_name_the_file(tmp_path, change, message):
    state = torch.load(FORMAT1 / "capsnet.pt")
    torch.save(state | {"settings": state["settings"] | change}, tmp_path / "model.pt")
    with pytest.raises(UsageError, match=f"model.pt is .*{message}"):
        load_model(tmp_path / "model.pt")


def test_a_release_with_a_later_format_opens_format_1(monkeypatch):
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", 3)
    assert checkpoints.load(FORMAT1 / "capsnet.pt").progress.step == 3


def test_a_cut_file_or_a_flipped_bit_is_noticed(tmp_path):
    whole = (FORMAT1 / "capsnet.pt").read_bytes()
    at = whole.index(load_model(FORMAT1 / "capsnet.pt").weight.detach().numpy().tobytes())
    for content in b"", whole[:-50], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]:
        (tmp_path / "model.pt").write_bytes(content)
        with pytest.raises(UsageError, match="truncated, damaged"):
            load_model(tmp_path / "model.pt")


def test_opening_a_checkpoint_runs_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "ran",)

    torch.save(torch.load(FORMAT1 / "capsnet.pt") | {"extra": Touch()}, tmp_path / "model.pt")
    with pytest.raises(UsageError, match="not a checkpoint"):
        load_model(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_loading_needs_only_torch_and_numpy_and_nothing_needs_fairseq_or_torchvision():
    libraries = ["matplotlib", "PIL", "requests", "rich", "scipy"]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys(['fairseq', 'torchvision', *{libraries}]))\n"
        "from fairseq_caps.vision import *; print(load_model(sys.argv[1]))\n"
        f"for name in {libraries}: del sys.modules[name]\n"
        "from fairseq_caps.vision import evaluation, figures, prediction, training"
    )
    command = [sys.executable, "-c", code, FORMAT1 / "capsnet.pt"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("CapsNet(")
