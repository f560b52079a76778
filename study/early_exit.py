#!/usr/bin/env python3
"""A trained CapsNet's validation error and speed with fewer rounds: all that early exit could save.

study/early_exit.py RUN_DIR DATA_DIR
"""

import sys
import time
from pathlib import Path

import torch

from fairseq_caps.vision import CapsNet, batches, checkpoints, networks
from fairseq_caps.vision.datasets import Source

ROUNDS = (3, 2, 1)
TURNS = 20


def speeds(network: CapsNet, images: torch.Tensor) -> list[float]:
    """Time each number of rounds in turn, and give its best speed relative to three rounds."""
    best = dict.fromkeys(ROUNDS, float("inf"))
    for rounds in ROUNDS * TURNS:
        network.iterations, start = rounds, time.perf_counter()
        networks.scores(network, images, 1)
        best[rounds] = min(best[rounds], time.perf_counter() - start)
    return [best[ROUNDS[0]] / seconds for seconds in best.values()]


def main(run: Path, data: Path) -> None:
    model = checkpoints.load(run)
    network, task = model.network, model.settings.resolved_task
    images = Source(data).load(task.dataset, "train")
    _, validation = batches.split(images, model.settings.validation_size)
    pieces = list(batches.fixed_batches(task, validation))
    labels, errors = torch.cat([piece.labels for piece in pieces]), []
    for rounds in ROUNDS:
        network.iterations = rounds
        scores = [networks.scores(network, piece.images, task.objects) for piece in pieces]
        errors.append(100 * networks.count_errors(torch.cat(scores), labels) / len(validation))
    sample = pieces[0].images
    full = CapsNet(image_size=task.size, channels=task.channels).eval()
    print(f"rounds, error in percent, speed, speed at the paper's size; batches of {len(sample)}")
    for row in zip(ROUNDS, errors, speeds(network, sample), speeds(full, sample), strict=True):
        print("{}  {:.2f}  {:.2f}  {:.2f}".format(*row))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(f"usage: {sys.argv[0]} RUN_DIR DATA_DIR")
    main(*map(Path, sys.argv[1:]))
