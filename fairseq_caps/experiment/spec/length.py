"""When a training can be made longer, and still end as an unbroken one of that length does."""

import math

from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.flags import LENGTH, Flags

_TOTAL = "--total-num-update"
_OPEN_ENDED = ("fixed", "inverse_sqrt", "step", "manual", "triangular")


def of(given: Flags) -> Flags:
    return {flag: given[flag] for flag in LENGTH if flags.count(given, flag)}


def is_longer(old: Flags, new: Flags) -> bool:
    was, now = ([flags.count(one, flag) or math.inf for flag in LENGTH] for one in (old, new))
    return was != now and all(a <= b for a, b in zip(was, now, strict=True))


def obstacle(old: Flags, new: Flags | None = None) -> str | None:
    """Why a training with the `old` flags cannot go on under the `new`, or under any."""
    scheduler = flags.value(old, "--lr-scheduler", "fixed")
    if "--patience" in old and flags.value(old, "--patience", "") not in ("0", "-1"):
        return "fairseq counts --patience anew when it resumes"
    if scheduler == "reduce_lr_on_plateau":
        return f"--lr-scheduler {scheduler} would miss the validation at which training ended"
    if scheduler == "polynomial_decay":
        total = float(flags.value(old, _TOTAL, "0"))
        is_open = total > flags.count(old, "--max-update") > 0
        if new:
            is_open &= total == float(flags.value(new, _TOTAL, "0"))
            is_open &= total >= flags.count(new, "--max-update") > 0
    elif scheduler == "cosine":
        is_open = float(flags.value(old, "--lr-period-updates", "0")) > 0
    elif scheduler == "tri_stage":
        is_open = "--phase-ratio" not in old
    elif scheduler in _OPEN_ENDED:
        is_open = True
    else:
        return f"it is not known whether --lr-scheduler {scheduler} depends on the total"
    if not is_open:
        return (
            f"--lr-scheduler {scheduler} depends on the total, so a longer training would have "
            "had other rates from the start"
        )
    return None
