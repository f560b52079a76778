"""What `decode` makes after the translations on which the verdict rests, in afterwards/NAME."""

import dataclasses
import hashlib
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.corpora.reading.corpus import Segments
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.experiment.store.training import AFTERWARDS
from fairseq_caps.records import Record, Versioned, read_versioned

FORMAT_VERSION = 1
_RECORD = "decoding.json"


class NewSet(Record):
    segments: int
    checksums: list[str]  # of the source, then of each reference


class EvaluationRecord(Versioned):
    flags: list[str]  # they override the recipe's
    sets: list[str]
    new_sets: dict[str, NewSet]  # those that are not the prepared data's
    warnings: list[str]


@dataclass(frozen=True)
class ExtraEvaluation:
    run: Run  # as this evaluation sees it: with its flags, and its translations
    record: EvaluationRecord

    @classmethod
    def of(cls, run: Run, name: str, record: EvaluationRecord) -> "ExtraEvaluation":
        overrides = flags.parse(record.flags, name, flags.NOT_FOR_DECODING)
        config = dataclasses.replace(run.config, recipe=run.recipe.with_decode_flags(overrides))
        return cls(dataclasses.replace(run, config=config, evaluation=name), record)

    @property
    def name(self) -> str:
        return str(self.run.evaluation)

    @property
    def folder(self) -> Path:
        return self.run.root / AFTERWARDS / self.name

    def sets(self, data: Prepared) -> list[EvalSet]:
        prepared = {eval_set.name: eval_set for eval_set in (data.valid, *data.tests)}
        return [prepared.get(name) or self._open_new_set(name) for name in self.record.sets]

    def save(self, new_sets: dict[str, Segments]) -> None:
        (self.folder / "sets").mkdir(parents=True, exist_ok=True)
        for name, segments in new_sets.items():
            for path, text in zip(self._paths(name), _texts(segments), strict=True):
                files.write_text(path, text)
        self.record.write(self.folder / _RECORD)

    def _paths(self, name: str) -> list[Path]:
        references = len(self.record.new_sets[name].checksums) - 1
        suffixes = ["src", *(f"ref{number}" for number in range(references))]
        return [self.folder / f"sets/{name}.{suffix}" for suffix in suffixes]

    def _open_new_set(self, name: str) -> EvalSet:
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
    run: Run,
    name: str,
    overrides: Flags,
    set_names: list[str],
    new_sets: dict[str, Segments],
    warnings: list[str],
) -> ExtraEvaluation:
    """Describe an evaluation without storing it. Refuse a name that means another already."""
    record = EvaluationRecord(
        format_version=FORMAT_VERSION,
        flags=flags.words(dict(sorted(overrides.items()))),
        sets=set_names,
        new_sets={
            set_name: NewSet(
                segments=len(segments.source),
                checksums=[hashlib.sha256(text.encode()).hexdigest() for text in _texts(segments)],
            )
            for set_name, segments in new_sets.items()
        },
        warnings=warnings,
    )
    identity = {"flags", "sets", "new_sets"}
    for other in find_all(run):
        is_same = other.record.model_dump(include=identity) == record.model_dump(include=identity)
        if other.name.lower() == name.lower() and not (is_same and other.name == name):
            raise UsageError(
                f"{other.folder} holds a decoding with other flags or sets; give another --name"
            )
    return ExtraEvaluation.of(run, name, record)


def find_all(run: Run) -> list[ExtraEvaluation]:
    return [
        ExtraEvaluation.of(
            run, path.parent.name, read_versioned(path, EvaluationRecord, FORMAT_VERSION)
        )
        for path in sorted(run.root.glob(f"{AFTERWARDS}/*/{_RECORD}"))
    ]
