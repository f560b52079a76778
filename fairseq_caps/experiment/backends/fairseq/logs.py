"""Reading the log of fairseq-train: losses, speeds and sizes."""

import json
import math
import re
import statistics
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.store.records import Summary
from fairseq_caps.experiment.store.training import Training

_STATS = re.compile(r"(?:\| (train_inner|valid) \| |\]\[(train_inner|valid)\]\[INFO\] - )(\{.*\})")
_ENTROPY = "caps_entropy_"
_PARAMETERS = re.compile(r"num\. (?:shared )?model params: ([\d,]+)")
_TOO_LONG = re.compile(r"([\d,]+) samples have invalid sizes and will be skipped")
_CHECKPOINT = re.compile(r"(Saved|Loaded) checkpoint .* @ (\d+) updates")
_ENDED_BY_MEMORY = re.compile(r"rank \d+ ran out of memory in update \d+")
_DIVERGED = re.compile(r"FloatingPointError: .*(gradients are Nan/Inf|Minimum loss scale reached)")
EXTENDED = "fairseq-caps: the training is made longer"
_UPDATES_PER_EPOCH = re.compile(r"grouped total_num_itrs = (\d+)")
_SAVING = re.compile(r"writing took ([\d.e-]+) seconds")


class TrainingLog:
    """Follows a growing log. Where a resumed training repeats updates, its figures win."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._bytes_read = 0
        self.parameters: int | None = None
        self.finished = False
        self.last_validation_is_nan = False
        # fairseq silently drops these, and only its log tells.
        self.out_of_memory = 0  # steps
        self.too_long = 0  # sentences
        self._is_past_loading = False
        self._lost_at_checkpoint: dict[int, int] = {}
        self.forget_attempt()
        self.epochs = 0.0
        self.train: dict[int, float] = {}  # loss by update, in bits per token
        self.valid: dict[int, float] = {}
        self.entropy: dict[str, dict[int, float]] = {}  # of the couplings, by position and update
        self._speeds: dict[int, float] = {}
        self.catch_up()

    def forget_attempt(self) -> None:
        self.updates = 0
        self.lost_in_attempt = 0  # steps
        self.ended_by_memory: str | None = None
        self.ended_by_nan = False

    def catch_up(self) -> None:
        if not self.path.exists():
            return
        with open(self.path, "rb") as file:
            file.seek(self._bytes_read)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._bytes_read += len(line)
                self._read_line(line.decode(errors="replace"))

    def tokens_per_second(self) -> float | None:
        """Give the median, which start-up, compilation and validation do not move."""
        return statistics.median(self._speeds.values()) if self._speeds else None

    def _go_back_to(self, update: int) -> None:
        """Forget the updates after this one, which a resumed training makes again."""
        self.out_of_memory = self._lost_at_checkpoint.get(update, self.out_of_memory)
        for curve in (self.train, self.valid, self._speeds, *self.entropy.values()):
            for later in [logged for logged in curve if logged > update]:
                del curve[later]

    def _read_line(self, line: str) -> None:
        if "done training in" in line:
            self.finished = True
        elif line.startswith(EXTENDED):
            self.finished = False
        elif "validation on" in line:
            self._is_past_loading = True
        elif "attempting to recover from OOM" in line:
            self.out_of_memory += 1
            self.lost_in_attempt += 1
        elif _DIVERGED.search(line):
            self.ended_by_nan = True
        elif match := _ENDED_BY_MEMORY.search(line):
            self.ended_by_memory = match[0]
        elif match := _CHECKPOINT.search(line):
            if match[1] == "Saved":
                self._lost_at_checkpoint[int(match[2])] = self.out_of_memory
            else:
                self._go_back_to(int(match[2]))
        elif (match := _TOO_LONG.search(line)) and not self._is_past_loading:
            self.too_long = int(match[1].replace(",", ""))
        elif match := _PARAMETERS.search(line):  # a new start
            self.parameters, self.finished = int(match[1].replace(",", "")), False
            self._is_past_loading = False
        elif entry := statistics_in(line):
            validation, stats = entry
            update = int(number(stats, "num_updates") or 0)
            # Without label smoothing there is no nll_loss, and the loss is just that.
            loss = number(stats, "nll_loss" if "nll_loss" in stats else "loss")
            if loss is not None:
                (self.valid if validation else self.train)[update] = loss
            if validation:
                self.last_validation_is_nan = "loss" in stats and number(stats, "loss") is None
            else:
                self.updates, self.epochs = update, number(stats, "update") or 0.0
                if speed := number(stats, "wps"):
                    self._speeds[update] = speed
                for key in stats:
                    if key.startswith(_ENTROPY) and (share := number(stats, key)) is not None:
                        self.entropy.setdefault(key.removeprefix(_ENTROPY), {})[update] = share


def statistics_in(line: str) -> tuple[bool, dict[str, Any]] | None:
    """Read a line's figures, with whether they are those of a validation."""
    if not (match := _STATS.search(line)):
        return None
    try:
        stats = json.loads(match[3])
    except ValueError:  # cut short by a kill
        return None
    figures = {key.removeprefix("valid_"): value for key, value in stats.items()}
    return (match[1] or match[2]) == "valid", figures


