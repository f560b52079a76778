import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from fairseq_caps.vision import batches, datasets, load_model, prediction
from fairseq_caps.vision.presets import TASKS


def saved_as_people_do(write, label):
    """One shape, by file name, with the options to save it with."""
    light = write.shape(label, (150, 20, 80, 90), (260, 140), 9)
    dark = ImageOps.invert(light)
    shadowed = np.asarray(dark) * np.linspace(0.35, 0.9, 260) + 15
    shadowed += np.random.RandomState(0).normal(0, 3, shadowed.shape)
    specked = dark.copy()
    specked.paste(0, (10, 10, 13, 13))
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was on its side

    def colour(ink, paper):
        return write.shape(label, (9, 9, 80, 90), (120, 120), 9, ink=ink, paper=paper, mode="RGBA")

    return {
        "light.png": (light, {}),
        "dark.jpg": (dark, {}),
        "one-bit.bmp": (dark.convert("1"), {}),
        "palette.gif": (dark.convert("P"), {}),
        "cmyk.jpg": (dark.convert("CMYK"), {}),
        "sixteen-bit.png": (Image.fromarray(np.asarray(dark, np.uint16) * 200 + 9000), {}),
        "sideways.jpg": (dark.rotate(90, expand=True), {"exif": exif}),
        "shadowed.png": (Image.fromarray(shadowed.clip(0, 255).astype(np.uint8)), {}),
        "framed.png": (ImageOps.expand(dark, 1, 0), {}),
        "boxed.png": (ImageOps.expand(ImageOps.expand(dark, 3, 0), 4, 255), {}),
        "specked.png": (specked, {}),
        "blue-on-yellow.png": (colour("navy", "yellow"), {}),
        "black-on-clear.png": (colour("black", (0, 0, 0, 0)), {}),
        "white-on-clear.png": (colour("white", (255, 255, 255, 0)), {}),
        "thin-pen.bmp": (write.shape(label, (99, 50, 300, 340), (1100, 500), 3), {}),
        "tiny.png": (write.shape(label, (2, 2, 8, 9), (13, 14), 1), {}),
    }


@pytest.mark.parametrize("label", [1, 2, 3])
@pytest.mark.slow
def test_any_size_and_any_ink(label, vision, trained, write, tmp_path):
    versions = saved_as_people_do(write, label)
    for name, (image, options) in versions.items():
        image.save(tmp_path / name, **options)
    paths = [tmp_path / name for name in versions]
    rows = vision.json("predict", trained, *paths)
    assert {row["image"]: row["classes"] for row in rows} == {str(p): [str(label)] for p in paths}
    plain, *others = (prediction.prepare(path, TASKS["mnist"])[0] for path in paths)
    for path, other in zip(paths[1:], others, strict=True):
        nearby = [np.roll(other, (y, x), (0, 1)).ravel() for y in (-1, 0, 1) for x in (-1, 0, 1)]
        assert np.corrcoef(plain.ravel(), nearby)[0, 1:].max() > 0.7, path.name


def test_the_ink_can_be_named(write, tmp_path):
    write.shape(0, (0, 0, 39, 39), (40, 40), 9, ink=0, paper=255).save(path := tmp_path / "0.png")
    digit = prediction.prepare(path, TASKS["mnist"], "dark")[0]
    assert digit[14, 14] == 0
    assert digit[5, 14] > 0.8


def test_real_digits_come_through_almost_unchanged(shared_data, tmp_path):
    for digit in datasets.Source(shared_data).load("mnist", "test").pixels[:30, 0]:
        Image.fromarray(255 - digit).save(path := tmp_path / "digit.png")
        found = prediction.prepare(path, TASKS["mnist"])
        assert np.corrcoef(found.ravel(), digit.ravel())[0, 1] > 0.9


@pytest.mark.parametrize("task", ["cifar10", "smallnorb", "multimnist"])
@pytest.mark.slow
def test_a_test_image_in_a_file_gets_the_scores_of_evaluation(task, vision, data, tmp_path):
    vision.train(tmp_path, "--no-reconstruction --task", task)
    images = datasets.Source(data, custom=True).load(TASKS[task].dataset, "test")
    shown = next(batches.fixed_batches(TASKS[task], images)).images[:1]
    stored = (shown[0] * 255).byte().numpy() if task == "multimnist" else images.pixels[0]
    planes = [np.moveaxis(stored, 0, 2)] if task == "cifar10" else stored
    paths = [tmp_path / f"{number}.png" for number in range(len(planes))]
    for plane, path in zip(planes, paths, strict=True):
        Image.fromarray(plane).save(path)
    (row,) = vision.json("predict", tmp_path, *paths)
    wanted = load_model(tmp_path)(shown).lengths[0]
    torch.testing.assert_close(torch.tensor([*row["scores"].values()]), wanted, rtol=1e-3, atol=0)
    assert len(row["classes"]) == TASKS[task].objects
    if task == "smallnorb":
        with pytest.raises(SystemExit, match="which files are stereo pairs"):
            vision("predict", tmp_path, tmp_path)


def test_a_file_without_a_digit_is_named(vision, trained, write, tmp_path):
    write.shape(2, (5, 5, 50, 50), (64, 64), 4).save(good := tmp_path / "[red]good.png")
    assert str(good) in vision("predict", trained, good)
    (tmp_path / "cut.png").write_bytes(good.read_bytes()[:90])
    (tmp_path / "text.png").write_text("7")
    Image.new("L", (50, 50), 200).save(tmp_path / "blank.png")
    Image.new("RGBA", (1, 1)).save(tmp_path / "dot.png")
    for name in "cut.png", "text.png", "blank.png", "dot.png":
        with pytest.raises(SystemExit, match=name):
            vision("predict", trained, good, tmp_path / name)
    with pytest.raises(SystemExit, match=r"absent\.png: No such file"):
        vision("predict", trained, tmp_path / "absent.png")


def test_a_garment_on_white_is_shown_whole_and_light_on_black(tmp_path):
    photo = Image.new("L", (28, 56), 255)
    photo.paste(0, (4, 4, 24, 52))
    photo.save(tmp_path / "photo.png")
    ImageOps.invert(photo).save(tmp_path / "negative.png")
    expected = np.zeros((1, 28, 28))
    expected[:, 2:26, 9:19] = 1
    for path in tmp_path.glob("*.png"):
        found = prediction.prepare(path, TASKS["fashion-mnist"])
        np.testing.assert_allclose(found, expected, atol=0.15)
