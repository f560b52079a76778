"""A folder that `fairseq-preprocess` made, and the subword models that go with it. Only read."""

import functools
from collections import Counter
from pathlib import Path

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.steps import binary, subwords
from fairseq_caps.corpora.steps.pieces import Pieces
from fairseq_caps.errors import OptionError, UsageError

_IDS_AT_A_TIME = 1 << 22


class Side:
    """One language of the data-bin."""

    def __init__(self, job: PrepareJob, lang: str) -> None:
        assert job.data_bin
        self.lang, self._folder, self._langs = lang, job.data_bin, job.settings.langs
        self.model = job.subword_models[0 if lang == job.settings.source_lang else -1]
        self.dictionary_file = self._folder / f"dict.{lang}.txt"
        if not self._folder.is_dir():
            raise OptionError("--data-bin", self._folder, "there is no such folder")
        if not self.dictionary_file.is_file():
            others = ", ".join(sorted(path.name for path in self._folder.glob("dict.*")))
            reason = f"it has no {self.dictionary_file.name}" + f", only {others}" * bool(others)
            raise OptionError("--data-bin", self._folder, reason)

    def split(self, name: str) -> Path | None:
        """Find a split's prefix as fairseq does, which also takes the reverse direction's files."""
        for langs in self._langs, self._langs[::-1]:
            prefix = binary.split_prefix(self._folder, name, self.lang, langs)
            if all(Path(f"{prefix}.{suffix}").is_file() for suffix in ("bin", "idx")):
                return prefix
        return None

    @functools.cached_property
    def dictionary(self) -> binary.Dictionary:
        return binary.Dictionary(self.dictionary_file)

    @functools.cached_property
    def merges(self) -> list[list[str]] | None:
        codes = subwords.read_codes(self.model)
        return codes[1] if codes else None

    @functools.cached_property
    def pieces(self) -> Pieces | None:
        try:
            return Pieces(self.model) if self.merges is None else None
        except UsageError:
            reason = "this is neither a sentencepiece .model nor codes of subword-nmt or fastBPE"
            raise OptionError("--subword-model", self.model, reason) from None

    @property
    def model_size(self) -> int:
        return len(self.pieces or self.merges or ())

    @functools.cached_property
    def counts(self) -> Counter[str]:
        """Count each symbol in the training split, or without one take the dictionary's counts."""
        symbols, train = self.dictionary.symbols, self.split("train")
        counts = Counter[str]()
        found = self._count_ids(train) if train else self.dictionary.counts
        for symbol, count in zip(symbols, found, strict=True):
            if count and symbol in self.dictionary.ids:
                counts[symbol] += count
        return counts

    @property
    def vocabulary(self) -> set[str]:
        """Give the symbols that a model has seen in this language, as far as one can tell."""
        return set(self.counts if self.split("train") else self.dictionary.ids)

    def sample(self, name: str, size: int) -> list[str]:
        """Take about `size` evenly spaced lines of a split, but none with an unknown symbol."""
        if not (prefix := self.split(name)):
            return []
        self._count_ids(prefix)
        lines = self.dictionary.read(prefix, step=len(binary.read_sizes(prefix)) // size + 1)
        return [line for line in lines if line and binary.SPECIALS[binary.UNK] not in line]

    def _count_ids(self, prefix: Path) -> list[int]:
        """Count each id, and refuse a split that is damaged or has another dictionary."""
        import numpy

        (id_type, sizes), path = binary.read_index(prefix), Path(f"{prefix}.bin")
        if path.stat().st_size != sum(sizes) * numpy.dtype(id_type).itemsize:
            raise UsageError(f"{path} is damaged: it is not as long as its .idx file says")
        counts = numpy.zeros(self.dictionary.size, dtype=numpy.int64)
        with open(path, "rb") as file:
            while len(ids := numpy.fromfile(file, id_type, _IDS_AT_A_TIME)):
                if ids.min() < 0 or ids.max() >= len(counts):
                    raise UsageError(
                        f"{path} was binarised with a larger dictionary than "
                        f"{self.dictionary_file}, which has {len(counts):,} symbols"
                    )
                counts += numpy.bincount(ids.astype(numpy.int64), minlength=len(counts))
        if counts[binary.EOS] < len(sizes):
            raise UsageError(f"{path} is damaged: some lines lack the end of the sentence")
        return counts.tolist()


def sides(job: PrepareJob) -> list[Side]:
    return [Side(job, lang) for lang in job.settings.langs]


def inputs(job: PrepareJob) -> tuple[list[Path], list[Path]]:
    """List the dictionaries, and the files of the training split if that is to be kept."""
    both, split = sides(job), []
    for side in () if job.train else both:
        if not (prefix := side.split("train")):
            name = f"train.{'-'.join(job.settings.langs)}.{side.lang}"
            reason = f"it has no {name}.bin with its .idx; give the training text with --train"
            raise OptionError("--data-bin", job.data_bin, reason)
        if more := side.split("train1"):
            raise UsageError(
                f"{more}.bin continues the training split, and only one part can be kept; give "
                "all the training text with --train"
            )
        split += [Path(f"{prefix}.{suffix}") for suffix in ("bin", "idx")]
    return [side.dictionary_file for side in both], split
