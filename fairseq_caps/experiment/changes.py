"""Going on in a run folder: what may be added, and which changes are refused.

A setting is fixed once a result depends on it, and not before. So a mistyped flag that stopped the
first training can simply be corrected.
"""

import filecmp
import json
from pathlib import Path
from typing import Any

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import data, recipe
from fairseq_caps.experiment.flags import Flags
from fairseq_caps.experiment.folder import Run, Setup, Training, read_json
from fairseq_caps.experiment.plan import Plan

_FREE = {
    *("--num-workers", "--data-buffer-size"),
    *("--log-interval", "--tensorboard-logdir", "--wandb-project"),
    # These only cut the same tokens an update into steps that fit the hardware.
    *("--max-tokens", "--max-tokens-valid", "--update-freq"),
}
_FREE_IN_DECODING = {*_FREE, "--batch-size"}
_ABSENT = "not given"
_SIZES = "{} device(s) with --max-tokens {}"


def continued(before: Run, plan: Plan) -> Run:
    """The record of `before` with `plan` added to it."""
    started = before.started
    old, new = _fixed(before.setup, before), _fixed(_with_started_systems(plan, before), before)
    differences = [
        f"{name} was {old.get(name, _ABSENT)}, and is now {new.get(name, _ABSENT)}"
        for name in {**old, **new}
        if not _same(old.get(name, _ABSENT), new.get(name, _ABSENT))
    ]
    if differences:
        raise UsageError(
            f"{before.root} holds results made with other settings: {'; '.join(differences)}. "
            "Give the same recipe, flags and hardware, or another --out"
        )
    for training in started:
        start = before.setup.start_of(training)
        # Trained again it might differ, and the systems would not share one start.
        if start and start in plan.starts and not start.trained:
            raise UsageError(
                f"{start.folder} is gone, and {training} went on from it; restore it, or give "
                "another --out"
            )
        if training in (*plan.starts, *plan.trainings) and not training.trained:
            launch = read_json(training.launch)
            was = _SIZES.format(launch["ranks"], launch["max_tokens"])
            now = _SIZES.format(plan.slots[0].ranks, plan.setup.batch.max_tokens)
            if was != now:
                raise UsageError(
                    f"{training} was started on {was}, and on {now} fairseq would lose its place "
                    f"in the data. Give the same again, or delete {training.folder}"
                )
    trainings = [one for one in dict.fromkeys([*started, *plan.trainings]) if not one.is_start]
    known = (before.fingerprint, before.valid) if started else (None, None)
    return Run(before.root, _with_started_systems(plan, before), trainings, *known)


def alike(run: Run, training: Training, other_run: Run, other: Training) -> bool:
    """Whether two trainings on the same data have the same seed and settings."""
    starts = (run.setup.start_of(training), other_run.setup.start_of(other))
    if starts[0] and starts[1]:
        # The graft must go on from the very model that this run has.
        models = (starts[0].model, starts[1].model)
        if not (all(map(Path.is_file, models)) and filecmp.cmp(*models, shallow=False)):
            return False
    elif any(starts):
        return False
    return _agree(_deciding(run.setup, training), _deciding(other_run.setup, other))


def decode_alike(run: Run, other: Run) -> bool:
    ours, theirs = (one.setup.recipe.decode_flags for one in (run, other))
    return _agree(_by_flag("", ours, _FREE_IN_DECODING), _by_flag("", theirs, _FREE_IN_DECODING))


def _deciding(setup: Setup, training: Training) -> dict[str, str]:
    flags = _by_flag("", setup.flags_of(training.system, start=training.is_start))
    sizes = [training.seed, setup.batch.tokens_per_update, setup.recipe.average]
    return {**flags, "sizes": _show(sizes)}


def _agree(first: dict[str, str], second: dict[str, str]) -> bool:
    return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)


def _with_started_systems(plan: Plan, before: Run) -> Setup:
    """A system that was trained stays in the report, even if the recipe no longer has it."""
    given = plan.setup.recipe
    systems = dict(given.table["systems"])
    for training in before.started:
        systems.setdefault(training.system, before.setup.recipe.table["systems"][training.system])
    merged = recipe.from_table({**given.table, "systems": systems}, given.name, given.name)
    return Setup(merged, plan.setup.extra_flags, plan.setup.batch)


def _fixed(setup: Setup, run: Run) -> dict[str, str]:
    """The settings on which the run's results so far depend, by the names that users know."""
    started, given = run.started, setup.recipe
    if not started:
        return {}
    fixed = {f"[data] {key}": _show(value) for key, value in data.deciding(given.data).items()}
    fixed |= _by_flag("", setup.shared_flags(start=True))
    if given.graft_flags is not None:
        fixed["[graft]"] = "given"
        fixed["the baseline (the first system)"] = given.baseline
        if not all(training.is_start for training in started):
            own = {k: v for k, v in given.graft_flags.items() if k not in setup.extra_flags}
            fixed |= _by_flag("[graft] ", own)
    fixed["the number of tokens an update"] = _show(setup.batch.tokens_per_update)
    fixed["[train] average"] = _show(given.average)
    for training in started:
        fixed |= _by_flag(f"[systems.{training.system}] ", given.systems[training.system])
    translated = {name for training in started for name in training.translated_sets()}
    if translated:
        fixed |= _by_flag("[decode] ", given.decode_flags, _FREE_IN_DECODING)
    if translated - {run.valid}:
        # Chosen after the test scores are seen, an endpoint would prove nothing.
        fixed |= scoring(given)
        fixed["scan"] = _show(given.scan)
        fixed["the baseline (the first system)"] = given.baseline
    return fixed


def scoring(given: recipe.Recipe) -> dict[str, str]:
    keys = ("protocol", "lowercase", "tokenize", "ref_length")
    settings = {"endpoint": sorted(given.endpoint), **{key: getattr(given, key) for key in keys}}
    return {f"[score] {key}": _show(value) for key, value in settings.items()}


def _by_flag(prefix: str, flags: Flags, free: set[str] = _FREE) -> dict[str, str]:
    return {
        prefix + name: " ".join(values) or "on"
        for name, values in flags.items()
        if name not in free
    }


def _show(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _same(old: str, new: str) -> bool:
    try:
        return old == new or float(old) == float(new)  # 1e-3 is 0.001
    except ValueError:
        return False
