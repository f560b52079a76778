"""Raw text to a sentencepiece model's pieces and back, with nothing lost that the model keeps."""

import re
from pathlib import Path

from fairseq_caps.corpora.steps.binary import SPECIALS
from fairseq_caps.errors import UsageError

SPACE = "\u2581"
BYTES = tuple(f"<0x{value:02X}>" for value in range(256))

_BYTE_OF = {piece: bytes([value]) for value, piece in enumerate(BYTES)}
# A model may write any byte, and these would end its line or pass for UTF-16.
_NOT_IN_A_LINE = re.compile("[\0\r\n]")


def _as_bytes(text: str) -> str:
    return " ".join(BYTES[value] for value in text.encode())


class Pieces:
    """A sentencepiece model whose pieces fairseq can read.

    fairseq splits at any white space, so a piece that holds some is spelled in bytes. So is
    text that the model does not know, whether or not it has byte fallback itself.
    """

    def __init__(self, model: Path, *, lowercase: bool = False) -> None:
        import sentencepiece

        self._lowercase = lowercase
        self._model = processor = sentencepiece.SentencePieceProcessor()
        try:
            processor.LoadFromSerializedProto(model.read_bytes())
        except RuntimeError:
            raise UsageError(
                f"{model} is not a sentencepiece model; give the .model file, not the .vocab"
            ) from None
        ordinary = (
            processor.id_to_piece(index)
            for index in range(len(processor))
            if not (processor.is_control(index) or processor.is_unknown(index))
        )
        usable = (piece for piece in ordinary if [piece] == piece.split() and piece not in SPECIALS)
        self._spelled = {piece: piece for piece in usable}
        self.symbols = {*self._spelled, *BYTES}
        # sentencepiece takes its own mark for a space, so one in the text goes in as a line feed.
        if (line_feed := _as_bytes("\n")) in self._spelled:
            self._spelled[line_feed] = _as_bytes(SPACE)
        # What the model adds around any text, such as a space before it.
        self._before, _, self._after = self._text(self.split("a")).partition("a")

    def __len__(self) -> int:
        return len(self._model)

    def split(self, line: str) -> list[str]:
        if not line.strip():
            return []
        line = line.rstrip("\r\n").replace("\n", " ").replace(SPACE, "\n")
        pieces = self._model.encode(line.lower() if self._lowercase else line, out_type=str)
        spelled = [self._spelled.get(piece) or self._spell(piece) for piece in pieces]
        return " ".join(spelled).split()

    def join(self, pieces: list[str]) -> str:
        text = self._text(pieces).removeprefix(self._before).removesuffix(self._after)
        return _NOT_IN_A_LINE.sub(" ", text)

    @staticmethod
    def _spell(piece: str) -> str:
        return _as_bytes(piece.replace(SPACE, " ").replace("\n", SPACE))

    @staticmethod
    def _text(pieces: list[str]) -> str:
        data = (_BYTE_OF.get(piece) or piece.replace(SPACE, " ").encode() for piece in pieces)
        return b"".join(data).decode(errors="replace")
