"""Decodings that were made after the one on which the verdict rests, each in afterwards/NAME."""

import dataclasses
import hashlib
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.corpora.reading.corpus import Segments
from fairseq_caps.errors import UsageError, check_format_version
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.store.records import Record, Versioned
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import AFTERWARDS

FORMAT_VERSION = 1
_RECORD = "decoding.json"


class NewSet(Record):
    segments: int
    checksums: list[str]  # of the source, then of each reference


class EvaluationRecord(Versioned):
    flags: list[str]  # over the recipe's
    sets: list[str]
    new_sets: dict[str, NewSet]  # those that are not the prepared data's
    warnings: list[str]


@dataclass(frozen=True)
class ExtraEvaluation:
    run: Run  # as this decoding sees it: with its flags, and its translations
    record: EvaluationRecord

    @classmethod
    def of(cls, run: Run, name: str, record: EvaluationRecord) -> "ExtraEvaluation":
        recipe = run.recipe.decoding_with(flags.parse(record.flags, name, flags.NOT_FOR_DECODING))
        config = dataclasses.replace(run.config, recipe=recipe)
        return cls(dataclasses.replace(run, config=config, afterwards=name), record)

    @property
    def name(self) -> str:
        return str(self.run.afterwards)

    @property
    def folder(self) -> Path:
        return self.run.root / AFTERWARDS / self.name

    def sets(self, data: Prepared) -> list[EvalSet]:
        prepared = {one.name: one for one in (data.valid, *data.tests)}
        return [prepared.get(name) or self._new_set(name) for name in self.record.sets]

    def save(self, new_sets: dict[str, Segments]) -> None:
        (self.folder / "sets").mkdir(parents=True, exist_ok=True)
        for name, segments in new_sets.items():
            for path, text in zip(self._paths(name), _texts(segments), strict=True):
                files.write_text(path, text)
        self.record.write(self.folder / _RECORD)

    def _paths(self, name: str) -> list[Path]:
        references = range(len(self.record.new_sets[name].checksums) - 1)
        return [
            self.folder / f"sets/{name}.{end}" for end in ("src", *map("ref{}".format, references))
        ]

    def _new_set(self, name: str) -> EvalSet:
        stored, paths = self.record.new_sets[name], self._paths(name)
        for path, checksum in zip(paths, stored.checksums, strict=True):
            if not path.is_file() or files.checksum(path) != checksum:
                raise UsageError(
                    f"{path} is missing or has changed; give the same decode command again, or "
                    f"delete {self.folder}"
                )
        return EvalSet(
            name=name, split="", source=paths[0], references=(*paths[1:],), segments=stored.segments
        )


def _texts(segments: Segments) -> list[str]:
    sides = (segments.source, *segments.references)
    return ["".join(f"{line}\n" for line in lines) for lines in sides]


def plan(
    run: Run, name: str, given: Flags, sets: dict[str, Segments | None], warnings: list[str]
) -> ExtraEvaluation:
    """A set is None if it is the prepared data's. A name is refused if it means something else."""
    new_sets = {
        key: NewSet(
            segments=len(one.source),
            checksums=[hashlib.sha256(text.encode()).hexdigest() for text in _texts(one)],
        )
        for key, one in sets.items()
        if one
    }
    record = EvaluationRecord(
        format_version=FORMAT_VERSION,
        flags=flags.words(dict(sorted(given.items()))),
        sets=list(sets),
        new_sets=new_sets,
        warnings=warnings,
    )
    for other in find_all(run):
        is_same = all(
            getattr(other.record, key) == getattr(record, key)
            for key in ("flags", "sets", "new_sets")
        )
        if other.name.lower() == name.lower() and not (is_same and other.name == name):
            raise UsageError(
                f"{other.folder} holds a decoding with other flags or sets; give another --name"
            )
    return ExtraEvaluation.of(run, name, record)


def find_all(run: Run) -> list[ExtraEvaluation]:
    found = []
    for path in sorted(run.root.glob(f"{AFTERWARDS}/*/{_RECORD}")):
        check_format_version(path, Versioned.read(path).format_version, FORMAT_VERSION)
        found.append(ExtraEvaluation.of(run, path.parent.name, EvaluationRecord.read(path)))
    return found
