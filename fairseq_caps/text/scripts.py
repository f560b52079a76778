"""Scripts that put no spaces between words, and how long text in them is."""

import re
from collections.abc import Sequence

import regex

_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_KANA = "\u3040-\u30ff\uff66-\uff9f"
_SYLLABLES = _HAN + _KANA + "\ua000-\ua4cf"  # and Yi
# Thai, Lao, Tibetan, Burmese, Khmer, the Tai scripts, Balinese and Javanese.
_LETTERS = "\u0e00-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9df"
UNSPACED = _SYLLABLES + _LETTERS  # for a character class

_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}]")
_UNIT = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_NOT_A_LETTER = regex.compile(r"[^\p{L}\p{M}]+")
_FULL_STOP = re.compile(r"(?<!\.)(?<!\. )\.$")


def sample(lines: Sequence[str]) -> Sequence[str]:
    return lines[:: len(lines) // 1000 + 1]


def _count(characters: str, text: str) -> int:
    return len(re.findall(f"[{characters}]", text))


def script(lines: Sequence[str]) -> str:
    """Classify text as "chinese", "japanese", "unspaced" (other such scripts) or "spaced"."""
    text = " ".join(sample(lines))
    unspaced = _count(UNSPACED, text)
    if unspaced <= 0.5 * len(_UNIT.findall(text)):
        return "spaced"
    if _count(_HAN, text) > 0.9 * unspaced:
        return "chinese"
    return "japanese" if _count(_HAN + _KANA, text) > 0.5 * unspaced else "unspaced"


def is_unsegmented(lines: Sequence[str]) -> bool:
    """Tell whether the tokens are too long to be words: over 3 syllables, or 9 letters."""
    if (kind := script(lines)) == "spaced":
        return False
    sampled = sample(lines)
    text, words = " ".join(sampled), [len(line.split()) for line in sampled]
    fewest_words = _count(_SYLLABLES, text) / 3 + _count(_LETTERS, text) / 9
    # In lines too short for BLEU, less is enough.
    in_phrases = kind == "unspaced" and max(words) < 4
    return fewest_words * (3 if in_phrases else 1) > sum(words)


def is_korean(lines: Sequence[str]) -> bool:
    text = "".join(sample(lines))
    return _count("\uac00-\ud7a3", text) > 0.5 * sum(map(str.isalpha, text))


def lengths(lines: Sequence[str]) -> tuple[str, list[int]]:
    """Return the unit and each line's length. Among characters, a Latin word counts as one."""
    unit, split = ("characters", _UNIT.findall) if is_unsegmented(lines) else ("words", str.split)
    return unit, [len(split(line)) for line in lines]


def words_of(line: str) -> list[str]:
    """Return the runs of letters with their accents, or in an unspaced script each character."""
    return _UNIT.findall(_NOT_A_LETTER.sub(" ", line))


def words_in(tokens: Sequence[str]) -> int:
    """Estimate the number of words, where a token may be a whole unspaced phrase."""
    if (text := "".join(tokens)).isascii() or not _UNSPACED_CHARACTER.search(text):
        return len(tokens)
    sizes = (_count(_SYLLABLES, token) // 2 + _count(_LETTERS, token) // 5 for token in tokens)
    return sum(size if size > 2 else 1 for size in sizes)  # a short one is a word, however split


def has_loose_stops(lines: Sequence[str], least: int = 5) -> bool:
    """Tell whether full stops stand apart from their words, as a tokeniser leaves them.

    French sets a space before ? and !, and English may space an ellipsis, so those tell nothing.
    """
    stops = [line for line in map(str.rstrip, lines) if _FULL_STOP.search(line[-3:])]
    loose = sum(line.endswith(" .") for line in stops)
    return len(stops) >= least and loose > max(len(stops) / 2, len(lines) / 10)
