"""fairseq's dictionary and memory-mapped data set, as files.

`fairseq-preprocess` builds a tensor for each line, and importing it takes seconds. The tests hold
these files to its own, byte for byte.
"""

import array
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.steps.blocks import mapped_blocks

SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
EOS, UNK = 2, 3
_HEADER = struct.Struct("<9sQBQ")  # a mark, the version, the type of the ids, and the lines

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
        symbols = path.read_text(encoding="utf-8").split()[::2]
        self.ids = {symbol: index for index, symbol in enumerate(symbols, len(SPECIALS))}
        self.size = len(SPECIALS) + len(symbols)
        # The array module's name for the type, and fairseq's number for it.
        self._type, self._code = ("H", 8) if self.size < 65_500 else ("I", 9)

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
            file.write(_HEADER.pack(b"MMIDIDX", 1, self._code, len(sizes)))
            file.write(lengths)
            file.write(starts.tobytes())

    def read(self, prefix: Path) -> Iterator[str]:
        """Stream the lines that `write` wrote."""
        symbols = [*SPECIALS, *self.ids]
        with open(f"{prefix}.bin", "rb") as file:
            for size in read_sizes(prefix):
                ids = array.array(self._type)
                ids.fromfile(file, size)
                yield " ".join([symbols[index] for index in ids[:-1]])


def read_sizes(prefix: Path) -> Sequence[int]:
    """Read the number of symbols in each line, with the one that ends it."""
    with open(f"{prefix}.idx", "rb") as file:
        sizes = array.array("i")
        sizes.fromfile(file, _HEADER.unpack(file.read(_HEADER.size))[-1])
    return sizes


def split_prefix(data_bin: Path, split: str, lang: str, langs: tuple[str, str]) -> Path:
    return data_bin / f"{split}.{'-'.join(langs)}.{lang}"


def binarize_training(segmented: Path, data_bin: Path, pairs: int, job: PrepareJob) -> None:
    for lang in job.settings.langs:
        dictionary, text = Dictionary(segmented / f"dict.{lang}.txt"), segmented / f"train.{lang}"
        with job.task(f"binarising {lang}", pairs) as show:
            chunks = mapped_blocks(dictionary.encode, text, job.cores, show)
            dictionary.write(split_prefix(data_bin, "train", lang, job.settings.langs), chunks)