def summarise(training: Training, updates: int | None, averaged: list[int]) -> Summary:
    """Sum up a training from its logs. `averaged` has the updates of each checkpoint in its model.

    For a training that diverged, that list is empty, and the logs tell how many updates it made.
    """
    log = TrainingLog(training.log)
    ranks = [log, *map(TrainingLog, training.logs_of_other_ranks)]
    return Summary(
        updates=max([0, *log.train, *log.valid]) if updates is None else updates,
        averaged_updates=averaged,
        checkpoints_kept=True,
        out_of_memory_steps=sum(rank.out_of_memory for rank in ranks),
        sentences_too_long=log.too_long,
        parameters=log.parameters,
        tokens_per_second=log.tokens_per_second(),
        diverged=not averaged,
        valid_loss=log.valid.get(averaged[-1]) if averaged else None,
        train_curve=sorted(log.train.items()),
        valid_curve=sorted(log.valid.items()),
        entropy_curves={at: sorted(curve.items()) for at, curve in log.entropy.items() if curve},
    )


class Throughput(NamedTuple):
    """The speeds in the log of a short training that logged every update."""

    update_seconds: list[float]
    updates_per_epoch: int
    valid_tokens_per_second: float | None  # fairseq gives none for a single batch
    saving_seconds: float
    least_free_gpu_bytes: int | None

    @classmethod
    def read(cls, log: Path) -> "Throughput":
        text = log.read_text(errors="replace")
        entries = list(filter(None, map(statistics_in, text.split("\n"))))
        updates = [stats for is_validation, stats in entries if not is_validation]
        pairs = ((number(stats, "wpb"), number(stats, "wps")) for stats in updates)
        seconds = [tokens / speed for tokens, speed in pairs if tokens and speed]
        if not seconds or not (epoch := _UPDATES_PER_EPOCH.search(text)):
            raise UsageError("the trial training logged no speed, so there is no estimate")
        valid = [number(stats, "wps") for is_validation, stats in entries if is_validation]
        free = [gb for stats in updates if (gb := number(stats, "gb_free")) is not None]
        saving = max(map(float, _SAVING.findall(text)), default=0.0)
        least_free = round(min(free) * (1 << 30)) if free else None
        return cls(seconds, int(epoch[1]), valid[-1] if valid else None, saving, least_free)

    @property
    def seconds_per_update(self) -> float:
        """The median without the first updates, which compile and allocate."""
        return statistics.median(self.update_seconds[len(self.update_seconds) // 3 :])

    def seconds_to_validate(self, tokens: int) -> float:
        speed = self.valid_tokens_per_second
        return tokens / speed if speed else self.seconds_per_update


def number(stats: dict[str, Any], key: str) -> float | None:
    try:
        value = float(stats[key])
    except (KeyError, TypeError, ValueError):
        return None
    return value if math.isfinite(value) else None
