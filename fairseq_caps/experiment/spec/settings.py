"""The settings on which each kind of result depends, by the names that users know.

A run folder refuses a change to those of the results that it holds, and --reuse compares them.
"""

import json
from collections.abc import Collection

from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.config import ResolvedConfig, is_user_dir
from fairseq_caps.experiment.spec.flags import Flags

Settings = dict[str, object]

_FREE = {
    *("--num-workers", "--data-buffer-size"),
    *("--log-interval", "--tensorboard-logdir", "--wandb-project"),
    "--caps-backend",  # each is held to the same equations
    # These only cut the same tokens an update into steps that fit the hardware.
    *("--max-tokens", "--max-tokens-valid", "--update-freq"),
}
_FREE_IN_DATA = ("data_dir", "workers", "quiet", "prepared")  # the last is known by its content
_BASELINE = "the baseline (the first system)"


def of_every_checkpoint(config: ResolvedConfig) -> Settings:
    recipe = config.recipe
    data = {f"[data] {k}": value for k, value in recipe.data.items() if k not in _FREE_IN_DATA}
    graft = {"[graft]": "given", _BASELINE: recipe.baseline} if recipe.graft else {}
    return {**data, **_by_flag(config.shared_flags(start=True)), **graft, **_beside_flags(config)}


def of_going_on_from_a_start(config: ResolvedConfig) -> Settings:
    given = config.recipe.graft.flags if config.recipe.graft else {}
    return _by_flag(flags.without(given, config.extra_flags), "[graft] ")


def of_system(config: ResolvedConfig, system: str) -> Settings:
    return _by_flag(config.recipe.systems[system].flags, f"[systems.{system}] ")


def of_model(config: ResolvedConfig, system: str, *, start: bool) -> Settings:
    """All but the data and the seed, whichever table a flag is from."""
    return {**_by_flag(config.flags_of(system, start=start)), **_beside_flags(config)}


def of_plugins(config: ResolvedConfig, used: Collection[str]) -> Settings:
    """A file may be added to those that were used; a folder may not."""
    fixed = {name: sha for name, sha in config.plugins.items() if name in used or is_user_dir(name)}
    return {f"the plugin {name}": f"SHA-256 {sha[:12]}" for name, sha in fixed.items()}


def of_translations(config: ResolvedConfig) -> Settings:
    decode, score = config.recipe.decode, config.recipe.score
    found = _by_flag(config.with_length_limit(decode.flags), "[decode] ", {*_FREE, "--batch-size"})
    if decode.length_penalties:  # BLEU chooses among them
        found["[decode] length_penalties"] = sorted(decode.length_penalties)
        found |= {f"[score] {key}": value for key, value in score.scoring_options.items()}
    return found


def of_scores(config: ResolvedConfig) -> Settings:
    score = config.recipe.score
    given = {**dict(score), "endpoint": sorted(score.endpoint)}
    given["command"] = "given" if score.command else "not given"
    return {f"[score] {key}": value for key, value in given.items()}


def of_external_scores(config: ResolvedConfig) -> Settings:
    return {"[score] command": " ".join((config.recipe.score.command or "not given").split())}


def of_verdict(config: ResolvedConfig) -> Settings:
    return {**of_scores(config), "scan": config.recipe.scan, _BASELINE: config.recipe.baseline}


def differences(old: Settings, new: Settings) -> list[str]:
    found = []
    for name in {**old, **new}:
        was, now = (_shown(settings.get(name, "not given")) for settings in (old, new))
        if not _same(was, now):
            found.append(f"{name} was {was}, and is now {now}")
    return found


def differing_flags(one: Flags, other: Flags) -> list[str]:
    a, b = _by_flag(one), _by_flag(other)
    return [name for name in a | b if not _same(str(a.get(name)), str(b.get(name)))]


def _beside_flags(config: ResolvedConfig) -> Settings:
    """What decides every model's weights, and is no flag."""
    return {
        "the number of tokens an update": config.batch.tokens_per_update,
        "[train] average": config.recipe.train.average,
        "[train] weights": config.recipe.train.weights,
    }


def _by_flag(given: Flags, prefix: str = "", free: Collection[str] = _FREE) -> Settings:
    kept = flags.without(given, free)
    return {prefix + name: " ".join(values) or "on" for name, values in kept.items()}


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _same(old: str, new: str) -> bool:
    try:
        return old == new or float(old) == float(new)  # 1e-3 is 0.001
    except ValueError:
        return False
