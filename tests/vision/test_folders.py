import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from fairseq_caps.errors import UsageError
from fairseq_caps.vision import batches, datasets, folders, load_model
from fairseq_caps.vision.presets import TASKS

CLASSES = ("$\\cat$", "Zürich", "train")
TASK = TASKS["folder"]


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
    training = folders.training_images(root, TASK)
    return folders.test_images(root, replace(TASK, classes=training.classes), training.digest())


def test_a_tenth_is_held_out_with_no_copy_on_both_sides(tmp_path):
    fill(tmp_path, 30)
    shutil.copytree(tmp_path / "Zürich", tmp_path / "copies")
    shutil.move(tmp_path / "copies", tmp_path / "Zürich")
    training, test = folders.training_images(tmp_path, TASK), unseen(tmp_path)
    assert training.classes == CLASSES
    assert len(training) + len(test) == 120
    assert 0 < len(test) < 30
    assert not {one.tobytes() for one in test.pixels} & {one.tobytes() for one in training.pixels}
    for part in training, test:
        assert np.array_equal(part.pixels.mean((2, 3)).argmax(1), part.labels)


def test_every_size_holds_out_the_same_images(tmp_path):
    fill(tmp_path, 20)
    small, large = (folders.training_images(tmp_path, replace(TASK, size=n)) for n in (32, 64))
    assert (small.pixels.shape[2:], large.pixels.shape[2:]) == ((36, 36), (72, 72))
    np.testing.assert_allclose(small.pixels.mean((2, 3)), large.pixels.mean((2, 3)), atol=0.3)


def test_a_model_of_version_1_gets_the_pixels_that_it_was_trained_on(tmp_path):
    ramp = np.arange(1100 * 40).reshape(1100, 40)
    cut_out = np.dstack([ramp % 251, ramp % 7, ramp % 90, 255 * (ramp % 40 > 9)]).astype("u1")
    for name, pixels in ("clear", cut_out), ("deep", ramp.astype("<u2") // 3):
        (tmp_path / "train" / name).mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / "train" / name / "0.png")
    former = folders.training_images(tmp_path, replace(TASK, read_as_in_version_1=True))
    assert former.digest() == "f581d8038c22cdb4"  # by release b6ff49b
    assert folders.training_images(tmp_path, TASK).digest() != former.digest()


def test_litter_changes_nothing(tmp_path):
    clean = folders.training_images(fill(tmp_path, 5), TASK).digest()
    anywhere = [
        *(".DS_Store", "._0.png", "Icon\r", "Icon\uf00d", "__MACOSX/a/b.png", ".x/0.png"),
        *("Thumbs.db", "desktop.ini", "0.png:Zone.Identifier", "$RECYCLE.BIN/1/0.png"),
        *("@eaDir/0.png/SYNOPHOTO_THUMB_M.jpg", "#recycle/0.png", "CaptureOne/Cache/0.cop"),
        *("0.xmp", "1.JPG.XMP", "1.AAE", "1.MOV", "0.png.json", "0.png.pp3", "notes.txt"),
        *("0.png_original", "0.png~", "a.lrcat-wal", "index.html"),
    ]
    for name in [*anywhere, *(f"train/{name}" for name in anywhere)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("no image")
    assert folders.training_images(tmp_path, TASK).digest() == clean


def test_a_class_may_be_named_as_litter_is(tmp_path):
    fill(tmp_path / "train", 1, CLASSES[:2])
    for old, new in zip(CLASSES, ("icon", "v1.txt"), strict=False):
        (tmp_path / "train" / old).rename(tmp_path / "train" / new)
    assert folders.training_images(tmp_path, TASK).classes == ("icon", "v1.txt")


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
        (lambda root: (root / "train" / os.fsdecode(b"caf\xe9")).mkdir(), "is not UTF-8"),
        (lambda root: shutil.rmtree(root / "test"), "has no folder test"),
        (lambda root: shutil.rmtree(root / "train"), "but none named train"),
        (lambda root: (root / "test" / "dog").mkdir(), "dog is none of the model's classes"),
        (lambda root: (root / "train" / "dog").mkdir(), "dog holds no images"),
        (
            lambda root: (root / "train/Zürich/a.heic").write_text("7"),
            "a.heic is truncated, or not",
        ),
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
        folders.test_images(fill(tmp_path, 2), replace(TASK, classes=CLASSES), "another digest")


def test_the_environment_does_not_name_the_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRSEQ_CAPS_DATA", str(fill(tmp_path, 2)))
    with pytest.raises(UsageError, match="needs --data-dir"):
        datasets.Source().training_images(TASK)


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "size"), [("", 32), ("--image-size 49", 49)])
def test_every_command_takes_a_folder(vision, tmp_path, flag, size):
    fill(tmp_path / "train", 4)
    fill(tmp_path / "test", 2, seed=1)
    run, where = tmp_path / "run", ("--data-dir", tmp_path)
    vision.train(run, "--task folder", flag, *where)
    assert load_model(run).image_shape == (3, size, size)
    assert vision.train(run, "--task folder", flag, *where)["step"] == 2  # it is taken up again
    with pytest.raises(SystemExit, match=f"image_size {size}, not 20: "):
        vision.train(run, "--task folder --image-size 20", *where)
    (result,) = vision.json("eval", run, *where)
    assert (result["set"], result["images"]) == ("folder test", 6)
    assert "capsnet-confusion.png" in vision("figures", run, *where, "--out", tmp_path / "f")

    (tmp_path / "test" / "train" / "0.xmp").write_text("no image")
    rows = vision.json("predict", run, tmp_path / "test")
    paths = [tmp_path / "test" / name / file for name in CLASSES for file in ("0.png", "1.JPG")]
    assert [row["image"] for row in rows] == list(map(str, paths))
    assert tuple(rows[0]["scores"]) == CLASSES
    task = replace(TASK, size=size, classes=CLASSES)
    shown = next(batches.fixed_batches(task, folders.test_images(tmp_path, task, ""))).images
    found = torch.tensor([[*row["scores"].values()] for row in rows])
    torch.testing.assert_close(found, load_model(run)(shown).lengths, rtol=0.05, atol=0)


def test_a_folder_without_images_is_not_classified(vision, trained, tmp_path):
    (tmp_path / "notes.txt").write_text("no image")
    with pytest.raises(SystemExit, match="holds no images"):
        vision("predict", trained, tmp_path)
