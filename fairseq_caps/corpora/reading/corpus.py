"""A corpus as the steps see it, whatever files it came in."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from fairseq_caps import files


@dataclass(frozen=True)
class Input:
    """A file, known by its checksum: it may move without counting as changed."""

    origin: str  # a path or an address
    checksum: str  # "sha256:..." or "md5:..."

    @classmethod
    def of(cls, path: Path, algorithm: str = "sha256") -> "Input":
        origin = bytes(path.absolute()).decode(errors="replace")  # the manifest is UTF-8
        return cls(origin, f"{algorithm}:{files.checksum(path, algorithm)}")


@dataclass(frozen=True)
class Bitext:
    """Training pairs whose files have been read through once, and checked."""

    name: str
    count: int
    pairs: Callable[[], Iterator[tuple[str, str]]]
    metadata: int = 0  # further pairs of lines, which are not sentences


@dataclass(frozen=True)
class Segments:
    """A validation or test set."""

    source: list[str]
    references: list[list[str]]


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """A corpus whose inputs are known. They are read or downloaded only if there is work to do."""

    train_inputs: list[Input]
    set_inputs: dict[str, list[Input]]  # by the name of the set, validation first
    read_train: Callable[[Path], list[Bitext]]  # takes a folder to unpack into
    read_set: Callable[[str], Segments]
    model_inputs: list[Input] = field(default_factory=list)  # the user's own subword model

    @property
    def inputs(self) -> list[dict[str, str]]:
        """List the inputs as the manifest does."""
        roles = [("training data", self.train_inputs), *self.set_inputs.items()]
        roles.append(("subword model", self.model_inputs))
        return [{"for": role, **asdict(file)} for role, inputs in roles for file in inputs]
