import numpy as np
import pytest
import scipy.stats
import torch
from PIL import Image

from fairseq_caps.vision import CapsNet, batches, datasets, evaluation, figures, load_model
from fairseq_caps.vision.presets import TASKS


@pytest.mark.parametrize(("errors", "count"), [(0, 50), (25, 10_000), (7, 7)])
def test_the_interval_is_scipys(errors, count):
    wanted = scipy.stats.binomtest(errors, count).proportion_ci(method="wilson")
    assert evaluation.wilson(errors / count, count) == pytest.approx(tuple(wanted), abs=1e-7)


def test_errors_by_class_and_the_confusion_matrix(vision, trained, data, tmp_path, write):
    test = datasets.Source(data, custom=True).load("mnist", "test")
    assert vision.json("eval", trained)[0]["errors"] == 0
    labels = test.labels.copy()
    labels[np.flatnonzero(labels == 2)[:3]] = 7  # three of the eleven twos
    write.mnist(tmp_path, "t10k", test.pixels[:, 0], labels)
    (result,) = vision.json("eval", trained, "--data-dir", tmp_path)
    wanted = np.diag([11, 11, 8, 11, 0, 0, 0, 0, 0, 0])
    wanted[7, 2] = 3
    assert result["confusion"] == wanted.tolist()
    found = {row.pop("name"): list(row.values()) for row in result["classes"]}
    assert found["7"] == [3, 3, 100, pytest.approx([43.85, 100], abs=0.01)]
    assert (found["2"][:3], found["9"]) == ([8, 0, 0], [0, 0, None, None])
    lines = vision("eval", trained, "--by-class --data-dir", tmp_path).splitlines()
    sevens = [" ".join(line.split()) for line in lines if line.startswith("7 ")]
    assert sevens == ["7 3 3 100.00% 43.85 to 100.00 2 (3)", "7 0 0 3 0 0 0 0 0 0 0"]


@pytest.mark.slow
def test_each_of_two_digits_counts_for_its_own_class(vision, data, tmp_path):
    vision.train(tmp_path, "--preset multimnist --no-reconstruction")
    test = datasets.Source(data, custom=True).load("mnist", "test")
    (batch,) = batches.fixed_batches(TASKS["multimnist"], test)
    answers = load_model(tmp_path)(batch.images).lengths.topk(2).indices.tolist()
    pairs = list(zip(batch.labels.tolist(), answers, strict=True))
    missed = [sum(n in truth and n not in answer for truth, answer in pairs) for n in range(10)]
    (result,) = vision.json("eval", tmp_path)
    assert [row["errors"] for row in result["classes"]] == missed
    assert (sum(row["images"] for row in result["classes"]), result["confusion"]) == (88, None)


@pytest.mark.slow
def test_a_model_without_a_decoder_has_a_confusion_matrix(vision, tmp_path):
    vision("train", "--preset narrow --model cnn --steps 1 --batch-size 2 --out", tmp_path)
    assert vision("figures", tmp_path, "--out", tmp_path) == f"{tmp_path / 'cnn-confusion.png'}\n"


@pytest.mark.slow
def test_an_ensemble_sums_the_lengths(vision, data, tmp_path):
    runs = [tmp_path / str(seed) for seed in range(3)]
    for run in runs:
        vision.train(run, "--no-reconstruction --steps 8 --lr 0.02 --seed", run.name)
    test = datasets.Source(data, custom=True).load("mnist", "test")
    lengths = [load_model(run)(torch.tensor(test.pixels) / 255).lengths for run in runs]
    wanted = [(each.argmax(1).numpy() != test.labels).sum() for each in [*lengths, sum(lengths)]]
    assert [row["errors"] for row in vision.json("eval", *runs, "--ensemble")] == wanted
    assert len(set(wanted)) > 1
    assert "ensemble of 3 (custom data)" in vision("eval", *runs, "--ensemble")


@pytest.mark.slow
def test_the_stand_in_for_affnist_keeps_its_own_name(vision, write, tmp_path):
    run = tmp_path / "run"
    vision.train(run, "--preset affnist --no-reconstruction")
    write.mnist(tmp_path, "t10k", *write.shapes(5))

    def sets():
        rows = vision.json("eval", run, "--repeats 2 --data-dir", tmp_path)
        return [(row["set"].removesuffix(" (custom data)"), row["images"]) for row in rows]

    assert sets() == [("mnist-placed test", 10), ("mnist-affine", 10)]
    record = {"image": np.zeros((1600, 3), np.uint8), "label_int": [[1, 2, 3]]}
    (tmp_path / "test.mat").write_bytes(write.matlab(affNISTdata=record))
    assert sets()[1:] == [("mnist-affine", 10), ("affnist", 3)]


@pytest.mark.slow
def test_repeats_of_the_same_digits_do_not_narrow_the_interval(vision, tmp_path):
    vision(
        "train",
        "--preset narrow --task multimnist --model cnn --steps 1 --batch-size 2 --out",
        tmp_path,
    )
    (row,) = vision.json("eval", tmp_path, "--repeats 2")
    assert row["images"] == 88
    wanted = evaluation.wilson(row["errors"] / 88, 44)
    assert row["interval"] == pytest.approx([100 * end for end in wanted])


@pytest.mark.slow
def test_what_cannot_be_measured_or_drawn_is_refused(vision, trained, tmp_path):
    other = tmp_path / "other"
    vision.train(other, "--preset multimnist --no-reconstruction")
    for words, message in [
        (["eval", trained, "--on affnist"], "needs a model of the task mnist-placed"),
        (["eval", trained, "--repeats 2"], "made on the fly"),
        (["eval", trained, other], "is for mnist but .* is for multimnist"),
        (["eval", trained, trained / "best.pt", "--ensemble"], "each named once"),
        (["eval", tmp_path], "holds no best.pt"),
        (["figures", other, "--out", tmp_path], "no decoder"),
        (["figures", trained, trained, "--out", tmp_path], "two of these runs"),
    ]:
        with pytest.raises(SystemExit, match=message):
            vision(*words)


def test_the_four_figures(vision, trained, tmp_path):
    vision.train(tmp_path / "pairs", "--preset multimnist")
    paths = vision("figures", trained, tmp_path / "pairs", "--out", tmp_path / "new").splitlines()
    names = ["confusion", "reconstructions", "perturbations", "overlaps"]
    assert paths == [str(tmp_path / "new" / f"capsnet-{name}.png") for name in names]
    pictures = [np.asarray(Image.open(path).convert("RGB"), int) for path in paths[1:]]
    assert [bool(np.ptp(picture, axis=2).any()) for picture in pictures] == [False, False, True]
    assert all((picture < 50).mean() > 0.1 for picture in pictures)


def test_a_name_that_the_font_lacks_is_numbered():
    assert figures._legible(["Zürich", "猫"]) == ("Zürich", "class 2")


def test_a_perturbation_moves_one_dimension_of_one_capsule():
    model = CapsNet(conv_channels=1, primary_types=1, class_size=3, decoder_sizes=(20,))
    capsules = torch.randn(10, 3)
    rows = figures.perturb(model, capsules, 7)
    assert rows.shape == (3, 11, 1, 28, 28)
    capsules[7, 2] -= 0.2
    torch.testing.assert_close(rows[2, 1], model.decode(capsules[None], torch.tensor([7]))[0])
