import numpy as np
import pytest
from PIL import Image, ImageCms, ImageDraw, PngImagePlugin

from fairseq_caps.errors import UsageError
from fairseq_caps.vision import pictures

GREYS = {
    "dim": np.arange(40 * 30).reshape(40, 30) % 60 + 20,
    "white": np.full((40, 30), 255),
}


@pytest.fixture
def read(tmp_path):
    def save_and_read(image, name="picture.png", is_digit=False, **options):
        image.save(tmp_path / name, **options)
        return np.round(255 * pictures.read(tmp_path / name, is_digit=is_digit)).astype(int)

    return save_and_read


def cut_out(colour, radius, behind, side=60):
    image = Image.new("RGBA", (side, side), behind)
    middle = side // 2
    ImageDraw.Draw(image).ellipse((*[middle - radius] * 2, *[middle + radius] * 2), colour)
    return image


@pytest.mark.parametrize("grey", GREYS.values(), ids=GREYS)
@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [
        ("a.png", "<u2", 65535),
        ("a.tif", "<u2", 65535),
        ("a.tif", ">u2", 65535),
        ("a.pgm", "<i4", 65535),
        ("a.tif", "<f4", 1),
    ],
)
def test_a_deep_image_has_the_levels_of_its_twin_of_eight_bits(read, grey, name, dtype, white):
    deep = Image.fromarray((grey * white / 255).astype(dtype))
    assert np.array_equal(read(deep, name), np.dstack([grey] * 3))


def test_a_deep_tiff_whose_white_is_zero(read):
    negative = Image.fromarray(((255 - GREYS["dim"]) * 257).astype("<u2"))
    assert np.array_equal(read(negative, "a.tif", tiffinfo={262: 0})[..., 0], GREYS["dim"])


def test_a_deep_image_can_have_a_transparent_level(read):
    deep = Image.fromarray(np.array([[0, 1, 257 * 90]], "<u2"))
    assert read(deep, transparency=0)[0, :, 0].tolist() == [255, 0, 90]


@pytest.mark.parametrize(
    "values", [np.float32([[0, 200]]), np.float32([[np.nan]]), np.int32([[9]])]
)
def test_levels_with_no_agreed_white_are_refused(read, values):
    with pytest.raises(UsageError, match=r"a\.tif has no agreed level for white"):
        read(Image.fromarray(values), "a.tif")


def test_twelve_bits_in_a_file_of_sixteen_are_not_rounded_away(read):
    with pytest.raises(UsageError, match="only the darkest sixteenth"):
        read(Image.fromarray((GREYS["dim"] * 16).astype("<u2")))


@pytest.mark.parametrize("colour", ["red", "yellow", "black", "lightgrey"])
@pytest.mark.parametrize("radius", [10, 28])
def test_a_cut_out_of_any_size_is_its_twin_on_white(read, colour, radius):
    twin = read(cut_out(colour, radius, "white").convert("RGB"))
    for hidden in (0, 0, 0, 0), (9, 200, 9, 0):
        clear = cut_out(colour, radius, hidden)
        for name in "a.png", "a.tif", "a.gif", "a.webp":
            assert np.array_equal(read(clear, name, lossless=True), twin), name
    assert np.array_equal(read(clear.convert("RGB"), transparency=(9, 200, 9)), twin)


def test_a_large_cut_out_is_flattened_before_it_is_shrunk(read):
    clear, twin = (cut_out("red", 500, behind, 1100) for behind in ((0, 0, 0, 0), "white"))
    assert np.array_equal(read(clear), read(twin.convert("RGB")))


@pytest.mark.parametrize("colour", ["white", "lightyellow"])
@pytest.mark.parametrize("radius", [10, 28])
def test_a_white_cut_out_is_shown_on_black(read, colour, radius):
    clear, twin = (cut_out(colour, radius, behind) for behind in ((255, 255, 255, 0), "black"))
    for image in clear, twin:
        image.putpixel((30, 30), (9, 9, 9))
    assert np.array_equal(read(clear), read(twin))


def test_the_clear_corners_of_a_blackboard_are_not_ink(read):
    board = cut_out("white", 10, "darkgreen")
    rounded = board.copy()
    rounded.paste((0, 0, 0, 0), (0, 0, 5, 5))
    assert np.array_equal(read(rounded, is_digit=True), read(board))


def srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def profile_with_red_and_blue_exchanged():
    """A colour space of its own, since Pillow can make no other RGB profile."""
    return (
        srgb_profile().replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    )


def test_a_colour_profile_is_applied(read):
    pixels = np.random.RandomState(0).randint(256, size=(9, 9, 3), dtype=np.uint8)
    assert np.array_equal(read(Image.fromarray(pixels), icc_profile=srgb_profile()), pixels)
    stored, profile = Image.fromarray(pixels[..., ::-1]), profile_with_red_and_blue_exchanged()
    assert np.abs(read(stored, icc_profile=profile) - pixels).max() <= 1
    grey = Image.fromarray(pixels[..., 0])
    assert np.array_equal(read(grey, icc_profile=profile), read(grey))  # left by a converter


def test_a_lab_tiff_with_its_profile(read):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()
    lab = Image.new("RGB", (4, 4), (200, 90, 40)).convert("LAB")
    assert np.abs(read(lab, "a.tif", icc_profile=profile) - (200, 90, 40)).max() <= 3


@pytest.mark.parametrize(("gamma", "level"), [(100_000, 127), (45_455, 55)])
def test_a_pngs_gamma_is_applied(read, gamma, level):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", gamma.to_bytes(4, "big"))
    assert (read(Image.new("L", (2, 2), 55), pnginfo=chunks) == level).all()


def test_a_damaged_profile_is_named(read):
    with pytest.raises(UsageError, match="damaged colour profile"):
        read(Image.new("RGB", (9, 9)), icc_profile=srgb_profile()[:50])
