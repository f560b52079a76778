"""What is asked for, laid out on the hardware that there is."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps.errors import OptionError
from fairseq_caps.experiment.launch import hardware
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.ranks import World
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.batch import fit_batch
from fairseq_caps.experiment.spec.recipe import Recipe
from fairseq_caps.experiment.spec.setup import Plugins, Setup
from fairseq_caps.experiment.store.run import Run


@dataclass(frozen=True)
class Schedule:
    asked: Run  # by this command; the folder may hold more
    slots: list[Slot]  # all of one size
    world: World | None
    notes: list[str]

    def __str__(self) -> str:
        return f"{len(self.slots)} at a time, on {self.slots[0]} each"


def make_schedule(
    recipe: Recipe,
    out: Path,
    *,
    systems: list[str],
    seeds: list[int],
    train_flags: Sequence[str],
    plugins: Plugins,
    gpus: int | None,
    jobs: int | None,
    world: World | None,
    pretend: bool,
) -> Schedule:
    """With `pretend`, the GPUs need not exist."""
    out = out.absolute()
    if ":" in str(out):
        raise OptionError("--out", out, "fairseq splits paths at colons; choose another folder")
    chosen = recipe.chosen(systems, seeds)
    extra = flags.parse(train_flags, "after --", flags.NOT_FOR_TRAINING)
    notes = []
    if world:
        slots = [world.slot(gpus, jobs)]
    else:
        devices = hardware.choose_gpus(gpus, pretend=pretend)
        # The recipe's count is advice for a CPU. On GPUs it would change the batches unasked.
        jobs = jobs or (1 if devices else min(recipe.jobs, hardware.cores()))
        slots = hardware.share_out(devices, min(jobs, len(chosen)))
        if idle := len(devices) - len({gpu for slot in slots for gpu in slot.gpus}):
            notes.append(f"{len(slots)} equal jobs leave {idle} of {len(devices)} GPUs idle")
    batch, on_batch = fit_batch(recipe.train, extra, slots[0].ranks, on_gpus=bool(slots[0].gpus))
    setup = Setup(recipe, extra, batch, plugins)
    setup.check()
    notes = [*setup.notes_on_extra_flags({system for system, _ in chosen}), *notes, *on_batch]
    return Schedule(Run(out, setup, chosen), slots, world, notes)
