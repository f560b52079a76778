"""The paper's figures 3 to 5, and a confusion matrix, from test images."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from matplotlib import font_manager
from matplotlib.figure import Figure
from torch import Tensor

from fairseq_caps import files
from fairseq_caps.errors import UsageError
from fairseq_caps.vision import batches, checkpoints, confusion, evaluation, networks
from fairseq_caps.vision.batches import Batch, Images
from fairseq_caps.vision.capsnet import CapsNet
from fairseq_caps.vision.datasets import Source
from fairseq_caps.vision.presets import Task

SAMPLE = 500  # test images to choose from
CORRECT_COLUMNS, WRONG_COLUMNS = 10, 2
CHANGES = tuple(step / 20 for step in range(-5, 6))
CELL = 0.56  # inches
TITLE_WIDTH = 8  # letters that fit over a cell


def draw(paths: Sequence[Path], folder: Path, source: Source, device: str, seed: int) -> list[Path]:
    """Write the figures that these models can give."""
    files.refuse_file(folder, "--out")
    torch_device = networks.pick_device(device)
    figures: dict[Path, Figure] = {}
    for path in paths:
        model = checkpoints.load(path)
        model.network.to(torch_device)
        set_name, task, images = evaluation.load_set("test", model.settings, source)
        task = replace(task, classes=_legible(task.classes))
        drawn = {}
        if task.objects == 1:
            drawn["confusion"] = confusion.draw(
                *evaluation.measure([model], (set_name, task, images))
            )
        if isinstance(model.network, CapsNet) and model.network.decoder is not None:
            drawn |= _from_the_decoder(model.network, task, images, seed)
        if not drawn:
            raise UsageError(f"{model.path} has no decoder, so there is nothing to draw")
        for name, figure in drawn.items():
            if (target := folder / f"{model.settings.model}-{name}.png") in figures:
                raise UsageError(f"two of these runs would draw {target}; use one --out each")
            figures[target] = figure
    folder.mkdir(parents=True, exist_ok=True)
    for target, figure in figures.items():
        with files.atomic(target) as partial:
            figure.savefig(partial, format="png", dpi=100, bbox_inches="tight")
    return list(figures)


def _legible(names: Sequence[str]) -> tuple[str, ...]:
    """Number the classes whose letters the font lacks, in the order of `eval --by-class`."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return tuple(
        name if all(font.get_char_index(ord(letter)) for letter in name) else f"class {number}"
        for number, name in enumerate(names, 1)
    )


@torch.no_grad()
def _from_the_decoder(network: CapsNet, task: Task, images: Images, seed: int) -> dict[str, Figure]:
    sample = images.take(np.random.RandomState(seed).permutation(len(images))[:SAMPLE])
    pieces, device = list(batches.fixed_batches(task, sample)), network.weight.device
    capsules = torch.cat([network(piece.images.to(device)).capsules for piece in pieces]).cpu()
    batch = Batch(*map(torch.cat, zip(*pieces, strict=True)))
    makers = _FIGURES[task.objects]
    return {name: make(network.cpu(), task, batch, capsules) for name, make in makers.items()}


def reconstructions(network: CapsNet, task: Task, batch: Batch, capsules: Tensor) -> Figure:
    labels, predicted = batch.labels[:, 0], capsules.norm(dim=-1).argmax(1)
    is_correct = labels == predicted
    correct = [(is_correct & (labels == label)).nonzero()[:1, 0] for label in labels.unique()]
    shown = torch.cat([*correct[:CORRECT_COLUMNS], (~is_correct).nonzero()[:WRONG_COLUMNS, 0]])
    drawn = network.decode(capsules[shown], predicted[shown])
    titles = _titles(task, labels[shown, None], predicted[shown, None])
    return _grid({"input": batch.images[shown], "reconstruction": drawn}, titles)


def perturbations(network: CapsNet, task: Task, batch: Batch, capsules: Tensor) -> Figure:
    predicted = capsules.norm(dim=-1).argmax(1)
    index = int((predicted == batch.labels[:, 0]).int().argmax())  # the first correct prediction
    drawn = perturb(network, capsules[index], int(predicted[index]))
    rows = {f"dimension {number}": row for number, row in enumerate(drawn, 1)}
    return _grid(rows, [f"{change:+.2f}" if change else "0" for change in CHANGES])


def perturb(network: CapsNet, capsules: Tensor, label: int) -> Tensor:
    """Draw one capsule with each dimension moved in turn, as images `(dimension, change, ...)`."""
    size = capsules.shape[-1]
    moves = torch.eye(size)[:, None] * torch.tensor(CHANGES)[:, None]  # (size, changes, size)
    moved = capsules + moves.flatten(0, 1)[:, None]  # the decoder masks the other classes
    return network.decode(moved, torch.full((len(moved),), label)).unflatten(0, (size, -1))


def overlaps(network: CapsNet, task: Task, batch: Batch, capsules: Tensor) -> Figure:
    labels = batch.labels.sort().values
    predicted = capsules.norm(dim=-1).topk(2).indices.sort().values
    is_correct = (labels == predicted).all(1)
    correct, wrong = is_correct.nonzero()[:, 0], (~is_correct).nonzero()[:, 0]
    shown = torch.cat([correct[:CORRECT_COLUMNS], wrong[:WRONG_COLUMNS]])
    first, second = network.decode(capsules[shown], predicted[shown]).unbind(1)
    # Orange and blue, which add up to white and which colour-blind readers can tell apart.
    first = first * torch.tensor([1.0, 0.5, 0.0])[:, None, None]
    second = second * torch.tensor([0.0, 0.5, 1.0])[:, None, None]
    rows = {"input": batch.images[shown], "reconstruction": first + second}
    rows |= {"first digit": first, "second digit": second}
    return _grid(rows, _titles(task, labels[shown], predicted[shown]))


def _titles(task: Task, labels: Tensor, predicted: Tensor) -> list[str]:
    def names(row: Tensor) -> str:
        return textwrap.fill(", ".join(task.classes[index] for index in row), TITLE_WIDTH)

    return [
        names(truth) if truth.equal(guess) else f"{names(truth)}\nread as\n{names(guess)}"
        for truth, guess in zip(labels, predicted, strict=True)
    ]


def _grid(rows: dict[str, Tensor], titles: Sequence[str]) -> Figure:
    """Lay out named rows, each `(columns, channels, size, size)`. A stereo pair shows its left."""
    coloured = [
        row if row.shape[1] == 3 else row[:, :1].expand(-1, 3, -1, -1) for row in rows.values()
    ]
    cells = torch.nn.functional.pad(torch.stack(coloured).clamp(0, 1), (0, 1, 0, 1), value=1.0)
    picture = cells.permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)
    figure = Figure(figsize=(CELL * len(titles), CELL * len(rows)))
    axes = figure.add_axes((0, 0, 1, 1), frame_on=False)
    extent = (-0.5, len(titles) - 0.5, len(rows) - 0.5, -0.5)
    axes.imshow(picture.numpy(), extent=extent, interpolation="nearest")
    axes.set_xticks(range(len(titles)), titles, parse_math=False)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.tick_params(length=0, labelsize=9, labeltop=True, labelbottom=False)
    return figure


_FIGURES = {  # by the number of objects in an image
    1: {"reconstructions": reconstructions, "perturbations": perturbations},
    2: {"overlaps": overlaps},
}
