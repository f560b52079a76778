"""How a source that is longer than the model allows is cut up for translation."""

import re

_PIECE = 100  # subwords in each piece of a line that is too long for the model
_WIDE_ENDS = tuple("。\uff01\uff1f")  # no space follows these
_SENTENCE_ENDS = (*".!?\u061f\u06d4\u0964\u1362", *_WIDE_ENDS)
_WITHIN_A_CHARACTER = re.compile("<0x[89AB].>")  # of a character that is spelled in bytes


def cut_to_fit(subwords: list[str], limit: int) -> list[list[str]]:
    """Keep a line whole if it has at most `limit` subwords, or else cut it into pieces."""
    if len(subwords) > limit:
        return _split(subwords, min(limit, _PIECE))
    return [subwords] if subwords else []


def _split(subwords: list[str], longest: int) -> list[list[str]]:
    """Cut after each sentence; within a long one, between words if there are any."""
    pieces = []
    start = 0
    while start < len(subwords):
        window = subwords[start : start + longest + 1]
        cuts = [
            cut
            for cut in range(1, min(longest, len(window)) + 1)
            if cut == len(window) or not _WITHIN_A_CHARACTER.fullmatch(window[cut])
        ]
        is_sentencepiece = any(subword.startswith("▁") for subword in window)
        between_words = [
            cut
            for cut in cuts
            if cut == len(window)
            or window[cut - 1].endswith(_WIDE_ENDS)
            or (
                window[cut].startswith("▁")
                if is_sentencepiece
                else not window[cut - 1].endswith("@@")
            )
        ]
        after_sentences = (cut for cut in between_words if window[cut - 1].endswith(_SENTENCE_ENDS))
        end = next(after_sentences, (between_words or cuts or [longest])[-1])
        pieces.append(window[:end])
        start += end
    return pieces
