"""Which settings tell of their author's machine."""

import re

from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.flags import Flags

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
    """By the name of a flag or of a setting, or by a path in its value."""
    return bool(_PLACE.search(name) or _PATH.search(value))


def public(given: Flags) -> Flags:
    return {
        flag: values for flag, values in given.items() if not is_private(flag, " ".join(values))
    }


def without_folders(text: str) -> str:
    """The text with each absolute path cut to its last part, as in …/train.en."""
    return _FOLDERS.sub("…/", text)


def flags_text(given: Flags) -> str:
    """The flags as a report shows them."""
    return without_folders(flags.text(given))
