import numpy as np
import pytest
import scipy.stats
import torch
from PIL import Image

from fairseq_caps.vision import CapsNet, datasets, evaluation, figures, load_model


@pytest.mark.parametrize(("errors", "count"), [(0, 50), (25, 10_000), (7, 7)])
def test_the_interval_is_scipys(errors, count):
    wanted = scipy.stats.binomtest(errors, count).proportion_ci(method="wilson")
    assert evaluation.wilson(errors / count, count) == pytest.approx(tuple(wanted), abs=1e-7)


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
    vision.train(other, "--preset cifar10")
    for words, message in [
        (["eval", trained, "--on affnist"], "needs a model of the task mnist-placed"),
        (["eval", trained, "--repeats 2"], "made on the fly"),
        (["eval", trained, other], "is for mnist but .* is for cifar10"),
        (["eval", trained, trained / "best.pt", "--ensemble"], "each named once"),
        (["eval", tmp_path], "holds no best.pt"),
        (["figures", other, "--out", tmp_path], "no decoder"),
        (["figures", trained, trained, "--out", tmp_path], "two of these runs"),
    ]:
        with pytest.raises(SystemExit, match=message):
            vision(*words)


def test_the_three_figures(vision, trained, tmp_path):
    vision.train(tmp_path / "pairs", "--preset multimnist")
    paths = vision("figures", trained, tmp_path / "pairs", "--out", tmp_path / "new").splitlines()
    names = ["reconstructions", "perturbations", "overlaps"]
    assert paths == [str(tmp_path / "new" / f"capsnet-{name}.png") for name in names]
    pictures = [np.asarray(Image.open(path).convert("RGB"), int) for path in paths]
    assert [bool(np.ptp(picture, axis=2).any()) for picture in pictures] == [False, False, True]
    assert all((picture < 50).mean() > 0.1 for picture in pictures)


def test_a_perturbation_moves_one_dimension_of_one_capsule():
    model = CapsNet(conv_channels=1, primary_types=1, class_size=3, decoder_sizes=(20,))
    capsules = torch.randn(10, 3)
    rows = figures.perturb(model, capsules, 7)
    assert rows.shape == (3, 11, 1, 28, 28)
    capsules[7, 2] -= 0.2
    torch.testing.assert_close(rows[2, 1], model.decode(capsules[None], torch.tensor([7]))[0])
