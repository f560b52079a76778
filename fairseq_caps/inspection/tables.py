"""Inspections as a table, for the terminal and for a run's report."""

import statistics
from collections.abc import Sequence

from fairseq_caps.display.tables import Table
from fairseq_caps.inspection.stored import Inspection, PositionMeasures

_HEADER = [
    *("Block", "Seeds", "Entropy", "Empty"),
    *("CKA heads", "CKA capsules", "CKA if uniform", "Loss if uniform"),
]
_NOTES = [
    "Entropy is that of the last iteration's couplings, from 0 (each head picks one capsule) to 1 "
    "(uniform). Empty is the share of capsules that get nothing from a token.",
    "CKA is the mean similarity of two heads before routing, of two capsules after it, and of two "
    "capsules under uniform couplings. Only a capsule block has the last two.",
    "The loss is the change on the validation set, in bits a token, when the trained model is "
    "given uniform couplings. It shows what the model relies on, not what routing gains.",
]


def table(systems: dict[str, list[Inspection]]) -> Table:
    """Tabulate each system's inspections, one for each seed. A lone checkpoint is named ""."""
    rows = []
    for system, seeds in systems.items():
        for position in seeds[0]["positions"]:
            blocks = [inspection["positions"][position] for inspection in seeds]
            entropy, empty = (
                statistics.fmean(block["by_iteration"][key][-1] for block in blocks)
                for key in ("entropy", "empty_capsules")
            )
            cka = [_mean_cka(blocks, key) for key in ("heads", "capsules", "capsules_uniform")]
            cells = [f"{entropy:.3f}", f"{empty:.1%}", *cka, _loss(blocks)]
            rows.append([f"{system} {position}".strip(), str(len(seeds)), *cells])
        if len(seeds[0]["positions"]) > 1:
            rows.append([f"{system} all".strip(), str(len(seeds)), *[""] * 5, _loss(seeds)])
    notes = list(_NOTES)
    if any(len(seeds) > 1 for seeds in systems.values()):
        notes.append("Figures are means over seeds; ± is their standard deviation.")
    if any(len(seeds) == 1 for seeds in systems.values()):
        notes.append("In brackets is the 95% interval over sentences.")
    return Table("Inside the routing, on the validation set", _HEADER, rows, notes)


def _mean_cka(blocks: list[PositionMeasures], key: str) -> str:
    means = [mean for block in blocks if (mean := block["cka"][key]["mean"]) is not None]
    return f"{statistics.fmean(means):.2f}" if means else ""


def _loss(seeds: Sequence[PositionMeasures | Inspection]) -> str:
    losses = [loss for seed in seeds if (loss := seed["uniform_loss"])]
    if not (changes := [loss["change"] for loss in losses]):
        return ""
    if len(changes) > 1:
        return f"{statistics.fmean(changes):+.4f} ± {statistics.stdev(changes):.4f}"
    interval = losses[0]["ci"]
    return f"{changes[0]:+.4f}" + (" [{:+.4f}, {:+.4f}]".format(*interval) if interval else "")
