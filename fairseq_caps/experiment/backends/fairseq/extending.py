"""When a fairseq training can be extended, and still end as an unbroken one of that length does."""

import math

from fairseq_caps import files
from fairseq_caps.experiment.backends.fairseq import checkpoints, logs
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.spec.flags import LENGTH, Flags
from fairseq_caps.experiment.store.training import BEST, Training, list_checkpoints

_TOTAL = "--total-num-update"
_OPEN_ENDED = ("fixed", "inverse_sqrt", "step", "manual", "triangular")


def why_schedule_is_fixed(old: Flags, new: Flags | None = None) -> str | None:
    """Say why a training with the `old` flags cannot resume under the `new`, or under any."""
    scheduler = flags.value(old, "--lr-scheduler", "fixed")
    if flags.value(old, "--patience", "0") not in ("0", "-1"):
        return "fairseq counts --patience anew when it resumes"
    if scheduler == "reduce_lr_on_plateau":
        return f"--lr-scheduler {scheduler} would miss the validation at which training ended"
    if scheduler == "polynomial_decay":
        total = float(flags.value(old, _TOTAL, "0"))
        is_open_ended = total > flags.count(old, "--max-update") > 0
        if new:
            is_open_ended &= total == float(flags.value(new, _TOTAL, "0"))
            is_open_ended &= total >= flags.count(new, "--max-update") > 0
    elif scheduler == "cosine":
        is_open_ended = float(flags.value(old, "--lr-period-updates", "0")) > 0
    elif scheduler == "tri_stage":
        is_open_ended = "--phase-ratio" not in old
    elif scheduler in _OPEN_ENDED:
        is_open_ended = True
    else:
        return f"it is not known whether --lr-scheduler {scheduler} depends on the total"
    if not is_open_ended:
        return (
            f"--lr-scheduler {scheduler} depends on the total, so a longer training would have "
            "had other rates from the start"
        )
    return None


def is_extendable(training: Training) -> bool:
    return not training.is_start and not why_schedule_is_fixed(training.flags)


def why_not_extendable(training: Training, longer: ResolvedConfig) -> str | None:
    old, new = training.flags, longer.flags_of(training.system)
    if reason := why_schedule_is_fixed(old, new):
        return reason
    if not training.trained or training.diverged:
        return None
    summary = training.summary()
    made_all_updates = summary.updates == flags.count(old, "--max-update")
    ended_by = "--max-update" if made_all_updates else "--max-epoch"
    if flags.count(old, ended_by) == flags.count(new, ended_by) != 0:
        return f"{training} was ended by {ended_by}, which is no larger"
    needed = [training.model] if longer.recipe.train.weights == "best" else []
    if not (summary.checkpoints_kept and list_checkpoints(training.checkpoints)):
        if not (summary.resume_name and training.resume_file.exists()):
            return (
                f"{training} kept no checkpoint to resume from, as after --drop-checkpoints or "
                "with an earlier release"
            )
        needed.append(training.resume_file)
    lost = (path for path in needed if not (path.exists() and checkpoints.is_intact(path)))
    return next((f"{path} is missing or damaged" for path in lost), None)


def can_stop_sooner(training: Training, shorter: ResolvedConfig) -> bool:
    new = shorter.flags_of(training.system)
    if why_schedule_is_fixed(new, training.flags):
        return False
    updates, epochs = (flags.count(new, flag) or math.inf for flag in LENGTH)
    for path in filter(checkpoints.is_intact, list_checkpoints(training.checkpoints)):
        state = checkpoints.load(path, "meta")
        if checkpoints.updates_in(state) >= updates or checkpoints.epoch_in(state) > epochs:
            return False
    return True


def prepare_extension(training: Training) -> None:
    with open(training.log, "a") as log:
        log.write(f"\n{logs.EXTENDED}\n")
    name = training.summary().resume_name if training.trained else None
    if name and training.resume_file.exists():
        # These are copies, since fairseq writes into them, and the files may have other links.
        files.copy(training.resume_file, training.checkpoints / name)
        if training.config.recipe.train.weights == "best":
            files.copy(training.model, training.checkpoints / BEST)
