"""What a text's words show of the way in which it was made."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fairseq_caps.corpora.steps.pieces import BYTES, SPACE

_STOP = "[.,\u3002\uff0c]"
_ESCAPE = r"&(amp|lt|gt|#\d+);|\b(apos|quot)\b"  # sentencepiece splits off the & and the ;
_HYPHENS = ("@-@", "##AT##-##AT##", "##at##-##at##")
_TYPOGRAPHIC = "[\u2013\u2014\u2018\u201a\u201c-\u201e\u2026\xab\xbb]"


@dataclass(frozen=True)
class Traits:
    """Each is None if the text shows neither."""

    tokenized: bool | None
    escaped: bool | None
    hyphen: str | None  # the token for a hyphen within a word, which is "" if it is not split off
    lowercase: bool | None
    typographic: bool  # whether it has marks that normalising would have replaced


def of_lines(lines: Iterable[str]) -> Traits:
    return _of_words(Counter(word for line in lines for word in line.split()))


def of_symbols(counts: Mapping[str, int], *, are_pieces: bool) -> Traits:
    """Judge by a dictionary alone. A piece within a word is read as if a letter came before it."""
    words = Counter[str]()
    for symbol, count in counts.items():
        if symbol in BYTES or symbol.startswith("madeupword"):
            continue
        is_attached = are_pieces and re.fullmatch(_STOP, symbol)
        words["\u01c0" * bool(is_attached) + symbol.removeprefix(SPACE)] += count
    return _of_words(words)


def _of_words(words: Counter[str]) -> Traits:
    def count(pattern: str) -> int:
        return sum(number for word, number in words.items() if re.search(pattern, word))

    def outweighs(first: int, second: int, factor: int = 1) -> bool | None:
        return first > factor * second if first or second else None

    hyphen = max(_HYPHENS, key=words.__getitem__)
    is_split = outweighs(words[hyphen], count(r"[^\W_]-[^\W_]"))
    cased = [(word, number) for word, number in words.items() if word not in _HYPHENS]
    lower = sum(number for word, number in cased if word.islower())
    upper = sum(number for word, number in cased if word != word.lower())
    return Traits(
        tokenized=outweighs(count(f"^{_STOP}$"), count(rf"\w{_STOP}$"), 2),
        escaped=outweighs(count(_ESCAPE), count("['\"]")),
        hyphen=None if is_split is None else hyphen * is_split,
        lowercase=outweighs(lower, upper, 200),
        typographic=count(_TYPOGRAPHIC) > words.total() / 100_000,
    )


def is_lowercased_first(lines: list[str]) -> bool:
    """Tell by the full stops within a line, which Moses leaves on a word before a small letter."""
    text = "\n".join(lines)
    return len(re.findall(r"[^\W\d]{5}\. \w", text)) > len(re.findall(r"[^\W\d]{5} \. \w", text))


def share_starting_small(lines: list[str]) -> float:
    return sum(line[:1].islower() for line in lines) / max(1, len(lines))
