"""The settings on which each kind of result depends, by the names that users know.

`validity.py` has the rule that compares them. Those of a training and of a translation are stored
beside it, so a change to their names needs a migration.
"""

import dataclasses
import json
from collections.abc import Collection, Mapping

from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.config import ResolvedConfig, is_user_dir
from fairseq_caps.experiment.spec.flags import LENGTH, Flags

Settings = dict[str, str]

# No result depends on these.
_FREE_FLAGS = {
    *("--num-workers", "--data-buffer-size"),
    *("--log-interval", "--tensorboard-logdir", "--wandb-project"),
    "--caps-backend",  # each is held to the same equations
    # These only cut the same tokens per update into steps that fit the hardware.
    *("--max-tokens", "--max-tokens-valid", "--update-freq"),
}
# The last three only say where the text is and how it is stored. Its fingerprint is what counts.
_FREE_DATA_KEYS = ("workers", "quiet", "data_dir", "prepared", "encoding")
_BASELINE = "the baseline (the first system)"
_ABSENT = "not given"


def of_folder(config: ResolvedConfig) -> Settings:
    """List what all trainings in a folder share: the data, and whether they are grafted."""
    recipe = config.recipe
    data = {key: value for key, value in recipe.data.items() if key not in _FREE_DATA_KEYS}
    graft = {"[graft]": "given", _BASELINE: recipe.baseline} if recipe.graft else {}
    return _by_key(data, "[data] ") | graft | _of_origin(config)


def _of_origin(config: ResolvedConfig) -> Settings:
    """List the model that the recipe starts from, by its content and not by its path."""
    if config.origin is None:
        return {}
    if model := config.recipe.model:
        table = {**model.model_dump(exclude_none=True), "pretrained": config.origin}
        return _by_key(table, "[model] ")
    return {"[graft] from": config.origin}


def of_rates(config: ResolvedConfig) -> Settings:
    """List what a chosen learning rate depends on, besides the trainings that were tried."""
    rates = {"[train] learning_rates": json.dumps(sorted(config.recipe.train.learning_rates))}
    scoring = of_scoring(config)
    del scoring["[score] endpoint"], scoring["[score] paired_seeds"]
    return rates | scoring


def of_training(
    config: ResolvedConfig, system: str, plugins_used: Collection[str], *, start: bool
) -> Settings:
    """List what decides a training's weights, apart from its data, its seed and its length."""
    # A folder of code can change any model; a file changes only those that use it.
    plugins = {
        name: sha
        for name, sha in config.plugins.items()
        if name in plugins_used or is_user_dir(name)
    }
    config, train = dataclasses.replace(config, plugins=plugins), config.recipe.train
    settings = _by_flag(flags.without(config.flags_of(system, start=start), LENGTH))
    if config.recipe.trains_start and not start:  # its start's flags, and then how its own differ
        before = _by_flag(config.flags_of(config.recipe.baseline, start=True))
        settings = before | {
            f"[graft] {name}": settings.get(name, "left out")
            for name in _differing(before, settings)
            if name not in LENGTH
        }
    return settings | {
        "the number of tokens per update": str(config.batch.tokens_per_update),
        "[train] average": str(train.average),
        "[train] weights": train.weights,
        **_of_origin(config),
        **{f"the plugin {name}": f"SHA-256 {sha[:12]}" for name, sha in plugins.items()},
    }


def of_length(config: ResolvedConfig, system: str, *, start: bool) -> Settings:
    prefix = "[graft] " if config.recipe.trains_start and not start else ""
    return _by_flag(flags.length(config.flags_of(system, start=start)), prefix)


def of_translation(config: ResolvedConfig) -> Settings:
    settings = _by_flag(flags.without(config.decode_flags(), ["--batch-size"]), "[decode] ")
    if penalties := config.recipe.decode.length_penalties:  # BLEU chooses among them
        settings["[decode] length_penalties"] = json.dumps(sorted(penalties))
        settings |= _by_key(config.recipe.score.scoring_options, "[score] ")
    return settings


def of_external_scores(config: ResolvedConfig) -> Settings:
    return {"[score] command": " ".join((config.recipe.score.command or _ABSENT).split())}


def of_scoring(config: ResolvedConfig) -> Settings:
    score = config.recipe.score
    command = "given" if score.command else _ABSENT
    table = {**dict(score), "endpoint": sorted(score.endpoint), "command": command}
    return _by_key(table, "[score] ")


def of_verdict(config: ResolvedConfig) -> Settings:
    recipe = config.recipe
    return of_scoring(config) | _by_key({"scan": recipe.scan, _BASELINE: recipe.baseline})


def differences(old: Settings, new: Settings) -> list[str]:
    return [
        f"{name} was {old.get(name, _ABSENT)}, and is now {new.get(name, _ABSENT)}"
        for name in _differing(old, new)
    ]


def differing_flags(first: Flags, second: Flags) -> list[str]:
    return _differing(_by_flag(first), _by_flag(second))


def _differing(old: Settings, new: Settings) -> list[str]:
    return [name for name in old | new if not _same(old.get(name, _ABSENT), new.get(name, _ABSENT))]


def _same(old: str, new: str) -> bool:
    try:
        return old == new or float(old) == float(new)  # 1e-3 is 0.001
    except ValueError:
        return False


def _by_flag(all_flags: Flags, prefix: str = "") -> Settings:
    fixed = flags.without(all_flags, _FREE_FLAGS)
    return {prefix + name: " ".join(values) or "on" for name, values in fixed.items()}


def _by_key(table: Mapping[str, object], prefix: str = "") -> Settings:
    return {
        prefix + key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in table.items()
    }
