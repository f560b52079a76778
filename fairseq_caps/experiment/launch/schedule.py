"""What is asked for, laid out on the hardware that there is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_caps.errors import OptionError
from fairseq_caps.experiment.launch import filling, hardware
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.ranks import World
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.batch import fit_batch
from fairseq_caps.experiment.spec.config import DEFAULTS, Plugins, ResolvedConfig
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.spec.recipe import Recipe
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.training.precision import cpu_has_bf16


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
    base: Path,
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
    begun: Run | None = None,
) -> Schedule:
    """`base` is the recipe's folder, and `begun` the run that `out` has started, if any.

    With `pretend`, the GPUs need not exist.
    """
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
        jobs, used = jobs or (None if devices else min(recipe.jobs, hardware.cores())), devices
        if jobs is None:
            jobs, ranks = _jobs_on_gpus(recipe, base, extra, devices, begun)
            used = devices[: ranks * min(jobs, len(chosen))]
        slots = hardware.share_out(used, min(jobs, len(chosen)))
        if idle := len(devices) - len({gpu for slot in slots for gpu in slot.gpus}):
            notes.append(f"{len(slots)} equal jobs leave {idle} of {len(devices)} GPUs idle")
    batch, on_batch = fit_batch(recipe.train, extra, slots[0].ranks, on_gpus=bool(slots[0].gpus))
    if not slots[0].gpus:
        # One run has one precision, on whichever processors it goes on.
        own = "bf16" if cpu_has_bf16() else "fp32"
        batch = replace(batch, cpu_precision=begun.config.batch.cpu_precision if begun else own)
    config = ResolvedConfig(
        recipe, extra, batch, plugins, begun.config.defaults if begun else DEFAULTS
    )
    config.check()
    if config.shared_flags().get(flags.CPU_PRECISION) == ("bf16",) and not cpu_has_bf16():
        notes.append("the run's products are in bf16, which this processor only emulates, slowly")
    notes = [*config.notes_on_extra_flags({system for system, _ in chosen}), *notes, *on_batch]
    return Schedule(Run(out, config, chosen), slots, world, notes)


def _jobs_on_gpus(
    recipe: Recipe, base: Path, extra: Flags, gpus: list[str], begun: Run | None
) -> tuple[int, int]:
    """The default number of jobs, and the GPUs of each."""
    systems = [{**recipe.train.flags, **extra, **one.flags} for one in recipe.systems.values()]
    jobs = filling.jobs_on_gpus(systems, filling.vocabulary_size(recipe.data, base), gpus)
    if jobs is None:
        return 1, len(gpus)
    # On another number of GPUs, a training would get other batches than the rest of its seed.
    ranks = max(training.launch().ranks for training in begun.started()) if begun else 1
    return (jobs if ranks == 1 else max(1, len(gpus) // ranks)), ranks
