"""What the log of a short training tells about the time and the memory of a long one."""

import re
import statistics
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.store.logs import number, statistics_in

_UPDATES_AN_EPOCH = re.compile(r"grouped total_num_itrs = (\d+)")
_SAVING = re.compile(r"writing took ([\d.e-]+) seconds")


@dataclass(frozen=True)
class Pace:
    steps: list[float]  # the seconds of each update, where each was logged
    updates_an_epoch: int
    valid_tokens_a_second: float | None  # fairseq gives none for a single batch
    saving: float  # seconds
    least_free_gb: float | None  # on a GPU

    @classmethod
    def read(cls, log: Path) -> "Pace":
        text = log.read_text(errors="replace")
        found = [one for line in text.split("\n") if (one := statistics_in(line))]
        updates = [stats for is_validation, stats in found if not is_validation]
        pairs = ((number(stats, "wpb"), number(stats, "wps")) for stats in updates)
        steps = [tokens / speed for tokens, speed in pairs if tokens and speed]
        if not steps or not (epoch := _UPDATES_AN_EPOCH.search(text)):
            raise UsageError("the trial training logged no speed, so there is no estimate")
        speeds = [number(stats, "wps") for is_validation, stats in found if is_validation]
        free = [gb for stats in updates if (gb := number(stats, "gb_free")) is not None]
        saving = max(map(float, _SAVING.findall(text)), default=0.0)
        return cls(steps, int(epoch[1]), (speeds or [None])[-1], saving, min(free, default=None))

    @property
    def update(self) -> float:
        """Seconds. The first updates are left out, since they compile and allocate."""
        return statistics.median(self.steps[len(self.steps) // 3 :])

    def validating(self, tokens: int) -> float:
        return tokens / self.valid_tokens_a_second if self.valid_tokens_a_second else self.update
