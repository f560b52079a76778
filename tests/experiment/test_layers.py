"""Imports point one way: the runner -> report, launch -> store -> spec."""

import ast
import graphlib
from pathlib import Path

import pytest

from fairseq_caps import experiment

ROOT = Path(experiment.__file__).parent
BELOW = {"spec": [], "store": ["spec"], "launch": ["store", "spec"], "report": ["store", "spec"]}
# What spec/ may use beside itself. None of it reaches a disk or a process.
PURE = (
    *("collections", "dataclasses", "json", "math", "pydantic", "re", "shlex", "typing"),
    *("fairseq_caps.errors", "fairseq_caps.validation"),
    "fairseq_caps.routing.registry",  # about our own mergers
)


def imports(path):
    """Dotted names, those inside functions too; `from a import b` gives a.b."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize("layer", BELOW)
def test_a_layer_imports_only_those_below_it(layer):
    allowed = [f"{experiment.__name__}.{name}" for name in (layer, *BELOW[layer])]
    found = [(path.name, name) for path in (ROOT / layer).glob("*.py") for name in imports(path)]
    own = [(file, name) for file, name in found if is_within(name, [experiment.__name__])]
    assert own
    assert [(file, name) for file, name in own if not is_within(name, allowed)] == []


def test_spec_imports_nothing_that_reaches_a_disk_or_a_process():
    names = {name for path in (ROOT / "spec").glob("*.py") for name in imports(path)}
    allowed = [*PURE, f"{experiment.__name__}.spec"]
    assert {name for name in names if not is_within(name, allowed)} == set()


def test_no_modules_import_each_other():
    paths = {
        ".".join([experiment.__name__, *path.relative_to(ROOT).with_suffix("").parts]): path
        for path in ROOT.rglob("[!_]*.py")
    }
    graph = {
        module: {other for name in imports(path) for other in paths if is_within(name, [other])}
        for module, path in paths.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(paths)
