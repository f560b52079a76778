"""One call of `prepare`: what it is asked to do, and what it says while it works."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairseq_caps.corpora.settings import Settings
from fairseq_caps.display import progress


@dataclass(frozen=True, kw_only=True)
class PrepareJob:
    corpus: str
    settings: Settings
    valid: str
    tests: tuple[str, ...]  # a corpus may leave out those that it does not find
    train: tuple[Path, ...]  # the user's prefixes or tab-separated files
    places: dict[str, Path]  # the same, for validation and test sets by name
    data_dir: Path | None
    subword_models: tuple[Path, ...]  # the user's own: one for both languages, or one for each
    data_bin: Path | None  # the user's own
    stated: dict[str, bool]  # `raw` and `lowercase` if given, to be held against that data-bin
    cores: int
    overwrite: bool
    quiet: bool
    is_new: bool = True  # False if it remakes data that a model may have been trained on
    warnings: list[str] = field(default_factory=list)  # so far; the manifest keeps them

    def remaking(self, preprocessing_version: int) -> "PrepareJob":
        """Return a job that remakes an earlier folder as it was, without the newer refusals."""
        settings = self.settings
        if not settings.raw:  # version 1 had no raw text
            settings = settings.model_copy(update={"rules": preprocessing_version})
        return replace(self, settings=settings, is_new=False)

    def say(self, text: str) -> None:
        if not self.quiet:
            progress.say(text)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            progress.say(f"warning: {text}")

    @contextlib.contextmanager
    def task(self, title: str, total: int | None) -> Iterator[progress.Task]:
        start = time.monotonic()
        with progress.task(title, total, quiet=self.quiet) as show:
            yield show
        self.say(f"{title}: done in {time.monotonic() - start:.1f} s")
