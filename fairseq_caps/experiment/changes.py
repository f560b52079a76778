"""Going on in a run folder: what may be added, and which changes are refused.

A setting is fixed once a result depends on it, and not before. So a mistyped flag that stopped the
first training can simply be corrected.
"""

import json
from typing import Any

from fairseq_caps.errors import UsageError
from fairseq_caps.experiment import data, recipe
from fairseq_caps.experiment.flags import Flags
from fairseq_caps.experiment.folder import Run, Setup, read_json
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
        if training in plan.trainings and not training.trained:
            launch = read_json(training.launch)
            was = _SIZES.format(launch["ranks"], launch["max_tokens"])
            now = _SIZES.format(plan.slots[0].ranks, plan.setup.batch.max_tokens)
            if was != now:
                raise UsageError(
                    f"{training} was started on {was}, and on {now} fairseq would lose its place "
                    f"in the data. Give the same again, or delete {training.folder}"
                )
    trainings = list(dict.fromkeys([*started, *plan.trainings]))
    known = (before.fingerprint, before.valid) if started else (None, None)
    return Run(before.root, _with_started_systems(plan, before), trainings, *known)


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
    fixed |= _by_flag("", setup.shared_flags())
    fixed["the number of tokens an update"] = _show(setup.batch.tokens_per_update)
    fixed["[train] average"] = _show(given.average)
    for training in started:
        fixed |= _by_flag(f"[systems.{training.system}] ", given.systems[training.system])
    translated = {name for training in started for name in training.translated_sets()}
    if translated:
        fixed |= _by_flag("[decode] ", given.decode_flags, _FREE_IN_DECODING)
    if translated - {run.valid}:
        # Chosen after the test scores are seen, an endpoint would prove nothing.
        fixed["[score] endpoint"] = _show(sorted(given.endpoint))
        for key in ("protocol", "lowercase", "tokenize", "ref_length"):
            fixed[f"[score] {key}"] = _show(getattr(given, key))
        fixed["scan"] = _show(given.scan)
        fixed["the baseline (the first system)"] = given.baseline
    return fixed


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
