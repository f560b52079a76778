"""What one `fairseq-caps run` asks for, laid out on the hardware that there is."""

import dataclasses
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fairseq_caps.display.progress import say
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.experiment.backends import get_backend
from fairseq_caps.experiment.launch import hardware
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.ranks import World
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.batch import fit_batch
from fairseq_caps.experiment.spec.config import DEFAULTS, ResolvedConfig
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.spec.recipe import Recipe
from fairseq_caps.experiment.store import data, origin, plugins, recipe_files, scores
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.training.precision import cpu_has_bf16

Keep = Literal["all", "one", "none"]  # of a finished training's checkpoints


@dataclass(frozen=True)
class RunRequest:
    run: Run  # with the trainings that this command asks for; the folder may hold more
    recipe_file: Path
    source: data.Source
    origin: origin.Source | None  # the model that the recipe starts from
    plugin_files: dict[str, Path]  # the user's originals, by name
    reuse: list[Run]  # to take finished trainings from
    keep: Keep
    slots: list[Slot]  # all of one size
    world: World | None
    notes: list[str]  # on what was adjusted

    def describe_slots(self) -> str:
        return f"{len(self.slots)} at a time, on {self.slots[0]} each"


def make_request(
    recipe_name: str,
    *,
    out: Path | None,
    data_dir: Path | None,
    systems: list[str],
    seeds: list[int],
    train_flags: Sequence[str],
    reuse: Sequence[Path],
    keep: Keep,
    gpus: int | None,
    jobs: int | None,
    dry_run: bool,
) -> RunRequest:
    """Resolve the command's options, and write nothing. In a dry run the GPUs need not exist."""
    recipe_file = recipe_files.locate(recipe_name)
    recipe, base = recipe_files.load(recipe_file), recipe_file.absolute().parent
    out = (out or Path("runs", recipe_file.stem)).absolute()
    if ":" in str(out):
        raise OptionError("--out", out, "fairseq splits paths at colons; choose another folder")
    others = [Run.open(path.absolute()) for path in reuse]
    # A run keeps the recipe and the defaults of the release that started it.
    if stored := Run.open_if_started(out):
        if recipe_files.has_changed_since(stored, recipe_name):
            say(f"note: {recipe_name} has changed since {out} was started; the run keeps its own")
            recipe, recipe_file = stored.recipe, out / "recipe.toml"
        recipe = recipe.with_defaults_of(stored.recipe)
    elif others:  # --reuse needs identical data, so take that run's choice of Moses
        recipe = recipe.with_defaults(moses=others[0].recipe.uses_moses, paired_seeds=True)
    selected = recipe.select(systems, seeds)
    extra_flags = flags.parse(train_flags, "after --", flags.NOT_FOR_TRAINING)
    plugin_files = plugins.locate(recipe, base, out)

    model = origin.locate(recipe, base)
    identity, architecture = _identify(model, recipe, stored, dry_run=dry_run)

    notes = []
    if world := World.from_environment():
        slots = [world.slot(gpus, jobs)]
    else:
        devices = used = hardware.choose_gpus(gpus, pretend=dry_run)
        if devices and not jobs:
            jobs, ranks = _default_jobs_on_gpus(
                recipe, base, architecture | recipe.train.flags | extra_flags, devices, stored
            )
            used = devices[: ranks * min(jobs, len(selected))]
        jobs = jobs or min(recipe.jobs, hardware.cores())
        slots = hardware.share_out(used, min(jobs, len(selected)))
        if idle := len(devices) - len({gpu for slot in slots for gpu in slot.gpus}):
            notes.append(f"{len(slots)} equal jobs leave {idle} of {len(devices)} GPUs idle")

    on_gpus = bool(slots[0].gpus)
    batch, batch_notes = fit_batch(recipe, extra_flags, slots[0].ranks, on_gpus=on_gpus)
    if not on_gpus:  # one run has one precision, on whichever processor it is resumed
        native = "bf16" if cpu_has_bf16() else "fp32"
        precision = stored.config.batch.cpu_precision if stored else native
        batch = dataclasses.replace(batch, cpu_precision=precision)
    checksums = {name: plugins.checksum(path) for name, path in plugin_files.items()}
    defaults = stored.config.defaults if stored else DEFAULTS
    config = ResolvedConfig(recipe, extra_flags, batch, checksums, defaults, identity, architecture)
    config.check()
    if config.shared_flags().get(flags.CPU_PRECISION) == ("bf16",) and not cpu_has_bf16():
        notes.append("the run multiplies matrices in bf16, which this processor emulates slowly")
    notes += [*config.notes_on_extra_flags({system for system, _ in selected}), *batch_notes]
    run, source = Run(out, config, selected), data.source_of(config, base, out, data_dir)
    return RunRequest(
        run, recipe_file, source, model, plugin_files, others, keep, slots, world, notes
    )


def _identify(
    model: origin.Source | None, recipe: Recipe, stored: Run | None, *, dry_run: bool
) -> tuple[str | None, Flags]:
    """Give the identity and architecture of the model that a recipe starts from.

    A started run has its own copy, so the original may be gone, and the hub is not asked again.
    """
    if model is None:
        return None, {}
    is_here = isinstance(model, Path) and model.exists()
    if stored and stored.recipe.origin == recipe.origin and not is_here:
        return stored.config.origin, stored.config.architecture
    origin.require(model)
    if isinstance(model, str):
        return model if dry_run else get_backend(recipe.model).identify(model), {}
    backend = get_backend(recipe.model)
    identity = backend.identify(model)
    if stored and stored.config.origin == identity:
        return identity, stored.config.architecture
    return identity, backend.architecture_of(model)


def _default_jobs_on_gpus(
    recipe: Recipe, base: Path, shared: Flags, gpus: list[str], stored: Run | None
) -> tuple[int, int]:
    """Choose the number of jobs, and the GPUs of each. Only small models train side by side."""
    vocabulary = data.vocabulary_size(recipe.data, base)
    needs = [
        get_backend(recipe.model).gpu_bytes_if_small(shared | system.flags, vocabulary)
        for system in recipe.systems.values()
    ]
    if None in needs:
        return 1, len(gpus)
    # On another number of GPUs, a training would get other batches than the rest of its seed.
    ranks = max(training.launch().ranks for training in stored.started()) if stored else 1
    if ranks > 1:
        return max(1, len(gpus) // ranks), ranks
    return hardware.jobs_that_fit(gpus, max(filter(None, needs))), 1


def check_request(request: RunRequest) -> None:
    """Refuse what would fail later. This imports the plugins, which the rest of a run needs too."""
    run, backend = request.run, get_backend(request.run.recipe.model)
    for plugin in request.plugin_files.values():
        _import_self_contained(plugin)
    earlier = [other for other in (*request.reuse, Run.open_if_started(run.root)) if other]
    backend.check(run, request.slots[0], earlier)
    backend.check_decoding(run.config.decode_flags(), "[decode] flags")
    scores.check_settings(run.config)
    for note in request.notes:
        say(f"note: {note}")


def _import_self_contained(plugin: Path) -> None:
    """Import a plugin, and refuse one that needs a file beside it, which a run would not copy."""
    from fairseq_caps.models.plugins import import_plugins

    before = set(sys.modules)
    import_plugins([plugin])
    for name in sorted(sys.modules.keys() - before):
        if str(plugin.parent / f"{name}.py") == getattr(sys.modules[name], "__file__", None):
            raise UsageError(
                f"the plugin {plugin} imports {name}.py, which a run would not keep; put both in "
                "one folder with an __init__.py, and name that"
            )
