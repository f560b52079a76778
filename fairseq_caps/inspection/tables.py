"""Inspections as a table, for the terminal and for a run's report."""

import statistics
from collections.abc import Sequence

from fairseq_caps.display.tables import Table
from fairseq_caps.inspection.stored import AtPosition, Inspection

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
    """Each system's inspections, one for each seed. A lone checkpoint has an empty name."""
    rows = []
    for system, seeds in systems.items():
        for position in seeds[0]["positions"]:
            blocks = [one["positions"][position] for one in seeds]
            last = {
                key: statistics.fmean(block["by_iteration"][key][-1] for block in blocks)
                for key in ("entropy", "empty_capsules")
            }
            cka = [
                _mean([block["cka"][key]["mean"] for block in blocks])
                for key in ("heads", "capsules", "capsules_uniform")
            ]
            cells = [f"{last['entropy']:.3f}", f"{last['empty_capsules']:.1%}", *cka]
            rows.append([f"{system} {position}".strip(), str(len(seeds)), *cells, _loss(blocks)])
        if len(seeds[0]["positions"]) > 1:
            rows.append([f"{system} all".strip(), str(len(seeds)), *[""] * 5, _loss(seeds)])
    counts = {len(seeds) for seeds in systems.values()}
    notes = [*_NOTES]
    notes += ["Figures are means over seeds; ± is their standard deviation."] * (max(counts) > 1)
    notes += ["In brackets is the 95% interval over sentences."] * (1 in counts)
    return Table("Inside the routing, on the validation set", _HEADER, rows, notes)


def _mean(values: list[float | None]) -> str:
    known = [value for value in values if value is not None]
    return f"{statistics.fmean(known):.2f}" if known else ""


def _loss(holders: Sequence[AtPosition | Inspection]) -> str:
    losses = [loss for one in holders if (loss := one["uniform_loss"])]
    if not (changes := [loss["change"] for loss in losses]):
        return ""
    if len(changes) > 1:
        return f"{statistics.fmean(changes):+.4f} ± {statistics.stdev(changes):.4f}"
    interval = losses[0]["ci"]
    return f"{changes[0]:+.4f}" + (" [{:+.4f}, {:+.4f}]".format(*interval) if interval else "")
