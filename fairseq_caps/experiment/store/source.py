"""Where a recipe's [data] comes from: a prepared folder, or a corpus with `prepare`'s options."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_caps.corpora import Prepared, folder, known, options, pipeline, toy
from fairseq_caps.corpora.folder import MANIFEST, PreparedOtherwiseError
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.store.copying import link_or_copy

_SYNTHETIC = "synthetic"
_PATHS = ("train", "valid", "test", "data_dir", "subword_model")


@dataclass(frozen=True)
class PreparedFolder:
    folder: Path

    def splits(self) -> dict[str, str]:
        """fairseq's split of each set, by name. The validation set is first."""
        data = Prepared(self.folder)
        return {one.name: one.split for one in (data.valid, *data.tests)}

    def write_to(self, out: Path, rules: int | None, *, overwrite: bool) -> None:
        given = Prepared(self.folder)
        if given.folder.resolve() != out.resolve():
            folder.remove_listed(out)
            for name in (*given.manifest["files"], MANIFEST):  # the manifest last
                link_or_copy(given.folder / name, out / name)

    def change_since(self, data: Prepared) -> str | None:
        """Inputs that are gone are no matter, for the run may have moved. Changed ones are."""
        if self.folder.exists() and Prepared(self.folder).fingerprint != data.fingerprint:
            return f"from another version of {self.folder}"
        return None


@dataclass(frozen=True)
class RawCorpus:
    name: str
    options: dict[str, Any]
    synthetic_text: Path | None  # where the grammar's text goes

    def splits(self) -> dict[str, str]:
        resolved = options.resolve(self.name, **self.options)
        return {resolved.valid: "valid", **{name: name for name in resolved.tests}}

    def write_to(self, out: Path, rules: int | None, *, overwrite: bool) -> None:
        """With `rules`, it is made as it was made before, for this run or another."""
        if self.synthetic_text:
            toy.write_corpus(self.synthetic_text)
        job = options.resolve(self.name, **self.options, overwrite=overwrite)
        pipeline.prepare_folder(job if rules is None else job.remaking(rules), out)

    def change_since(self, data: Prepared) -> str | None:
        is_own = known.definitions()[self.name].reads_own_files
        is_own |= "data_dir" in self.options or "subword_model" in self.options
        if is_own and not self.synthetic_text:
            try:  # on a finished folder, this only compares
                pipeline.prepare_folder(options.resolve(self.name, **self.options), data.folder)
            except PreparedOtherwiseError as error:
                return error.change
            except UsageError:  # the inputs are gone
                pass
        return None


Source = PreparedFolder | RawCorpus


def source_of(config: ResolvedConfig, base: Path, root: Path, data_dir: Path | None) -> Source:
    """Check [data] against the rest of the recipe. Paths in it start at `base`."""
    table = dict(config.recipe.data)
    if "prepared" in table:
        if len(table) > 1 or not isinstance(table["prepared"], str) or data_dir:
            raise UsageError("[data] prepared names a folder, and takes no other setting")
        return PreparedFolder(base / os.path.expanduser(table["prepared"]))
    corpus = table.pop("corpus", None)
    choices = (*known.definitions(), _SYNTHETIC)
    if corpus not in choices:
        raise UsageError(f"[data] needs prepared, or a corpus among {', '.join(choices)}")
    if "overwrite" in table:
        raise UsageError("[data] overwrite: a run never replaces data that it has trained on")
    table |= {key: _starting_at(base, table[key]) for key in _PATHS if key in table}
    text = root / "text" if corpus == _SYNTHETIC else None
    if text:
        corpus, splits = "custom", {split: text / split for split in toy.SPLITS}
        table = {"vocab_size": 540, **table, "source_lang": "en", "target_lang": "de", **splits}
    if data_dir:
        table["data_dir"] = data_dir.absolute()
    try:
        resolved = options.resolve(corpus, **table)
    except UsageError as error:
        raise UsageError(f"[data]: {error}") from None
    settings = resolved.settings
    config.check_data(
        resolved.valid, resolved.tests, joint=settings.joint, lowercase=settings.lowercase
    )
    return RawCorpus(corpus, table, text)


def _starting_at(base: Path, value: Any) -> Any:
    if isinstance(value, list):
        return [_starting_at(base, item) for item in value]
    if not isinstance(value, str):
        return value  # for `resolve` to refuse
    if named := re.fullmatch(r"([\w.-]+)=(.+)", value, re.S):
        return f"{named[1]}={base / os.path.expanduser(named[2])}"
    return base / os.path.expanduser(value)
