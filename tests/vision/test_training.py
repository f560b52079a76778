import dataclasses
import json
import shutil

import pytest
import torch

from fairseq_caps import files
from fairseq_caps.cli import main
from fairseq_caps.vision import checkpoints, datasets, load_model, networks, optimizers, training
from fairseq_caps.vision.presets import PRESETS, TASKS
from fairseq_caps.vision.settings import Settings


def assert_same_weights(first, second):
    torch.testing.assert_close(
        *(load_model(p).state_dict() for p in (first, second)), rtol=0, atol=0
    )


def test_it_learns_and_says_what_it_did(trained, vision):
    metrics = json.loads((trained / "metrics.json").read_text())
    assert [entry["step"] for entry in metrics["validations"]] == [40, 80]
    assert (metrics["training_images"], metrics["finished"]) == (108, True)
    validation, test = vision.json("eval", trained, "--on validation test")
    assert (validation["images"], validation["errors"]) == (12, metrics["best"]["errors"])
    assert (test["set"], test["images"]) == ("mnist test (custom data)", 44)
    assert test["model"] == f"{trained / 'best.pt'} (custom data)"
    assert test["error_percent"] < 10


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.slow
def test_every_preset_trains_and_is_tested(preset, vision, tmp_path):
    metrics = vision.train(tmp_path, "--preset", preset, "--steps 1")
    network, task = metrics["settings"]["network"], PRESETS[preset].task
    assert network["iterations"] == (1 if "1-round" in preset else 3)
    assert network["reconstruction"] == ("no-decoder" not in preset and preset != "cifar10")
    test = vision.json("eval", tmp_path)[0]
    count = 44 if "mnist" in task else 7
    assert (test["set"], test["images"]) == (f"{task} test (custom data)", count)


@pytest.mark.slow
def test_training_never_opens_the_test_set(vision, data, tmp_path):
    folder = shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("t10k*"))
    assert vision.train(tmp_path / "run", "--data-dir", folder)["finished"]


@pytest.mark.parametrize(
    "model",
    [
        "--task multimnist --conv-channels 4 --primary-types 1 --no-reconstruction --ema-decay 0.9",
        "--model cnn --cpu-precision fp32",
    ],
)
@pytest.mark.slow
def test_a_run_that_dies_at_any_write_ends_as_an_unbroken_one(model, vision, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "SAVE_SECONDS", 0)
    flags = f"--preset narrow {model} --steps 3 --validate-every 2 --batch-size 2 --out"
    vision("train", flags, tmp_path / "whole")
    replace, allowed = files.os.replace, 0

    def dying_replace(*paths):
        nonlocal allowed
        if (allowed := allowed - 1) < 0:
            raise KeyboardInterrupt
        replace(*paths)

    monkeypatch.setattr(files.os, "replace", dying_replace)
    for writes in 0, 1, 3, 3, 3, 3:  # the last two come before and after a best.pt
        allowed = writes
        torch.manual_seed(writes)
        try:
            vision("train", flags, tmp_path / "broken")
        except SystemExit as death:
            if death.code != 130:
                raise
    allowed = 99
    assert "step 3" in vision("train", flags, tmp_path / "broken")
    for name in "last.pt", "best.pt":
        assert_same_weights(tmp_path / "whole" / name, tmp_path / "broken" / name)
    reports = [json.loads((tmp_path / n / "metrics.json").read_text()) for n in ("whole", "broken")]
    assert reports[0] | {"seconds": 0} == reports[1] | {"seconds": 0}


def test_a_run_goes_on_only_with_its_own_settings_and_images(vision, write, tmp_path):
    run = tmp_path / "run"
    vision.train(run)
    before = (run / "last.pt").read_bytes()
    write.mnist(tmp_path / "other", "train", *write.shapes(120, seed=5))
    for flags, message in [
        (["--lr 0.5"], "lr 0.001, not 0.5"),
        (["--iterations 2"], "iterations 3, not 2"),
        (["--steps 1"], "steps 2, not 1"),
        (["--task svhn"], "with task mnist, not svhn: "),
        (["--data-dir", tmp_path / "other"], "other images"),
    ]:
        with pytest.raises(SystemExit, match=message):
            vision.train(run, *flags)
    with pytest.raises(SystemExit, match="not the ones that the model was trained on"):
        vision("eval", run, "--on validation --data-dir", tmp_path / "other")
    assert (run / "last.pt").read_bytes() == before


