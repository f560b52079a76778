"""A run under torchrun, which starts one copy of it for each GPU of each machine.

Rank 0 is the run. The others only join its trainings: it hands each command to them through
torchrun's key-value store, and each starts its own rank of that command.
"""

import contextlib
import json
import os
import socket
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.launch import hardware, process
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.process import Command
from fairseq_caps.experiment.store.training import log_of_rank

# In a command for all ranks, these words stand for the numbers of each.
RANK, LOCAL_RANK = "{rank}", "{local rank}"

_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
# Rank 0 prepares data and decodes alone. If it dies, torchrun ends the others.
_WAIT_FOR_LEADER = timedelta(days=20)
_WAIT_FOR_EXIT = timedelta(minutes=1)  # for another process to get from its last work to its exit


class _LeaderFinished(Exception):
    """Rank 0 has ended well. A training ends with a barrier, so no rank has work left."""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@dataclass
class World:
    rank: int
    local_rank: int
    size: int
    master: str
    _store: Any = None
    _messages: int = 0

    @classmethod
    def from_environment(cls) -> "World | None":
        if not all(name in os.environ for name in _VARIABLES) or os.environ["WORLD_SIZE"] == "1":
            return None
        rank, local_rank, size = (int(os.environ[name]) for name in _VARIABLES[:3])
        return cls(rank, local_rank, size, os.environ["MASTER_ADDR"])

    def slot(self, gpus: int | None, jobs: int | None) -> Slot:
        """Give one slot of all ranks together, and refuse --gpus and --jobs that disagree."""
        if (jobs or 1) > 1:
            raise UsageError("--jobs: under torchrun, all ranks work on one training at a time")
        if gpus not in (None, 0, self.size):
            raise UsageError(f"--gpus {gpus}: torchrun started {self.size} ranks, one for each GPU")
        visible = [] if gpus == 0 else hardware.visible_gpus()
        if (gpus or visible) and len(visible) <= self.local_rank:
            raise UsageError(
                f"torchrun started more ranks on this machine than its {len(visible)} visible GPUs"
            )
        return Slot(tuple(visible[:1]), hardware.cores(), self.size)

    def connect(self) -> None:
        from torch import distributed

        store, _, _ = next(distributed.rendezvous("env://"))
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._store = distributed.PrefixStore(f"fairseq-caps/{attempt}", store)

    def own_part(self, command: Command) -> Command:
        """Fill in this rank's numbers. It sees all of its machine's GPUs, and takes one."""
        numbers = {RANK: str(self.rank), LOCAL_RANK: str(self.local_rank)}
        environment = dict(command.environment)
        if environment["CUDA_VISIBLE_DEVICES"]:  # on the CPU, they stay hidden
            del environment["CUDA_VISIBLE_DEVICES"]
        return Command([numbers.get(word, word) for word in command.argv], environment)

    def announce(self, command: Command, log: Path, stage: str) -> None:
        self._send([command.argv, command.environment, str(log), stage])

    def announce_success(self) -> None:
        self._store.set(self._success_key(), "")

    def dismiss(self) -> None:
        self._send(None)
        # The store may live in this process, so stay until all have heard.
        with contextlib.suppress(RuntimeError):
            self._store.wait([f"left/{rank}" for rank in range(1, self.size)], _WAIT_FOR_EXIT)

    def follow(self) -> None:
        """Join each training that rank 0 announces, until it dismisses the ranks."""
        while True:
            key = self._next_key()
            self._store.wait([key], _WAIT_FOR_LEADER)
            message = json.loads(self._store.get(key))
            if message is None:
                self._store.set(f"left/{self.rank}", "")
                return
            argv, environment, log, stage = message
            own_log = log_of_rank(Path(log), self.rank)
            command = self.own_part(Command(argv, environment))
            self._take_part(command, own_log, f"rank {self.rank} of {stage}")

    def _take_part(self, command: Command, log: Path, stage: str) -> None:
        """Run this rank's command. Once rank 0 has succeeded, a hang or abort does no harm."""
        try:
            process.run(command, log, stage, self._check_leader)
        except _LeaderFinished:
            pass
        except UsageError as failure:
            try:
                self._store.wait([self._success_key()], _WAIT_FOR_EXIT)
            except RuntimeError:
                raise failure from None

    def _check_leader(self) -> None:
        """Stop when rank 0 has finished or died; NCCL would wait for it for a long time."""
        try:
            if self._store.check([self._success_key()]):
                raise _LeaderFinished
        except RuntimeError:
            raise UsageError(f"rank {self.rank} stops, since rank 0 has; see its output") from None

    def _send(self, message: Any) -> None:
        self._store.set(self._next_key(), json.dumps(message))

    def _success_key(self) -> str:
        return f"trained/{self._messages}"

    def _next_key(self) -> str:
        self._messages += 1
        return f"message/{self._messages}"
