"""A user's code in a run folder: copied in, held to its checksum, and imported only on request."""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import mergers
from fairseq_caps.experiment.spec.config import Plugins, is_user_dir
from fairseq_caps.experiment.spec.recipe import Recipe
from fairseq_caps.experiment.store.run import RECORD, Run
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.routing import Merger, registry
from fairseq_caps.routing.options import declared, flag_name

FOLDER = "plugins"


class UntrustedPluginError(UsageError):
    """A model needs code from its run folder, and the user has not said that it may run."""


def locate(recipe: Recipe, base: Path, root: Path) -> dict[str, Path]:
    """Find the plugins of the recipe, whose paths start at `base`, and of the environment."""
    named = (*recipe.plugins, *recipe.train.flags.get("--user-dir", ()))
    paths = [base / os.path.expanduser(name) for name in named]
    if (base / RECORD).exists():  # a run folder's own recipe, whose paths started elsewhere
        paths = [path if path.exists() else base / FOLDER / path.name for path in paths]
    by_name: dict[str, Path] = {}
    for path in [*paths, *registry.plugin_paths()]:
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
        other = by_name.setdefault(f"{path.name}/" if path.is_dir() else path.name, path)
        if other != path and checksum(other) != checksum(path):
            raise UsageError(f"the plugins {other} and {path} have the same name; rename one")
    return by_name


def checksum(plugin: Path) -> str:
    if plugin.is_file():
        return files.checksum(plugin)
    listing = (f"{files.checksum(plugin / name)}  {name}\n" for name in _files_in(plugin))
    return hashlib.sha256(os.fsencode("".join(listing))).hexdigest()


def _files_in(plugin: Path) -> list[str]:
    paths = []
    for folder, folders, names in os.walk(plugin, followlinks=True):
        folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
        paths += [Path(folder, name).relative_to(plugin) for name in names if name[0] != "."]
    return sorted(map(str, paths))


def copy_into(run: Run, originals: dict[str, Path]) -> None:
    """Copy the plugins into the run folder, but never replace one that a model was trained with."""
    used = {name for training in run.started() for name in training.launch().plugins}
    for name, original in originals.items():
        target = run.root / FOLDER / name
        if target.exists() and (name in used or checksum(target) == run.config.plugins[name]):
            continue
        shutil.rmtree(target, ignore_errors=True)
        copy_plugin(original, target)


def copy_plugin(original: Path, target: Path) -> None:
    for part in _files_in(original) if original.is_dir() else ["."]:
        files.copy(original / part, target / part)


def verified(root: Path, plugins: Plugins) -> list[Path]:
    """Give the run folder's copies of these plugins, after checking their checksums."""
    paths = [root / FOLDER / name for name in plugins]
    for path, expected in zip(paths, plugins.values(), strict=True):
        if not path.exists() or checksum(path) != expected:
            raise UsageError(
                f"{path} is missing, or is not the plugin that the run copied; put that one back, "
                "or delete it and run the recipe again"
            )
    return paths


def needed_by(training: Training) -> Plugins:
    """Pick every folder, since it may change any model, and the files that define its flags.

    The run's plugins must have been imported.
    """
    built_in = registry.built_in_mergers().values()
    merger = registry.registered_mergers().get(mergers.name_in(training.flags))
    unknown_flags = training.flags.keys() - option_flags([*built_in, *filter(None, [merger])])
    return {
        name: sha
        for name, sha in training.config.plugins.items()
        if is_user_dir(name)
        or merger in registry.mergers_from(sha)
        or unknown_flags & option_flags(registry.mergers_from(sha))
    }


def option_flags(kinds: Iterable[type[Merger]]) -> set[str]:
    return {flag_name(name) for kind in kinds for name in declared(kind.Options)}


def environment(training: Training) -> dict[str, str]:
    paths = [str(training.root / FOLDER / name) for name in needed_by(training)]
    return {registry.PLUGINS_VARIABLE: os.pathsep.join(paths)} if paths else {}


def import_for(training: Training, *, trusted: bool) -> None:
    used, merger = training.launch().plugins, mergers.name_in(training.flags)
    import_stored(training.root, used, training.system, merger, trusted=trusted)


def import_stored(root: Path, used: Plugins, system: str, merger: str, *, trusted: bool) -> None:
    """Import what a model was trained with, unless the user has supplied the very same code."""
    from fairseq_caps.models.plugins import import_plugins

    missing = {name: sha for name, sha in used.items() if not _is_supplied(name, used, merger)}
    if missing and not trusted:
        raise UntrustedPluginError(
            f"{system} needs {', '.join(missing)} in {root / FOLDER}, which is "
            "code; if you trust it, add --trust-plugins (in Python, trust_plugins=True)"
        )
    import_plugins(verified(root, missing))


def _is_supplied(name: str, used: Plugins, merger: str) -> bool:
    sha = used[name]
    if is_user_dir(name):
        package = sys.modules.get(name.rstrip("/"))
        return any(checksum(Path(folder)) == sha for folder in getattr(package, "__path__", ()))
    kind = registry.registered_mergers().get(merger)
    if kind is None:
        return False
    if merger in registry.RESERVED or kind in registry.mergers_from(sha):
        return True
    file = Path(registry.file_of(kind))  # as after a plain `import mine`
    return file.is_file() and checksum(file) in used.values()
