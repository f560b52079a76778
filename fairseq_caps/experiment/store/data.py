"""Getting a recipe's [data] into the run folder, from a prepared folder or from a raw corpus."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_caps import files
from fairseq_caps.corpora import EvalSet, Prepared, folder, known, options, pipeline, toy
from fairseq_caps.corpora.folder import MANIFEST, PreparedOtherwiseError
from fairseq_caps.corpora.prepared import prefixes_of
from fairseq_caps.corpora.steps.binary import read_sizes
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec.config import ResolvedConfig
from fairseq_caps.experiment.store.run import DATA, Run

_SYNTHETIC = "synthetic"
_UNKNOWN_VOCABULARY = 64_000
_PATHS = ("train", "valid", "test", "data_dir", "subword_model", "data_bin")


@dataclass(frozen=True)
class PreparedFolder:
    folder: Path

    def splits(self) -> dict[str, str]:
        """Map each set's name to its split in the data-bin. The validation set is first."""
        data = Prepared(self.folder)
        return {eval_set.name: eval_set.split for eval_set in (data.valid, *data.tests)}

    def write_to(self, out: Path, version: int | None, *, overwrite: bool) -> None:
        data = Prepared(self.folder)
        if data.folder.resolve() != out.resolve():
            folder.remove_listed(out)
            for name in (*data.manifest["files"], MANIFEST):  # the manifest last
                files.link_or_copy(data.folder / name, out / name)

    def change_since(self, data: Prepared) -> str | None:
        """Say how the inputs have changed. That they are gone is no change: the run may move."""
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

    def write_to(self, out: Path, version: int | None, *, overwrite: bool) -> None:
        """Prepare the corpus; with `version`, by that earlier version of the preprocessing."""
        if self.synthetic_text:
            toy.write_corpus(self.synthetic_text)
        job = options.resolve(self.name, **self.options, overwrite=overwrite)
        pipeline.prepare_folder(job if version is None else job.remaking(version), out)

    def change_since(self, data: Prepared) -> str | None:
        reads_user_files = known.definitions()[self.name].reads_own_files
        reads_user_files |= "data_dir" in self.options or "subword_model" in self.options
        if reads_user_files and not self.synthetic_text:
            try:  # on a finished folder, this only compares
                pipeline.prepare_folder(options.resolve(self.name, **self.options), data.folder)
            except PreparedOtherwiseError as error:
                return error.change
            except UsageError:  # the inputs are gone
                pass
        return None


Source = PreparedFolder | RawCorpus


def prepare_or_check(run: Run, source: Source, *, is_reused: bool = False) -> Prepared:
    """Prepare the data, unless models were trained on it: then only check that it is the same."""
    out = run.root / DATA
    if run.fingerprint is None or not any((out / "data-bin").glob("train.*.bin")):
        try:
            version = run.preprocessing_version if run.fingerprint or is_reused else None
            source.write_to(out, version, overwrite=run.fingerprint is None)
            change = None
        except PreparedOtherwiseError as error:
            change = error.change
    else:
        change = source.change_since(Prepared(out))
    if change:
        raise UsageError(f"the data of this run was prepared {change}; give another --out")
    data = run.open_data()
    tests = [test.name for test in data.tests]
    run.config.check_data(data.valid.name, tests, joint=data.joint, lowercase=data.lowercase)
    return data


def sizes_of(data: Prepared, eval_set: EvalSet) -> list[tuple[int, ...]]:
    """Count the tokens on both sides of each of a set's pairs."""
    return list(zip(*map(read_sizes, prefixes_of(data, eval_set.split)), strict=True))


def vocabulary_size(table: dict[str, Any], base: Path) -> int:
    """Tell from a recipe's [data] how large its vocabulary is, before the corpus is prepared."""
    if type(size := table.get("vocab_size")) is int:
        return size
    place = table.get("data_bin", f"{table.get('prepared')}/data-bin")
    data_bin = base / Path(str(place)).expanduser()
    sizes = [path.read_bytes().count(b"\n") for path in data_bin.glob("dict.*.txt")]
    return max(sizes, default=_UNKNOWN_VOCABULARY)


def source_of(config: ResolvedConfig, base: Path, root: Path, data_dir: Path | None) -> Source:
    """Read [data], and check it against the rest of the recipe. Its paths start at `base`."""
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
