"""The mergers by name, and the users' files that add to them."""

import functools
import hashlib
import os
import re
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.routing.merger import Merger
from fairseq_caps.routing.options import declared

PLUGINS_VARIABLE = "FAIRSEQ_CAPS_PLUGINS"
DEFAULT_MERGER, DEFAULT_POSITIONS = "em", "EDtop,Dectop"
# A plugin may be older than any other merger of ours, so it keeps a name that both have.
RESERVED = ("em", "dynamic", "uniform")

_Class = TypeVar("_Class", bound=type[Merger])
_mergers: dict[str, type[Merger]] = {}
_plugins: dict[str, list[type[Merger]]] = {}  # what each imported file registered, by its SHA-256


def register_merger(name: str) -> Callable[[_Class], _Class]:
    """Register the decorated class, so that `--caps-routing NAME` chooses it."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.+-]*", name):
        raise UsageError(f'register_merger needs a name of one word, such as "mine", not {name!r}')

    def register(merger: _Class) -> _Class:
        if not (isinstance(merger, type) and issubclass(merger, Merger)):
            raise UsageError(f"the merger {name} must be a subclass of Merger")
        gives_way = name in built_in_mergers() and name not in RESERVED
        if name in _mergers and not gives_way and _origin(_mergers[name]) != _origin(merger):
            raise UsageError(f"the name {name} is taken by {_origin(_mergers[name])}")
        if vars(merger).get("name", name) != name:
            raise UsageError(f"{_origin(merger)} is named {merger.name}, so it cannot be {name}")
        if "__dataclass_fields__" not in vars(merger.Options):
            raise UsageError(f"{merger.Options.__qualname__} needs the decorator @dataclass")
        _check_shared_flags(name, merger)
        merger.name = name
        _mergers[name] = merger
        return merger

    return register


def _origin(merger: type[Merger]) -> str:
    """Name the class and its file. Both stay the same when a notebook defines the class again."""
    return f"{merger.__name__} in {file_of(merger)}"


def file_of(merger: type[Merger]) -> str:
    """Return the file that defines the merger, or its module's name if that has no file."""
    file = getattr(sys.modules.get(merger.__module__), "__file__", None)
    return os.path.realpath(file) if file else merger.__module__


def _check_shared_flags(name: str, merger: type[Merger]) -> None:
    is_switch = {key: option.type is bool for key, option in declared(merger.Options).items()}
    for other in _mergers.values():
        for key, option in declared(other.Options).items():
            if other.name != name and key in is_switch and is_switch[key] != (option.type is bool):
                raise UsageError(
                    f"{name} and {other.name} would share a flag for the option {key}, but only "
                    "one of them makes it a switch; rename it"
                )


def built_in_mergers() -> dict[str, type[Merger]]:
    """Return the mergers that come with the package, without importing any plugin."""
    prefix = "fairseq_caps."
    return {name: kind for name, kind in _mergers.items() if kind.__module__.startswith(prefix)}


def registered_mergers() -> dict[str, type[Merger]]:
    """Return all mergers, after importing the plugin files that the environment names."""
    _import_files(tuple(plugin_paths()))
    return dict(sorted(_mergers.items()))


def plugin_paths() -> list[Path]:
    paths = os.environ.get(PLUGINS_VARIABLE, "").split(os.pathsep)
    return [Path(os.path.expanduser(path)) for path in paths if path]


@functools.cache  # so a file that is edited meanwhile does not change a running program
def _import_files(paths: tuple[Path, ...]) -> None:
    for path in paths:
        if path.is_file():
            import_plugin(path)
        elif not path.is_dir():  # a folder is a --user-dir, which the fairseq adapter imports
            reason = f"no such file (put {os.pathsep} between several)"
            raise OptionError(PLUGINS_VARIABLE, path, reason)


def merger_named(name: str) -> type[Merger]:
    mergers = registered_mergers()
    if name not in mergers:
        raise OptionError(
            "routing",
            name,
            f"must be one of {', '.join(mergers)}, or a merger from a file in {PLUGINS_VARIABLE}",
        )
    return mergers[name]


def import_plugin(path: Path) -> None:
    """Run a user's file once, however many copies of it are named. It leaves no bytecode."""
    source = path.read_bytes()
    checksum = hashlib.sha256(source).hexdigest()
    if checksum in _plugins and _plugins[checksum] == mergers_from(checksum):
        return
    name, before = f"fairseq_caps_plugin_{checksum[:16]}", list(_mergers.values())
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = file = os.path.realpath(path)
    _plugins[checksum] = []  # the file may ask for the mergers, and so come here again
    try:
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        del _plugins[checksum]
        message = describe_fault(error, file)
        if isinstance(error, ImportError) and (path.parent / f"{error.name}.py").exists():
            message += "; a plugin of several files must be a folder"
        raise UsageError(message) from error
    _plugins[checksum] = [kind for kind in _mergers.values() if kind not in before]


def mergers_from(checksum: str) -> list[type[Merger]]:
    """Return the mergers that the file with this SHA-256 registered, less any since replaced."""
    return [kind for kind in _plugins.get(checksum, ()) if kind in _mergers.values()]


def describe_fault(error: Exception, plugin: str) -> str:
    """Describe an error in one line, with the last place that it passed in the user's plugin."""
    place = plugin
    for frame in traceback.extract_tb(error.__traceback__):
        if Path(os.path.realpath(frame.filename)).is_relative_to(plugin):
            place = f"{frame.filename}, line {frame.lineno}"
    kind = "" if isinstance(error, UsageError) else f"{type(error).__name__}: "
    return f"{place}: {kind}{' '.join(str(error).split())}"
