"""A run under torchrun, which starts one copy of it for each GPU of each machine.

Rank 0 is the run. The others only join its trainings: it hands each command to them through
torchrun's key-value store, and each starts its own rank of `fairseq-train`.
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

_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
# Rank 0 prepares data and decodes alone. If it dies, torchrun ends the others.
_PATIENCE = timedelta(days=20)
_LEAVING = timedelta(minutes=1)  # for another process to get from its last work to its exit


class _Trained(Exception):
    """Rank 0 has ended well. fairseq ends with a barrier, so no rank has work left."""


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
    _orders: int = 0

    @classmethod
    def from_environment(cls) -> "World | None":
        if not all(name in os.environ for name in _VARIABLES) or os.environ["WORLD_SIZE"] == "1":
            return None
        rank, local_rank, size = (int(os.environ[name]) for name in _VARIABLES[:3])
        return cls(rank, local_rank, size, os.environ["MASTER_ADDR"])

    def slot(self, gpus: int | None, jobs: int | None) -> Slot:
        """All ranks together, if --gpus and --jobs agree with that."""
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
        """This rank's form of a training command. It sees its machine's GPUs, and takes one."""
        place = ["--distributed-rank", str(self.rank), "--device-id", str(self.local_rank)]
        environment = dict(command.environment)
        if environment["CUDA_VISIBLE_DEVICES"]:  # on the CPU, they stay hidden
            del environment["CUDA_VISIBLE_DEVICES"]
        return Command([*command.argv, "--distributed-no-spawn", *place], environment)

    def announce(self, command: Command, log: Path, stage: str) -> None:
        self._send([command.argv, command.environment, str(log), stage])

    def announce_success(self) -> None:
        self._store.set(self._success_key(), "")

    def dismiss(self) -> None:
        self._send(None)
        # The store may live in this process, so stay until all have heard.
        with contextlib.suppress(RuntimeError):
            self._store.wait([f"left/{rank}" for rank in range(1, self.size)], _LEAVING)

    def follow(self) -> None:
        while True:
            key = self._next_key()
            self._store.wait([key], _PATIENCE)
            order = json.loads(self._store.get(key))
            if order is None:
                self._store.set(f"left/{self.rank}", "")
                return
            argv, environment, log, stage = order
            own_log = log_of_rank(Path(log), self.rank)
            command = self.own_part(Command(argv, environment))
            self._take_part(command, own_log, f"rank {self.rank} of {stage}")

    def _take_part(self, command: Command, log: Path, stage: str) -> None:
        """A rank that hangs or aborts on its way out must not cost the trainings that follow."""
        try:
            process.run(command, log, stage, self._check_leader)
        except _Trained:
            pass
        except UsageError as failure:
            try:
                self._store.wait([self._success_key()], _LEAVING)
            except RuntimeError:
                raise failure from None

    def _check_leader(self) -> None:
        """A GPU's rank may wait for a dead one until NCCL gives up. The store goes with rank 0."""
        try:
            if self._store.check([self._success_key()]):
                raise _Trained
        except RuntimeError:
            raise UsageError(f"rank {self.rank} stops, since rank 0 has; see its output") from None

    def _send(self, order: Any) -> None:
        self._store.set(self._next_key(), json.dumps(order))

    def _success_key(self) -> str:
        return f"trained/{self._orders}"

    def _next_key(self) -> str:
        self._orders += 1
        return f"order/{self._orders}"
