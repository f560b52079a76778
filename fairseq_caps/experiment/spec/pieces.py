"""How a source that is longer than the model allows is cut up for translation."""

import re

_PIECE = 100  # subwords in each piece of a line that is too long for the model
_WIDE_ENDS = tuple("。\uff01\uff1f")  # no space follows these
_SENTENCE_ENDS = (*".!?\u061f\u06d4\u0964\u1362", *_WIDE_ENDS)
_WITHIN_A_CHARACTER = re.compile("<0x[89AB].>")  # of a character that is spelled in bytes


def cut_to_fit(subwords: list[str], limit: int) -> list[list[str]]:
    """The line whole if it has at most `limit` subwords, or else its pieces."""
    return [subwords] if len(subwords) <= limit else _split(subwords, min(limit, _PIECE))


def _split(subwords: list[str], most: int) -> list[list[str]]:
    """Cut after each sentence; within a long one, between words if there are any."""
    pieces = []
    start = 0
    while start < len(subwords):
        window = subwords[start : start + most + 1]
        cuts = [
            cut
            for cut in range(1, min(most, len(window)) + 1)
            if cut == len(window) or not _WITHIN_A_CHARACTER.fullmatch(window[cut])
        ]
        marked = any(subword.startswith("▁") for subword in window)  # sentencepiece
        between = [
            cut
            for cut in cuts
            if cut == len(window)
            or window[cut - 1].endswith(_WIDE_ENDS)
            or (window[cut].startswith("▁") if marked else not window[cut - 1].endswith("@@"))
        ]
        sentences = (cut for cut in between if window[cut - 1].endswith(_SENTENCE_ENDS))
        end = next(sentences, (between or cuts or [most])[-1])
        pieces.append(window[:end])
        start += end
    return pieces
