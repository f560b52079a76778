import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from fairseq_caps.errors import UsageError
from fairseq_caps.vision import batches, datasets, folders, load_model
from fairseq_caps.vision.presets import TASKS

CLASSES = ("$\\cat$", "Zürich", "train")


def fill(root, count, classes=CLASSES, seed=0):
    """Noise of several sizes and formats, in which a class's own colour is the brightest."""
    random = np.random.RandomState(seed)
    for name in classes:
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = random.randint(100, size=(40, 30 + number, 3), dtype=np.uint8)
            pixels[..., CLASSES.index(name)] += 150
            Image.fromarray(pixels).save(root / name / f"{number}.{('png', 'JPG')[number % 2]}")
    return root


def unseen(root):
    training = folders.training_images(root)
    return folders.test_images(root, training.classes, training.digest())


def test_a_tenth_is_held_out_with_no_copy_on_both_sides(tmp_path):
    fill(tmp_path, 30)
    shutil.copytree(tmp_path / "Zürich", tmp_path / "copies")
    shutil.move(tmp_path / "copies", tmp_path / "Zürich")
    training, test = folders.training_images(tmp_path), unseen(tmp_path)
    assert training.classes == CLASSES
    assert len(training) + len(test) == 120
    assert 0 < len(test) < 30
    assert not {one.tobytes() for one in test.pixels} & {one.tobytes() for one in training.pixels}
    for part in training, test:
        assert np.array_equal(part.pixels.mean((2, 3)).argmax(1), part.labels)


def test_litter_changes_nothing(tmp_path):
    clean = folders.training_images(fill(tmp_path, 5)).digest()
    for name in (".DS_Store", "notes.txt", "__MACOSX/a/b.png", "train/Thumbs.db", "train/.x/0.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("no image")
    assert folders.training_images(tmp_path).digest() == clean


def test_a_test_folder_is_labelled_by_name_and_checked_for_copies(tmp_path, capsys):
    fill(tmp_path / "Train", 4)
    fill(tmp_path / "Test", 2, CLASSES[2:], seed=1)
    assert unseen(tmp_path).labels.tolist() == [2, 2]
    assert "warning" not in capsys.readouterr().err
    shutil.copy(tmp_path / "Train" / "train" / "0.png", tmp_path / "Test" / "train" / "again.png")
    unseen(tmp_path)
    assert "1 of 3 test images are also under train" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda root: shutil.rmtree(root / "test"), "has no folder test"),
        (lambda root: shutil.rmtree(root / "train"), "but none named train"),
        (lambda root: (root / "test" / "dog").mkdir(), "dog is none of the model's classes"),
        (lambda root: (root / "train" / "dog").mkdir(), "dog holds no images"),
        (lambda root: (root / "train/Zürich/a.txt").write_text("7"), "a.txt is truncated, or not"),
        (lambda root: shutil.rmtree(root / "train" / "Zürich"), "needs two subfolders or more"),
        (
            lambda root: [one.rename(f"{one}ing") for one in list(root.iterdir())],
            "testing looks like a split",
        ),
    ],
)
def test_a_wrong_layout_is_named(tmp_path, change, message):
    for split in "train", "test":
        fill(tmp_path / split, 2, CLASSES[:2])
    change(tmp_path)
    with pytest.raises(UsageError, match=message):
        unseen(tmp_path)


def test_a_tenth_of_other_images_is_not_passed_off_as_the_test_set(tmp_path):
    with pytest.raises(UsageError, match="put its classes in a subfolder named test"):
        folders.test_images(fill(tmp_path, 2), CLASSES, "another digest")


def test_the_environment_does_not_name_the_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRSEQ_CAPS_DATA", str(fill(tmp_path, 2)))
    with pytest.raises(UsageError, match="needs --data-dir"):
        datasets.Source().load("folder", "train")


@pytest.mark.slow
def test_every_command_takes_a_folder(vision, tmp_path):
    fill(tmp_path / "train", 4)
    fill(tmp_path / "test", 2, seed=1)
    run, where = tmp_path / "run", ("--data-dir", tmp_path)
    assert vision.train(run, "--task folder", *where)["settings"]["network"]["classes"] == 3
    assert vision.train(run, "--task folder", *where)["step"] == 2  # it is taken up again
    (row,) = vision.json("eval", run, *where)
    assert (row["set"], row["images"]) == ("folder test", 6)
    assert "capsnet-reconstructions.png" in vision("figures", run, *where, "--out", tmp_path / "f")
    (row,) = vision.json("predict", run, tmp_path / "test" / CLASSES[0] / "0.png")
    shown = next(batches.fixed_batches(TASKS["folder"], unseen(tmp_path))).images[:1]
    assert tuple(row["scores"]) == CLASSES
    wanted = load_model(run)(shown).lengths[0]
    torch.testing.assert_close(torch.tensor([*row["scores"].values()]), wanted, rtol=0.03, atol=0)
