"""pydantic's errors as our one-line ones."""

from typing import Annotated, Literal

import pydantic
import pytest

from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.validation import Count, Options, expecting, validate


class System(Options):
    flags: str = ""


class Study(Options):
    name: str
    jobs: Count
    rate: float = 0.1
    seeds: list[int] = pydantic.Field([1], min_length=1)
    protocol: Literal["nist", "sacrebleu"] = "nist"
    size: Annotated[int | Literal["auto"], expecting("a number or auto")] = "auto"
    systems: dict[str, System] = pydantic.Field(default_factory=dict)

    @pydantic.model_validator(mode="after")
    def _enough_seeds(self):
        if self.jobs > len(self.seeds):
            raise UsageError("more jobs than seeds")
        return self


def study(**changes):
    return validate(Study, {"name": "a", "jobs": 1, **changes})


def test_sound_values_pass():
    assert study(rate=1, systems={"em": {"flags": "-x"}}).systems["em"].flags == "-x"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"jobs": "8"}, "jobs='8': expected a whole number of 1 or more"),
        ({"jobs": True}, "jobs=True: expected a whole number of 1 or more"),
        ({"rate": True}, "rate=True: expected a number"),
        ({"seeds": [1, "2"]}, "seeds='2': expected a whole number"),
        ({"seeds": []}, "seeds=[]: expected at least 1 in the list"),
        ({"protocol": "x"}, "protocol='x': expected 'nist' or 'sacrebleu'"),
        ({"size": 1.5}, "size=1.5: expected a number or auto"),
        ({"systems": {"em": 3}}, "systems.em=3: expected a table"),
        (
            {"systems": {"em": {"flag": ""}}},
            "systems.em.flag is an unknown key; did you mean flags?",
        ),
        ({"systems": {"em": {"zzz": ""}}}, "systems.em.zzz is an unknown key; use flags"),
        ({"jobs": 2}, "more jobs than seeds"),
    ],
)
def test_fault_is_one_line(changes, message):
    with pytest.raises(UsageError) as caught:
        study(**changes)
    assert str(caught.value) == message


def test_errors_have_fields_in_the_callers_spelling():
    def spell(keys):
        return f"--{keys[-1]}"

    with pytest.raises(OptionError) as wrong:
        validate(Study, {"name": "a", "jobs": 0}, spell)
    assert (wrong.value.option, wrong.value.value) == ("--jobs", "0")
    with pytest.raises(UsageError, match="--name, --jobs are missing"):
        validate(Study, {}, spell)
    with pytest.raises(UsageError, match="--nmae is an unknown key; did you mean name"):
        validate(Study, {"nmae": "a"}, spell)
