"""One system with one seed: graft, train, average, translate. Each stage skips what is done."""

import shutil
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from fairseq_caps import files
from fairseq_caps.corpora import Prepared
from fairseq_caps.display import progress
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import checkpoints, commands, flags, folder, hardware, logs, process
from fairseq_caps.experiment.folder import Setup, Training
from fairseq_caps.experiment.hardware import Slot
from fairseq_caps.experiment.ranks import World, free_port
from fairseq_caps.models.graft import graft
from fairseq_caps.models.stock import Stock
from fairseq_caps.text.generated import parse_hypotheses
from fairseq_caps.text.lines import read_lines

_MOST_LOST_STEPS = 20  # or one in a hundred; fewer are only reported


class Interrupted(Exception):
    """Ends a stage in a worker thread, after Ctrl-C reached the main one."""


@dataclass
class Stages:
    setup: Setup
    data: Prepared
    world: World | None
    keep_checkpoints: bool
    interrupted: threading.Event = field(default_factory=threading.Event)
    _memory: threading.Lock = field(default_factory=threading.Lock)  # one model at a time

    def complete(self, training: Training, slot: Slot, set_names: Sequence[str]) -> None:
        if not training.trained:
            self._average(training, self._train(training, slot))
        training.grafted.unlink(missing_ok=True)
        if not folder.read_json(training.summary)["checkpoints_kept"]:
            shutil.rmtree(training.checkpoints, ignore_errors=True)
        for name in set_names:
            if not training.has(name):
                self._translate(training, slot, name)

    def _check_interrupt(self) -> None:
        if self.interrupted.is_set():
            raise Interrupted

    def _train(self, training: Training, slot: Slot) -> logs.TrainingLog:
        training.checkpoints.mkdir(parents=True, exist_ok=True)
        done = checkpoints.mend(training.checkpoints)
        if done:
            say(f"{training}: going on from update {done:,}")
        else:  # nothing of another attempt, or of a --reuse cut short, may pass for this one's
            shutil.rmtree(training.translations, ignore_errors=True)
            if training.log.exists():
                training.log.replace(training.log.with_suffix(".abandoned.log"))
            for path in training.folder.glob("train.rank*.log"):
                path.unlink()
        own = self.setup.flags_of(training.system, start=training.is_start)
        updates, epochs = flags.count(own, "--max-update"), flags.count(own, "--max-epoch")
        log = logs.TrainingLog(training.log)
        log.catch_up()
        # Resumed at its last update, fairseq would make one more.
        if (updates and done >= updates) or (log.finished and done >= max(log.valid, default=1)):
            return log
        log.updates = log.out_of_memory = 0
        self._record_launch(training, slot, resumed=bool(done))
        if not done:
            self._graft(training)

        host = self.world.master if self.world else "127.0.0.1"
        command = commands.train(self.setup, training, slot, f"{host}:{free_port()}")
        stage = f"training {training}"
        if self.world:
            self.world.announce(command, training.log, stage)
            command = self.world.own_part(command)
        with progress.task(stage, 1) as show:

            def tick() -> None:
                self._check_interrupt()
                log.catch_up()
                if log.out_of_memory > max(_MOST_LOST_STEPS, log.updates // 100):
                    raise UsageError(
                        f"{stage} failed: memory ran out in {log.out_of_memory} steps; add "
                        f"-- --max-tokens {self.setup.batch.max_tokens // 2} (log: {training.log})"
                    )
                if log.updates:
                    shares = (updates and log.updates / updates, epochs and log.epochs / epochs)
                    show(max(shares), _status(log, updates))

            process.run(command, training.log, stage, tick)
        log.catch_up()
        return log

    def _graft(self, training: Training) -> None:
        start = self.setup.start_of(training)
        if start and training.system != start.system:
            with progress.task(f"grafting {training}"), self._memory:
                self._check_interrupt()
                blocks = flags.words(commands.block_flags(self.setup, training))
                graft(Stock.load(start.model), training.grafted, blocks, seed=training.seed)

    def _record_launch(self, training: Training, slot: Slot, *, resumed: bool) -> None:
        earlier = folder.read_json(training.launch)["versions"] if resumed else []
        device = hardware.describe(slot)
        if slot.gpus:
            device += (
                f" ({torch.cuda.get_device_name(hardware.visible_gpus().index(slot.gpus[0]))})"
            )
        versions = earlier if folder.versions() in earlier else [*earlier, folder.versions()]
        sizes = {"ranks": slot.ranks, "max_tokens": self.setup.batch.max_tokens}
        files.write_json(training.launch, {**sizes, "hardware": device, "versions": versions})

    def _average(self, training: Training, log: logs.TrainingLog) -> None:
        with progress.task(f"averaging {training}"), self._memory:
            self._check_interrupt()
            paths = checkpoints.latest(training.checkpoints, self.setup.recipe.average)
            if not paths:
                raise UsageError(f"training {training} saved no checkpoint (log: {training.log})")
            averaged = checkpoints.average(paths, training.model)
        valid_loss = log.valid.get(averaged[-1])
        summary = {
            "updates": averaged[-1],
            "averaged_updates": averaged,
            "checkpoints_kept": self.keep_checkpoints,
            "out_of_memory_steps": logs.out_of_memory_steps(training.log),
            "sentences_too_long": log.too_long,
            "parameters": log.parameters,
            "tokens_per_second": log.tokens_per_second(),
            "valid_loss": valid_loss,
            "train_curve": sorted(log.train.items()),
            "valid_curve": sorted(log.valid.items()),
            "entropy_curves": {at: sorted(curve.items()) for at, curve in log.entropy.items()},
        }
        files.write_json(training.summary, summary)
        loss = "" if valid_loss is None else f", validation loss {valid_loss:.3f}"
        say(f"{training}: trained for {averaged[-1]:,} updates{loss}")

    def _translate(self, training: Training, slot: Slot, name: str) -> None:
        (chosen,) = (one for one in (self.data.valid, *self.data.tests) if one.name == name)
        log = training.output(name, "log")
        log.parent.mkdir(exist_ok=True)
        log.unlink(missing_ok=True)
        stage = f"translating {name} with {training}"
        with progress.task(stage):
            command = commands.generate(self.setup, training, chosen.split, slot)
            process.run(command, log, stage, self._check_interrupt)
        printed = log.read_bytes().decode(errors="replace").split("\n")
        pieces = parse_hypotheses(printed, str(log), expected=len(read_lines(chosen.source)))
        speed = {"sentences_per_second": logs.sentences_per_second(printed)}
        files.write_json(training.output(name, "json"), speed)
        text = "".join(f"{self.data.decode(line)}\n" for line in pieces)
        files.write_text(training.output(name), text)


def _status(log: logs.TrainingLog, updates: int) -> str:
    status = f"update {log.updates:,}" + (f"/{updates:,}" if updates else "")
    if log.updates in log.train:
        status += f", loss {log.train[log.updates]:.2f}"
    if earlier := [update for update in log.valid if update <= log.updates]:
        status += f", valid {log.valid[max(earlier)]:.2f}"
    shares = [curve[log.updates] for curve in log.entropy.values() if log.updates in curve]
    if shares:
        ends = dict.fromkeys(f"{share:.2f}" for share in (min(shares), max(shares)))
        status += f", entropy {'-'.join(ends)}"
    return status