@pytest.mark.slow
def test_an_exponential_run_can_be_lengthened_and_a_cosine_one_cannot(vision, tmp_path):
    vision.train(tmp_path / "a")
    for name in "ab":
        vision.train(tmp_path / name, "--steps 4")
    assert_same_weights(tmp_path / "a/last.pt", tmp_path / "b/last.pt")
    vision.train(tmp_path / "c", "--schedule cosine")
    with pytest.raises(SystemExit, match="steps 2, not 4"):
        vision.train(tmp_path / "c", "--schedule cosine --steps 4")


@pytest.mark.slow
def test_seeds_differ_and_share_one_validation_split(vision, tmp_path):
    runs = [tmp_path / "1", tmp_path / "2"]
    for run in runs:
        vision.train(run, "--seed", run.name)
    assert not torch.equal(*(load_model(run).weight for run in runs))
    assert len(vision.json("eval", *runs, "--on validation")) == 2


@pytest.mark.slow
def test_the_best_validation_is_kept_and_a_good_one_stops_the_run(vision, tmp_path, monkeypatch):
    errors = iter([9, 3, 7, 9, 3, 7])
    monkeypatch.setattr(networks, "count_errors", lambda *_: next(errors))
    flags = "--steps 3 --validate-every 1"
    assert vision.train(tmp_path / "a", flags)["best"]["step"] == 2
    assert checkpoints.load(tmp_path / "a").progress.step == 2
    for _ in range(2):
        assert vision.train(tmp_path / "b", flags, "--stop-at 75")["step"] == 2
    assert vision.train(tmp_path / "b", flags, "--stop-at 90")["step"] == 3


@pytest.mark.slow
def test_a_missed_stop_is_told_by_train_and_eval(data, tmp_path, capsys):
    common = ["--custom-data", "--data-dir", str(data), "--device", "cpu"]
    flags = ["--preset", "narrow", "--steps", "1", "--batch-size", "2", "--stop-at", "99"]
    for words in (["train", *flags, "--out", str(tmp_path)], ["eval", str(tmp_path)]):
        main(["vision", *words, *common])
        assert "short of its --stop-at 99" in capsys.readouterr().err


def test_running_out_of_memory_is_one_line(vision, tmp_path, monkeypatch):
    monkeypatch.setattr(training.Run, "_step", lambda _: torch.empty(1 << 60, dtype=torch.uint8))
    with pytest.raises(SystemExit, match="out of memory; lower --batch-size"):
        vision.train(tmp_path)


def test_the_schedules(data):
    images = datasets.Source(data, custom=True).load("mnist", "train")
    paper = Settings.from_preset(PRESETS["mnist"], TASKS["mnist"], images, {})
    assert (paper.steps, paper.batch_size, paper.reconstruction_weight) == (300_000, 128, 0.0005)
    rates = [paper.learning_rate(step) for step in (0, 4000)]
    assert rates == pytest.approx([1e-3, 1e-3 * 0.96**2])
    cosine = dataclasses.replace(paper, schedule="cosine", steps=100, warmup=10, lr=1)
    rates = [cosine.learning_rate(step) for step in (0, 50, 100)]
    assert rates == pytest.approx([0.1, 0.5, 0])
    linear = dataclasses.replace(cosine, schedule="linear")
    assert [linear.learning_rate(step) for step in (0, 25, 100)] == pytest.approx([0.1, 0.75, 0])
    changes = {"epochs": 2.5, "batch_size": 10}
    assert Settings.from_preset(PRESETS["mnist"], TASKS["mnist"], images, changes).steps == 27


