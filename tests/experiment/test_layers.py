"""Imports point one way, and only fairseq's back end knows fairseq."""

import ast
import graphlib
from pathlib import Path

import pytest

from fairseq_caps import experiment

ROOT = Path(experiment.__file__).parent
BELOW = {
    "spec": [],
    "store": ["spec"],
    "launch": ["store", "spec"],
    "backends": ["launch", "store", "spec"],
    "report": ["store", "spec"],
}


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
    names = {name for path in (ROOT / layer).rglob("*.py") for name in imports(path)}
    internal = {name for name in names if is_within(name, [experiment.__name__])}
    assert internal
    assert {name for name in internal if not is_within(name, allowed)} == set()


def test_the_runner_reaches_fairseq_only_through_the_seam():
    behind = ["fairseq", "fairseq_cli", f"{experiment.__name__}.backends.fairseq"]
    users = {
        path.relative_to(ROOT).parts[0]
        for path in ROOT.rglob("*.py")
        if any(is_within(name, behind) for name in imports(path))
    }
    assert users == {"backends"}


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
