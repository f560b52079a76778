import numpy as np
import pytest
import torch

from fairseq_caps.errors import UsageError
from fairseq_caps.vision import batches
from fairseq_caps.vision.batches import Images
from fairseq_caps.vision.presets import TASKS, TRANSFER_SETS


def dots(count, side=28):
    """One pixel each, at row 16 and column 18, as bright as the image's number plus one."""
    pixels = np.zeros((count, 1, side, side), np.uint8)
    pixels[:, 0, 16, 18] = np.arange(count) + 1
    return Images(pixels, np.arange(count) % 10)


def numbers(images):
    return (images.flatten(-3).amax(-1) * 255).round().long() - 1


def joined(pieces):
    return batches.Batch(*map(torch.cat, zip(*pieces, strict=True)))


def test_validation_images_are_not_trained_on():
    parts = [part.pixels.max((1, 2, 3)).tolist() for part in batches.split(dots(50), 7)]
    assert (len(parts[1]), sorted(parts[0] + parts[1])) == (7, list(range(1, 51)))


def test_each_epoch_shows_each_image_once_in_a_new_order():
    seen = joined(batches.training_batch(TASKS["mnist"], dots(30), 4, 1, n) for n in range(15))
    first, second = numbers(seen.images).view(2, 30).tolist()
    assert sorted(first) == sorted(second) == list(range(30))
    assert first != second
    assert seen.labels[:, 0].equal(numbers(seen.images) % 10)


@pytest.mark.parametrize(
    ("task", "side", "middle", "shift"),
    [
        ("mnist", 28, 0, 2),
        ("multimnist", 28, 4, 4),
        ("mnist-placed", 28, 6, 6),
        ("cifar10", 32, -4, 4),
        ("smallnorb", 48, -8, 8),
    ],
)
def test_shifts_cover_exactly_the_published_range(task, side, middle, shift):
    images = dots(200, side)
    batch = batches.training_batch(TASKS[task], images, 200, 1, 0)
    rows, columns = batch.parts.nonzero()[:, -2:].T
    for found, start in (rows, 16), (columns, 18):
        assert (found.unique() - start - middle).tolist() == list(range(-shift, shift + 1))
    if not TASKS[task].scattered:
        still = joined(batches.fixed_batches(TASKS[task], images)).images.nonzero()[:, -2:]
        assert still.unique(dim=0).tolist() == [[16 + middle, 18 + middle]]


def test_multimnist_sums_and_clips_two_digits_of_different_classes(write):
    batch = batches.training_batch(TASKS["multimnist"], dots(200), 200, 1, 0)
    assert batch.labels.equal(numbers(batch.parts) % 10)
    assert (batch.labels[:, 0] != batch.labels[:, 1]).all()
    pixels, labels = write.shapes(20)
    batch = batches.training_batch(TASKS["multimnist"], Images(pixels[:, None], labels), 20, 1, 0)
    assert batch.parts.sum(1).max() == 2
    assert batch.images.equal(batch.parts.amax(1))  # these shapes have no greys
    with pytest.raises(UsageError, match="two classes"):
        next(batches.fixed_batches(TASKS["multimnist"], dots(1)))


def test_more_repeats_extend_a_test_set():
    once, twice = (joined(batches.fixed_batches(TASKS["multimnist"], dots(130), n)) for n in (1, 2))
    assert numbers(twice.parts[:, 0]).tolist() == list(range(130)) * 2
    assert twice.images[:130].equal(once.images)
    assert not twice.images[130:].equal(once.images)


def test_affine_transforms_stay_in_their_ranges_and_keep_the_ink_in_view():
    pixels = np.zeros((300, 1, 28, 28), np.uint8)
    pixels[:, 0, 4:24, 12:16] = 255
    bars = Images(pixels, np.zeros(300, int))
    images = joined(batches.fixed_batches(TRANSFER_SETS["mnist-affine"], bars)).images[:, 0]
    mass = images.sum((1, 2))
    assert 0.8**2 - 0.03 < mass.min() / 80 < 0.75
    assert 1.3 < mass.max() / 80 < 1.2**2 + 0.03
    y, x = torch.meshgrid(torch.arange(40.0), torch.arange(40.0), indexing="ij")

    def mean(values):
        return ((images * values).sum((1, 2)) / mass)[:, None, None]

    assert mean(x).min() < 8 < 31 < mean(x).max()
    lean = mean((x - mean(x)) * (y - mean(y))) / mean((y - mean(y)) ** 2)
    most = (np.tan(np.radians(20)) + 0.2) * 1.2 / 0.8
    assert -most < lean.min() < -0.4 < 0.4 < lean.max() < most
