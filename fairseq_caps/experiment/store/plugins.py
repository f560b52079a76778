"""A user's code in a run folder: copied in, held to its checksum, and imported only on request."""

import hashlib
import os
import shutil
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import mergers
from fairseq_caps.experiment.spec.recipe import Recipe
from fairseq_caps.experiment.spec.setup import Plugins, is_user_dir
from fairseq_caps.experiment.store.copying import copy
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.routing import registry

FOLDER = "plugins"


class UntrustedPluginError(UsageError):
    """A model needs code from its run folder, and the user has not said that it may run."""


def locate(recipe: Recipe, base: Path, root: Path) -> dict[str, Path]:
    """The recipe's plugins, whose paths start at `base`, and the environment's, by name."""
    given = [Path(one) for one in (*recipe.plugins, *recipe.train.flags.get("--user-dir", ()))]
    if base.resolve() == root.resolve():  # the run folder's own recipe, wherever that now is
        given = [Path(FOLDER, one.name) for one in given]
    found: dict[str, Path] = {}
    for path in [*(base / os.path.expanduser(one) for one in given), *registry.plugin_paths()]:
        path = Path(os.path.abspath(path))
        if path.name == "fairseq_caps":  # as --user-dir; every command gets that one
            continue
        if not (path.is_file() or (path / "__init__.py").is_file()):
            raise UsageError(f"the plugin {path} is neither a file nor a folder with __init__.py")
        if os.pathsep in path.name:
            raise UsageError(f"the plugin {path} has {os.pathsep} in its name; rename it")
        if root.resolve().is_relative_to(path.resolve()):
            raise UsageError(
                f"the run folder would be inside the plugin {path}; give another --out"
            )
        other = found.setdefault(path.name + "/" * path.is_dir(), path)
        if checksum(other) != checksum(path):
            raise UsageError(f"the plugins {other} and {path} have the same name; rename one")
    return found


def checksum(plugin: Path) -> str:
    if plugin.is_file():
        return files.checksum(plugin)
    listing = (f"{files.checksum(plugin / name)}  {name}\n" for name in _files_in(plugin))
    return hashlib.sha256(os.fsencode("".join(listing))).hexdigest()


def _files_in(plugin: Path) -> list[str]:
    found = []
    for folder, folders, names in os.walk(plugin, followlinks=True):
        folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
        found += [Path(folder, name).relative_to(plugin) for name in names if name[0] != "."]
    return sorted(map(str, found))


def copy_into(run: Run, originals: dict[str, Path]) -> None:
    """A copy that a model was trained with is never replaced: `verified` reports a change to it."""
    used = run.plugins_in_use()
    for name, original in originals.items():
        target = run.root / FOLDER / name
        if target.exists() and (name in used or checksum(target) == run.setup.plugins[name]):
            continue
        shutil.rmtree(target, ignore_errors=True)
        for part in _files_in(original) if original.is_dir() else ["."]:
            copy(original / part, target / part)


def verified(root: Path, plugins: Plugins) -> list[Path]:
    """The run folder's copies of these."""
    paths = [root / FOLDER / name for name in plugins]
    for path, expected in zip(paths, plugins.values(), strict=True):
        if not path.exists() or checksum(path) != expected:
            raise UsageError(
                f"{path} is missing, or is not the plugin that the run copied; put that one back, "
                "or delete it and run the recipe again"
            )
    return paths


def environment(training: Training) -> dict[str, str]:
    paths = [str(training.root / FOLDER / name) for name in training.plugins]
    return {registry.PLUGINS_VARIABLE: os.pathsep.join(paths)} if paths else {}


def import_for(training: Training, *, trusted: bool) -> None:
    """Import what a model was trained with, unless the user has supplied the very same file."""
    from fairseq_caps.models.plugins import import_plugins

    used = training.launch().plugins
    if not any(map(is_user_dir, used)) and (not used or _has_merger(training, used)):
        return
    if not trusted:
        raise UntrustedPluginError(
            f"{training.system} needs {', '.join(used)} in {training.root / FOLDER}, which is "
            "code; if you trust it, add --trust-plugins (in Python, trust_plugins=True)"
        )
    import_plugins(verified(training.root, used))


def _has_merger(training: Training, used: Plugins) -> bool:
    name = mergers.name_in(training.flags)
    kind = registry.registered_mergers().get(name)
    file = Path(registry.file_of(kind)) if kind else None
    supplied = file is not None and file.is_file() and checksum(file) in used.values()
    return supplied or name in registry.built_in_mergers()
