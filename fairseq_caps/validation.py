"""Options checked by pydantic, with its errors turned into our one-line ones."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import pydantic

from fairseq_caps.errors import OptionError, UsageError

Keys = tuple[str, ...]  # where an option is: the tables around it, then its name
Model = TypeVar("Model", bound="Options")

_EXPECTED = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "string_type": "text",
    "list_type": "a list",
    "tuple_type": "a list",
    "dict_type": "a table",
    "model_type": "a table",
    "literal_error": "{expected}",
    "greater_than_equal": "{ge} or more",
    "less_than_equal": "{le} or less",
    "too_short": "at least {min_length} in the list",
}


class _UnknownKeyError(ValueError):
    """Its arguments are the key, and what to use instead."""


class Options(pydantic.BaseModel):
    """A table of options. Nothing is converted: "8" is not a number, nor a list a tuple."""

    model_config = pydantic.ConfigDict(strict=True, frozen=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in values if isinstance(values, dict) else ():
            if key not in known:
                raise _UnknownKeyError(key, suggest(key, known))
        return values


def suggest(name: str, known: Sequence[str]) -> str:
    """Say which of the `known` names to use in place of an unknown one."""
    closest = difflib.get_close_matches(name, known)
    return f"did you mean {closest[0]}?" if closest else f"use {', '.join(known)}"


def expecting(description: str) -> pydantic.WrapValidator:
    """Make a validator that gives each failure before it in an `Annotated` the same reason."""

    def check(value: Any, inner: Callable[[Any], Any]) -> Any:
        try:
            return inner(value)
        except pydantic.ValidationError:
            raise ValueError(f"expected {description}") from None

    return pydantic.WrapValidator(check)


Count = Annotated[int, pydantic.Field(ge=1), expecting("a whole number of 1 or more")]


def validate(
    model: type[Model], values: Mapping[str, Any], spell: Callable[[Keys], str] = ".".join
) -> Model:
    """Check `values`, and raise the first fault. `spell` gives an option's name for the user.

    In a validator, the text of a ValueError becomes the reason of an OptionError, whose value is
    the input's repr. A UsageError is raised as it is.
    """
    try:
        return model.model_validate(dict(values))
    except pydantic.ValidationError as error:
        faults = error.errors()
    # An item of a list goes by the list's name.
    places = [tuple(key for key in fault["loc"] if isinstance(key, str)) for fault in faults]
    fault, context = faults[0], faults[0].get("ctx", {})
    cause = context.get("error")
    if isinstance(cause, _UnknownKeyError):
        key, hint = cause.args
        raise UsageError(f"{spell((*places[0], key))} is an unknown key; {hint}")
    if isinstance(cause, UsageError):
        raise cause
    if fault["type"] == "missing":
        missing = [spell(places[i]) for i, other in enumerate(faults) if other["type"] == "missing"]
        raise UsageError(f"{', '.join(missing)} {'are' if missing[1:] else 'is'} missing")
    if expected := _EXPECTED.get(fault["type"]):
        cause = f"expected {expected.format(**context)}"
    raise OptionError(spell(places[0]), repr(fault["input"]), str(cause or fault["msg"]))