@pytest.mark.parametrize("model", ["capsnet", "cnn"])
def test_muon_takes_the_hidden_layers_and_adam_the_rest(model, data):
    images = datasets.Source(data, custom=True).load("mnist", "train")
    settings = Settings.from_preset(PRESETS["narrow"], TASKS["mnist"], images, {"model": model})
    network = networks.KINDS[model](**settings.network)
    names = {weight: name for name, weight in network.named_parameters()}
    groups = optimizers.build(network, settings).param_groups
    roles = {group["role"]: [names[weight] for weight in group["params"]] for group in groups}
    assert sorted(name for group in roles.values() for name in group) == sorted(names.values())
    assert (roles["filters"], roles["matrices"]) == {
        "capsnet": (["conv.weight", "primary.weight"], ["weight"]),
        "cnn": (["layers.0.weight", "layers.3.weight"], ["layers.7.weight"]),
    }[model]


@pytest.mark.slow
def test_the_moving_average_is_what_is_kept(vision, tmp_path):
    """An exponential run can be lengthened, which shows the plain weights after each step."""
    average = 0
    for step in 1, 2, 3, 4:
        vision.train(tmp_path / "plain", f"--lr 0.05 --steps {step}")
        decay = min(0.2, (step - 1) / (step + 9))
        average = decay * average + (1 - decay) * load_model(tmp_path / "plain/last.pt").weight
    vision.train(tmp_path / "ema", "--lr 0.05 --steps 4 --ema-decay 0.2")
    for name in "best.pt", "last.pt":
        torch.testing.assert_close(load_model(tmp_path / "ema" / name).weight, average)


@pytest.mark.slow
def test_the_precision_follows_the_processor_on_which_a_run_began(vision, tmp_path, monkeypatch):
    for precision, has_bf16 in ("bf16", True), ("fp32", False):
        for steps, has in (1, has_bf16), (2, not has_bf16):
            monkeypatch.setattr(training, "cpu_has_bf16", lambda has=has: has)
            metrics = vision.train(tmp_path / precision, f"--steps {steps}")
            assert metrics["settings"]["cpu_precision"] == precision
    narrow, wide = (load_model(tmp_path / name).weight for name in ("bf16", "fp32"))
    assert narrow.dtype == torch.float32
    assert 0 < (narrow - wide).norm() < 0.01 * wide.norm()


@pytest.mark.slow
def test_a_diverging_run_stops_with_its_checkpoint_whole(vision, tmp_path):
    with pytest.raises(SystemExit, match=r"the loss is (nan|inf) at step 2.*--lr"):
        vision.train(tmp_path, "--lr 1e30")
    assert load_model(tmp_path / "last.pt").weight.isfinite().all()
    assert vision.train(tmp_path, "--lr 1e-3")["finished"]  # no step had been saved


@pytest.mark.parametrize("verb", ["train", "figures"])
def test_a_file_is_not_taken_for_the_folder(verb, vision, trained):
    with pytest.raises(SystemExit, match=r"--out .*best\.pt: this is a file"):
        vision(verb, *[trained] * (verb == "figures"), "--out", trained / "best.pt")


def test_a_folder_in_use_or_with_a_lone_best_model_is_left_alone(vision, trained, tmp_path):
    with files.exclusive(tmp_path), pytest.raises(SystemExit, match="in use"):
        vision.train(tmp_path)
    shutil.copy(trained / "best.pt", tmp_path)
    with pytest.raises(SystemExit, match=r"best\.pt but no last\.pt"):
        vision.train(tmp_path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model cnn", "--conv-channels is for the CapsNet"),
        ("--validation-size 120", "leaves none of the 120 images"),
        ("--no-reconstruction --reconstruction-weight 1", "has no decoder"),
        ("--image-size 64", "--image-size is for --task folder"),
        ("--ema-decay 1", "2"),
        ("--stop-at 0.992", "2"),
        ("--lr nan", "2"),
        ("--lr inf", "2"),
        ("--seed 4294967296", "2"),
        ("--epochs 1", "2"),
    ],
)
def test_wrong_flags_leave_nothing_behind(vision, tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        vision.train(tmp_path / "run", flags)
    assert not (tmp_path / "run").exists()
