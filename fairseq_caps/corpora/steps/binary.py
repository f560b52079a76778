"""fairseq's dictionary and memory-mapped data set, as files.

`fairseq-preprocess` builds a tensor for each line, and importing it takes seconds. The tests hold
these files to its own, byte for byte.
"""

import array
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.steps.blocks import mapped_blocks
from fairseq_caps.errors import UsageError

SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
EOS, UNK = 2, 3
_HEADER = struct.Struct("<9sQBQ")  # a mark, the version, the type of the ids, and the lines
_MARK = b"MMIDIDX\0\0"
# The array module's name for each type of id, by fairseq's number for it.
_TYPES = {1: "B", 2: "b", 3: "h", 4: "i", 5: "q", 8: "H", 9: "I", 10: "Q"}
_ENTRY = re.compile(r"(.*) (-?\d+)( #fairseq:overwrite)?\s*")

Encoded = tuple[bytes, bytes]  # the ids of some lines, and each line's length as int32


def write_dictionary(path: Path, counts: Mapping[str, int]) -> None:
    entries = [entry for entry in counts.items() if entry[0] not in SPECIALS]
    entries.sort(key=lambda entry: (-entry[1], entry[0]))
    fillers = (f"madeupword{number:04d}" for number in range(10_000))
    unused = (filler for filler in fillers if filler not in counts)
    entries += [(next(unused), 0) for _ in range(-(len(SPECIALS) + len(entries)) % 8)]
    path.write_bytes("".join(f"{symbol} {count}\n" for symbol, count in entries).encode())


class Dictionary:
    """fairseq's dictionary. Text that spells a special symbol is unknown, never padding or EOS."""

    def __init__(self, path: Path) -> None:
        self.symbols, self.counts = list(SPECIALS), [0] * len(SPECIALS)
        self.ids = dict.fromkeys(SPECIALS, 0)
        for number, line in enumerate(path.read_bytes().splitlines(), 1):
            try:
                entry = _ENTRY.fullmatch(line.decode())
            except UnicodeError:
                raise UsageError(f"{path}, line {number:,}: this is not UTF-8") from None
            if not entry:
                raise UsageError(f"{path}, line {number:,}: expected a symbol, a space and a count")
            if entry[1] in self.ids and not entry[3]:
                raise UsageError(
                    f"{path}, line {number:,}: fairseq has {entry[1]} already, and would refuse it"
                )
            self.ids[entry[1]] = len(self.symbols)
            self.symbols.append(entry[1])
            self.counts.append(int(entry[2]))
        for symbol in SPECIALS:
            del self.ids[symbol]
        self.size = len(self.symbols)
        self._code = 8 if self.size < 65_500 else 9
        self._type = _TYPES[self._code]

    def ids_of(self, symbols: Iterable[str]) -> list[int]:
        """Number one line's symbols, and add the end of the sentence."""
        lookup = self.ids.get
        row = [lookup(symbol, UNK) for symbol in symbols]
        row.append(EOS)
        return row

    def encode(self, lines: Iterable[str]) -> Encoded:
        ids, sizes = array.array(self._type), array.array("i")
        for line in lines:
            row = self.ids_of(line.split())
            ids.fromlist(row)
            sizes.append(len(row))
        return ids.tobytes(), sizes.tobytes()

    def write(self, prefix: Path, chunks: Iterable[Encoded]) -> None:
        """Write PREFIX.bin and PREFIX.idx."""
        import numpy

        lengths = bytearray()
        with open(f"{prefix}.bin", "wb") as file:
            for ids, chunk_sizes in chunks:
                file.write(ids)
                lengths += chunk_sizes
        sizes = numpy.frombuffer(lengths, dtype=numpy.int32)
        starts = (sizes.cumsum(dtype=numpy.int64) - sizes) * array.array(self._type).itemsize
        with open(f"{prefix}.idx", "wb") as file:
            file.write(_HEADER.pack(_MARK, 1, self._code, len(sizes)))
            file.write(lengths)
            file.write(starts.tobytes())

    def read(self, prefix: Path, step: int = 1) -> Iterator[str]:
        """Stream the lines of PREFIX.bin, or with `step` every so many."""
        symbols, (id_type, sizes) = self.symbols, read_index(prefix)
        width = array.array(id_type).itemsize
        with open(f"{prefix}.bin", "rb") as file:
            for number, size in enumerate(sizes):
                line = file.read(size * width)
                if number % step == 0:
                    yield " ".join([symbols[index] for index in array.array(id_type, line)[:-1]])


def read_index(prefix: Path) -> tuple[str, Sequence[int]]:
    """Read the type of the ids, and the number of symbols in each line with the one at its end."""
    path, sizes = Path(f"{prefix}.idx"), array.array("i")
    with open(path, "rb") as file:
        header = file.read(_HEADER.size).ljust(_HEADER.size, b"\xff")
        mark, _, code, lines = _HEADER.unpack(header)
        if mark != _MARK:
            raise UsageError(
                f"{path} is not in fairseq's mmap format; binarise it with --dataset-impl mmap"
            )
        if code not in _TYPES or path.stat().st_size < _HEADER.size + 12 * lines:
            raise UsageError(f"{path} is damaged")
        sizes.fromfile(file, lines)
    return _TYPES[code], sizes


def read_sizes(prefix: Path) -> Sequence[int]:
    return read_index(prefix)[1]


def split_prefix(data_bin: Path, split: str, lang: str, langs: tuple[str, str]) -> Path:
    return data_bin / f"{split}.{'-'.join(langs)}.{lang}"


def binarize_training(segmented: Path, data_bin: Path, pairs: int, job: PrepareJob) -> None:
    for lang in job.settings.langs:
        dictionary, text = Dictionary(segmented / f"dict.{lang}.txt"), segmented / f"train.{lang}"
        with job.task(f"binarising {lang}", pairs) as show:
            chunks = mapped_blocks(dictionary.encode, text, job.cores, show)
            dictionary.write(split_prefix(data_bin, "train", lang, job.settings.langs), chunks)
