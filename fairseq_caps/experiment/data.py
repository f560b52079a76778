"""A recipe's [data] table: getting the prepared corpus into the run folder, and keeping it."""

import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_caps import corpora, files
from fairseq_caps.corpora import Prepared, options, toy
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.folder import DATA, Run, Setup
from fairseq_caps.experiment.recipe import Recipe
from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.text.lines import read_lines

_SYNTHETIC = "synthetic"
_PATHS = ("train", "valid", "test", "data_dir")
_NOT_DECIDING = ("data_dir", "workers", "quiet", "prepared")  # the last is known by its content


def deciding(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in _NOT_DECIDING}


@dataclass(frozen=True)
class Source:
    """Where a run's data comes from: a corpus with `prepare`'s options, or a prepared folder."""

    corpus: str | None
    settings: dict[str, Any]
    prepared: Path | None = None
    synthetic: Path | None = None  # where the grammar's text goes

    @classmethod
    def of(cls, setup: Setup, base: Path, root: Path, data_dir: Path | None) -> "Source":
        """Check the table against the rest of the recipe. Paths in it start at `base`."""
        table = dict(setup.recipe.data)
        if "prepared" in table:
            if len(table) > 1 or not isinstance(table["prepared"], str) or data_dir:
                raise UsageError("[data] prepared names a folder, and takes no other setting")
            return cls(None, {}, prepared=base / os.path.expanduser(table["prepared"]))
        corpus = table.pop("corpus", None)
        known = (*options.DEFAULTS, _SYNTHETIC)
        if corpus not in known:
            raise UsageError(f"[data] needs prepared, or a corpus among {', '.join(known)}")
        if "overwrite" in table:
            raise UsageError("[data] overwrite: a run never replaces data that it has trained on")
        table |= {key: _from(base, table[key]) for key in _PATHS if key in table}
        text = root / "text" if corpus == _SYNTHETIC else None
        if text:
            corpus, splits = "custom", {split: text / split for split in toy.SPLITS}
            table = {"vocab_size": 540, **table, "source_lang": "en", "target_lang": "de", **splits}
        if data_dir:
            table["data_dir"] = data_dir.absolute()
        try:
            plan = options.resolve(corpus, **table)
        except UsageError as error:
            raise UsageError(f"[data]: {error}") from None
        _check_fit(setup, plan.tests, plan.settings.joint, plan.settings.lowercase)
        return cls(corpus, table, synthetic=text)

    def splits(self) -> tuple[str, dict[str, str]]:
        """The validation set's name, and the split of each set. Only `prepared` is read."""
        if self.prepared:
            data = Prepared(self.prepared)
            return data.valid.name, {one.name: one.split for one in (data.valid, *data.tests)}
        plan = options.resolve(str(self.corpus), **self.settings)
        return plan.valid, {plan.valid: "valid", **{name: name for name in plan.tests}}

    def commands(self, root: Path) -> list[str]:
        """What `ensure` does, for a shell."""
        if self.prepared:
            copy = ["cp", "-R", f"{self.prepared}/.", str(root / DATA)]
            return [shlex.join(["mkdir", "-p", str(root)]), shlex.join(copy)]
        argv = ["fairseq-caps", "prepare", str(self.corpus), "--out", str(root / DATA)]
        for key, value in self.settings.items():
            values = value if isinstance(value, list) else [value]
            if key == "columns":
                values = [",".join(map(str, values))]
            if value is False:
                argv += ["--no-lowercase"] * (key == "lowercase")
            else:
                argv += [options.flag(key), *(str(one) for one in values if one is not True)]
        first = (
            [[sys.executable, "-m", toy.__name__, str(self.synthetic)]] if self.synthetic else []
        )
        return [shlex.join(command) for command in (*first, argv)]


def ensure(run: Run, source: Source) -> Prepared:
    """Prepare the data, unless models were trained on it: then only check that it is the same."""
    out = run.root / DATA
    if run.fingerprint is None or not any((out / "data-bin").glob("train.*.bin")):
        data = _make(source, out)
    else:
        data = Prepared(out)
        _check_inputs(data, source)
    if run.fingerprint not in (None, data.fingerprint):
        raise UsageError(f"{out} is not the data on which this run's models were trained")
    _check_fit(run.setup, tuple(one.name for one in data.tests), data.joint, data.lowercase)
    _check_tokenizer(run.setup.recipe, data)
    return data


def _make(source: Source, out: Path) -> Prepared:
    if source.prepared:
        given = Prepared(source.prepared)
        if given.folder.resolve() != out.resolve():
            shutil.rmtree(out, ignore_errors=True)
            for name in (*given.manifest["files"], "manifest.json"):  # the manifest last
                link(given.folder / name, out / name)
        return Prepared(out)
    if source.synthetic:
        toy.write_corpus(source.synthetic)
    return corpora.prepare(str(source.corpus), out, **source.settings, overwrite=True)


def link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)  # takes no room, and nothing ever writes into a finished file
    except OSError:
        with files.atomic(target) as partial:
            shutil.copyfile(source, partial)


def _check_inputs(data: Prepared, source: Source) -> None:
    """Inputs that are gone are no matter, for the folder may have moved. Changed ones are."""
    change = None
    if source.prepared:
        if source.prepared.exists() and Prepared(source.prepared).fingerprint != data.fingerprint:
            change = f"from another version of {source.prepared}"
    elif not source.synthetic:
        change = _changed_file(data, source)
    if change:
        raise UsageError(f"the data of this run was prepared {change}; give another --out")


def _changed_file(data: Prepared, source: Source) -> str | None:
    if source.corpus in ("custom", "nist-zh-en") or "data_dir" in source.settings:
        try:  # on a finished folder, this only compares
            corpora.prepare(str(source.corpus), data.folder, **source.settings)
        except UsageError as error:
            if found := re.search(r" was prepared (.*); name another folder", str(error), re.S):
                return found[1]
    return None


def _check_fit(setup: Setup, tests: tuple[str, ...], joint: bool, lowercase: bool) -> None:
    recipe = setup.recipe
    for name in recipe.endpoint:
        if name not in tests:
            raise UsageError(
                f"[score] endpoint names {name}, but the data's test sets are "
                f"{', '.join(tests) or 'none'}"
            )
    if lowercase and not (recipe.lowercase or recipe.protocol == "nist"):
        raise UsageError("the data is lower-cased and the score is not; set [score] lowercase")
    if not joint and any("--share-all-embeddings" in setup.flags_of(s) for s in recipe.systems):
        raise UsageError('--share-all-embeddings needs [data] vocab = "joint"')


def _check_tokenizer(recipe: Recipe, data: Prepared) -> None:
    """Unsplit, even a perfect translation into Japanese or Thai has a BLEU of zero."""
    protocol = Protocol(recipe.protocol, recipe.lowercase, recipe.tokenize, data.target_lang)
    _, notices = protocol.settled(read_lines(data.valid.references[0]), None)
    if any(notice.code == "tokenizer" for notice in notices):
        raise UsageError(
            "the references are written without spaces, and BLEU's tokeniser cannot split them; "
            'under [score], set protocol = "sacrebleu" and tokenize = "char"'
        )


def _from(base: Path, value: Any) -> Any:
    if isinstance(value, list):
        return [_from(base, item) for item in value]
    if not isinstance(value, str):
        return value  # for `resolve` to refuse
    if named := re.fullmatch(r"([\w.-]+)=(.+)", value, re.S):
        return f"{named[1]}={base / os.path.expanduser(named[2])}"
    return base / os.path.expanduser(value)
