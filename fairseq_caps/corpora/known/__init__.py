"""The corpora that `prepare` knows by name. Each is one module here, with a `DEFINITION`."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading.corpus import Corpus

# The options of a corpus that reads files which the user names.
OWN_FILES = dict.fromkeys(
    ("train", "valid", "test", "columns", "encoding", "pretokenized", "pretokenized_train")
)


@dataclass(frozen=True, kw_only=True)
class Definition:
    name: str
    about: str  # for --help
    locate: Callable[[PrepareJob], Corpus]
    options: dict[str, Any]  # those beyond the common ones, and other defaults for these
    required: tuple[str, ...] = ()  # options
    langs: tuple[str, ...] = ()  # source and target, unless they are options
    sets: tuple[str, ...] = ()  # validation, then the tests, unless the user names them
    lowercase_first: bool = False  # whether --lowercase comes before tokenising

    @property
    def reads_own_files(self) -> bool:
        return OWN_FILES.keys() <= self.options.keys()


@functools.cache
def definitions() -> dict[str, Definition]:
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    modules = map(importlib.import_module, names)
    return {module.DEFINITION.name: module.DEFINITION for module in modules}
