import re
import shutil
from dataclasses import field, make_dataclass
from typing import Literal, Optional

import pytest

from fairseq_caps.routing import Merger, register_merger

pytestmark = pytest.mark.usefixtures("registry")


def with_option(name, kind, *default):
    option = (name, kind, *(field(default=value) for value in default))
    return type("Mine", (Merger,), {"Options": make_dataclass("Options", [option])})


def test_a_name_that_is_not_registered_is_never_routed_as_another(registry):
    with pytest.raises(ValueError, match=r"dynamic, em, .*, uniform, or .* FAIRSEQ_CAPS_PLUGINS"):
        registry.merger_named("halved")


def test_the_environment_names_files_and_a_copy_counts_once(
    registry, tutorial, tmp_path, monkeypatch
):
    copy = shutil.copy(tutorial / "mine.py", tmp_path / "my copy.txt")
    monkeypatch.setenv("FAIRSEQ_CAPS_PLUGINS", f"{tutorial}/mine.py::{copy}:{tutorial}/weighted.py")
    added = registry.registered_mergers().keys() - registry.built_in_mergers().keys()
    assert added == {"halved", "weighted"}
    assert not list(tutorial.glob("__pycache__"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "FAIRSEQ_CAPS_PLUGINS=.*mine.py: no such file"),
        ("\nimport nowhere", "mine.py, line 2: ModuleNotFoundError: No module named 'nowhere'"),
        ("\n\ndef f(:", r"mine.py: SyntaxError: .*line 3"),
        ("@register_merger\nclass A(Merger): pass", "needs a name of one word"),
        ("@register_merger('a b')\nclass A(Merger): pass", "needs a name of one word"),
        ("@register_merger('a')\nclass A: pass", "must be a subclass of Merger"),
        ("@register_merger('em')\nclass A(Merger): pass", ": the name em is taken by EMBlock"),
        ("@register_merger('a')\nclass A(Merger):\n class Options:\n  x: int = 1", "@dataclass"),
    ],
)
def test_a_faulty_plugin_gets_one_line(registry, tmp_path, monkeypatch, text, cause):
    if text:
        text += "\n"
        (tmp_path / "mine.py").write_text(text, encoding="utf-8-sig")
    monkeypatch.setattr("builtins.Merger", Merger, raising=False)
    monkeypatch.setattr("builtins.register_merger", register_merger, raising=False)
    monkeypatch.setenv("FAIRSEQ_CAPS_PLUGINS", str(tmp_path / "mine.py"))
    with pytest.raises(ValueError, match=cause) as raised:
        registry.registered_mergers()
    assert "\n" not in str(raised.value)


def test_two_files_cannot_share_a_name(registry, tutorial, tmp_path):
    registry.import_plugin(tutorial / "mine.py")
    (tmp_path / "mine.py").write_text((tutorial / "mine.py").read_text().replace("2", "3"))
    with pytest.raises(ValueError, match=f"taken by Halved in {re.escape(str(tutorial))}"):
        registry.import_plugin(tmp_path / "mine.py")


def test_a_class_can_be_defined_again(registry):
    for default in (1, 2):
        register_merger("mine")(with_option("rank", int, default))
    assert registry.merger_named("mine")(8, 2).options.rank == 2


@pytest.mark.parametrize(
    ("kind", "default", "given", "expected"),
    [
        (int, 1, "7", 7),
        (float, 1.0, "1e-3", 0.001),
        (float, 1.0, 2, 2.0),
        (str, "a", "7", "7"),
        (bool, False, True, True),
        (int | None, 1, None, None),
        (Optional[float], None, "2", 2.0),  # noqa: UP045
        (Literal["sum", "max"], "sum", "max", "max"),
        (Literal[1, 2], 1, "2", 2),
    ],
)
def test_an_option_gets_its_type(kind, default, given, expected):
    value = with_option("x", kind, default)(8, 2, x=given).options.x
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("kind", "default", "given", "reason"),
    [
        (int, 1, "2.5", "a whole number"),
        (int, 1, 2.5, "a whole number"),
        (int, 1, None, "a whole number"),
        (float, 1.0, "inf", "a finite number"),
        (bool, False, "no", "True or False"),
        (Literal["sum", "max"], "sum", "min", "one of sum, max"),
    ],
)
def test_a_wrong_value_is_named(kind, default, given, reason):
    with pytest.raises(ValueError, match=f"^x={given}: must be {reason}"):
        with_option("x", kind, default)(8, 2, x=given)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        (("x", list[int], None), "must be a bool, int"),
        (("x", int | str, 1), "must be a bool, int"),
        (("x", int), "needs a default"),
        (("x", bool, True), "must default to False"),
        (("positions", str, ""), "every merger has a setting of that name"),
        (("iterations", bool, False), "only one of them makes it a switch"),
    ],
)
def test_an_option_that_cannot_be_a_flag_is_refused(option, cause):
    with pytest.raises(ValueError, match=cause):
        register_merger("mine")(with_option(*option))
