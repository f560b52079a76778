"""A recipe, the command line's overrides and the hardware, settled into what will run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import flags, hardware
from fairseq_caps.experiment.flags import Flags
from fairseq_caps.experiment.folder import Setup, Training
from fairseq_caps.experiment.hardware import Batch, Slot
from fairseq_caps.experiment.ranks import World
from fairseq_caps.experiment.recipe import Recipe, check_seeds

_SMALL_BATCH = 1024  # tokens
_OTHER_HALF_PRECISION = ("--memory-efficient-fp16", "--amp")


@dataclass(frozen=True)
class Plan:
    setup: Setup
    out: Path
    trainings: list[Training]
    slots: list[Slot]
    world: World | None
    notices: list[str]

    @property
    def starts(self) -> list[Training]:
        return self.setup.starts_of(self.trainings)


def make_plan(
    recipe: Recipe,
    out: Path,
    *,
    systems: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    train_flags: Sequence[str] = (),
    gpus: int | None = None,
    jobs: int | None = None,
    world: World | None = None,
    pretend: bool = False,
) -> Plan:
    out = out.absolute()
    if ":" in str(out):
        raise UsageError(f"--out {out}: fairseq splits paths at colons; choose another folder")
    for name in systems or ():
        if name not in recipe.systems:
            raise UsageError(f"--systems {name}: the recipe has {', '.join(recipe.systems)}")
    chosen = [name for name in recipe.systems if not systems or name in systems]
    extra = flags.parse(train_flags, "after --", flags.NOT_FOR_TRAINING)
    notices = _shadowed(extra, recipe, chosen)
    notices += [
        f"{flag} applies both to the start and to the training that goes on from it"
        for flag in extra
        if flag in (recipe.graft_flags or {})
    ]
    # Seed by seed, so that a run which is stopped early has every system.
    trainings = [
        Training(out, system, seed)
        for seed in check_seeds(tuple(seeds or recipe.seeds), "--seeds")
        for system in chosen
    ]
    if world:
        slots = [_world_slot(world, gpus, jobs)]
    else:
        devices = hardware.choose_gpus(gpus, pretend=pretend)
        # The recipe's count is advice for a CPU. On GPUs it would change the batches unasked.
        jobs = jobs or (1 if devices else min(recipe.jobs, hardware.cores()))
        slots = hardware.share_out(devices, min(jobs, len(trainings)))
        if idle := len(devices) - len({gpu for slot in slots for gpu in slot.gpus}):
            notices.append(f"{len(slots)} equal jobs leave {idle} of {len(devices)} GPUs idle")
    batch = _batch(recipe, extra, slots[0], notices)
    return Plan(Setup(recipe, extra, batch), out, trainings, slots, world, notices)


def _shadowed(extra: Flags, recipe: Recipe, chosen: list[str]) -> list[str]:
    """A system's own flags define it, and win: `-- --caps-positions Dec6` leaves stock stock."""
    notices = []
    for flag in extra:
        owners = [name for name in chosen if flag in recipe.systems[name]]
        if all(flag in own for own in recipe.systems.values()):
            raise UsageError(f"after --: {flag} would do nothing, as every system sets its own")
        if owners:
            notices.append(
                f"{flag} does not apply to {', '.join(owners)}: a system's own flags win"
            )
    return notices


def _world_slot(world: World, gpus: int | None, jobs: int | None) -> Slot:
    if (jobs or 1) > 1:
        raise UsageError("--jobs: under torchrun, all ranks work on one training at a time")
    if gpus not in (None, 0, world.size):
        raise UsageError(f"--gpus {gpus}: torchrun started {world.size} ranks, one for each GPU")
    visible = [] if gpus == 0 else hardware.visible_gpus()
    if (gpus or visible) and len(visible) <= world.local_rank:
        raise UsageError(
            f"torchrun started more ranks on this machine than its {len(visible)} visible GPUs"
        )
    return Slot(tuple(visible[:1]), hardware.cores(), world.size)


def _batch(recipe: Recipe, extra: Flags, slot: Slot, notices: list[str]) -> Batch:
    shared = {**recipe.train_flags, **extra}
    for name, own in recipe.systems.items():
        if not any(flags.count({**shared, **own}, f) for f in ("--max-update", "--max-epoch")):
            raise UsageError(f"{name} would train for ever; give --max-update or --max-epoch")
    max_tokens = flags.count(shared, "--max-tokens")
    if not max_tokens:
        raise UsageError("[train] flags needs --max-tokens, the most that fit on one device")
    tokens = recipe.tokens_per_update
    if "--update-freq" in extra:
        tokens = max_tokens * max(1, flags.count(extra, "--update-freq")) * slot.ranks
        if tokens != recipe.tokens_per_update:
            notices.append(
                f"--update-freq makes {tokens:,} tokens an update, where the recipe has "
                f"{recipe.tokens_per_update:,}"
            )
    fp16 = recipe.fp16 and bool(slot.gpus) and not any(f in shared for f in _OTHER_HALF_PRECISION)
    batch = hardware.fit_batch(tokens, max_tokens, slot.ranks, fp16=fp16)
    if batch.max_tokens != max_tokens:
        reached = batch.max_tokens * batch.update_freq * slot.ranks
        notices.append(
            f"--max-tokens is adjusted from {max_tokens} to {batch.max_tokens}: {slot.ranks} x "
            f"{batch.max_tokens} x --update-freq {batch.update_freq} makes {reached:,} tokens an "
            f"update, for the recipe's {tokens:,}"
        )
        if batch.max_tokens < min(max_tokens, _SMALL_BATCH) and slot.gpus and slot.ranks > 1:
            notices.append(
                "batches so small waste GPUs; --jobs runs trainings side by side instead"
            )
    return batch
