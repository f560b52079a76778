"""Keeping the paths of the author's machine out of reports and exports."""

import re
from pathlib import PurePath

from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.spec.recipe import Recipe

_PLACE = re.compile(
    r"(^|[-_])(data|dir|logdir|path|file|project|repo|init.method|pretrained.checkpoint|from.model)$"
)
_PATH = re.compile(r"""(^|[\s"'=:,])(/|~/|\.\.?/)\S""")
# Within quotation marks, or after a backslash, a folder's name may hold spaces.
_FOLDERS = re.compile(
    r"""(?<=["'])/[\w.][^"'\n]*/(?=[^/"'\n]+/?["'])"""
    r"""|(?<![^\s"'=:,(<>])/(?:[\w.](?:\\ |[^\s/"':,])*/+)+(?=[^\s/"'])"""
)


def is_private(name: str, value: str) -> bool:
    """Tell whether a flag or setting is named like a path, or has one in its value."""
    return bool(_PLACE.search(name) or _PATH.search(value))


def public(settings: Flags) -> Flags:
    return {
        flag: values for flag, values in settings.items() if not is_private(flag, " ".join(values))
    }


def without_folders(text: str) -> str:
    """Cut each absolute path in the text to its last part, as in …/train.en."""
    return _FOLDERS.sub("…/", text)


def origin(recipe: Recipe) -> str:
    """Name the model that a recipe starts from. A name on the hub has one slash, and keeps it."""
    name = recipe.origin or ""
    return (
        name if recipe.model and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) else PurePath(name).name
    )


def flags_text(settings: Flags) -> str:
    """Format flags as a report shows them."""
    return without_folders(flags.text(settings))
