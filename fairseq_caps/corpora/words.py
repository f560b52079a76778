"""Raw text to words and back: Moses' rules by sacremoses, and Chinese words by jieba."""

import copy
import functools
import re
import unicodedata
from collections.abc import Callable
from typing import Any

from fairseq_caps.corpora.options import Settings

# Control characters and line separators are spaces; characters that only guide typesetting vanish.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_INVISIBLE = re.compile("[\xad\u200b\u2060\ufeff]")
# Full-width digits and letters. Chinese punctuation stays as it is.
_NARROW = {
    code: code - 0xFEE0
    for first, last in ((0xFF10, 0xFF19), (0xFF21, 0xFF3A), (0xFF41, 0xFF5A))
    for code in range(first, last + 1)
}
_WIDE = (
    "[\xb7\u2014\u2018\u2019\u201c\u201d\u2026\u2e80-\u9fff\uf900-\ufaff\ufe30-\ufe4f"
    "\uff00-\uffef\U00020000-\U0003ffff]"
)
_SPACE_BY_WIDE = re.compile(f"(?<={_WIDE}) | (?={_WIDE})")


def is_chinese(lang: str) -> bool:
    return _base(lang) in ("zh", "zho", "cmn", "chi", "cn")


def _base(lang: str) -> str:
    return lang.lower().partition("_")[0]


class Words:
    """One language's way from a raw line to words, and back."""

    def __init__(self, lang: str, settings: Settings, *, training: bool = False) -> None:
        self._lang = _base(lang)
        self._chinese = is_chinese(lang)
        # Raw sets are tokenised with no escapes, so the training text must lose its own.
        self._unescape = training and lang in settings.pretokenized_train
        self._pretokenized = lang in settings.pretokenized or self._unescape
        self._lowercase = settings.lowercase
        self._lowercase_first = settings.lowercase_first

    def split(self, line: str) -> list[str]:
        """No word holds white space of any kind, so every later tool sees the same words."""
        if not line.isprintable():
            line = _INVISIBLE.sub("", _CONTROL.sub(" ", line))
        line = unicodedata.normalize("NFC", line)
        if self._unescape:
            line = _detokenizer("en").unescape_xml(line).replace(" @-@ ", "-")
        if self._lowercase_first:
            line = line.lower()
        if not self._pretokenized:
            line = _segment(line) if self._chinese else _moses(self._lang)(line)
        return (line.lower() if self._lowercase else line).split()

    def join(self, words: list[str]) -> str:
        if self._pretokenized:  # so are the references
            return " ".join(words)
        if self._chinese:
            return _SPACE_BY_WIDE.sub("", _detokenizer("en").detokenize(words, unescape=False))
        return _detokenizer(self._lang).detokenize(words, unescape=False)


def _segment(line: str) -> str:
    import rjieba

    return " ".join(rjieba.cut(line.translate(_NARROW)))


@functools.cache
def _detokenizer(lang: str) -> Any:
    from sacremoses import MosesDetokenizer

    return MosesDetokenizer(lang)


@functools.cache
def _moses(lang: str) -> Callable[[str], str]:
    """sacremoses' normaliser and tokeniser, less the work that cannot change a line."""
    from sacremoses import MosesPunctNormalizer, MosesTokenizer

    tokenizer = MosesTokenizer(lang)
    # It would build these sets anew for each word that ends in a full stop.
    lower, alpha = frozenset(tokenizer.IsLower), frozenset(tokenizer.IsAlpha)
    tokenizer.islower = lower.issuperset
    tokenizer.isanyalpha = lambda text: not alpha.isdisjoint(text)
    # It would try a pattern on every word; only one with a full stop, and the next letter, matter.
    stops = functools.lru_cache(10_000)(tokenizer.handles_nonbreaking_prefixes)

    def split_stops(text: str) -> str:
        words = text.split()
        for index in [index for index, word in enumerate(words) if word[-1] == "."]:
            after = f" {words[index + 1][0]}" if index + 1 < len(words) else ""
            words[index] = stops(words[index] + after).removesuffix(after)
        return " ".join(words)

    tokenizer.handles_nonbreaking_prefixes = split_stops
    without_apostrophes = copy.copy(tokenizer)
    without_apostrophes.ENGLISH_SPECIFIC_APOSTROPHE = []
    without_apostrophes.FR_IT_SPECIFIC_APOSTROPHE = []
    rules = [
        (_required(pattern), re.compile(pattern).sub, replacement)
        for pattern, replacement in MosesPunctNormalizer(lang).substitutions
    ]

    def apply(line: str) -> str:
        for required, substitute, replacement in rules:
            if required in line:
                line = substitute(replacement, line)
        chosen = tokenizer if "'" in line else without_apostrophes
        return chosen.tokenize(line.strip(), escape=False, return_str=True)

    return apply


def _required(pattern: str) -> str:
    """Text without which one of the normaliser's patterns changes nothing; "" if unknown."""
    if pattern == " +":  # to one space
        return "  "
    # The literal text around simple groups, each of which stands as a gap.
    gapped = re.sub(r"\((?:\\d|\[[^\]]*\]\+?)\)", "\0", pattern)
    if re.search(r"\\\w|(?<!\\)[.^$*+?{}\[\]|()]", gapped):
        return ""
    return max(re.sub(r"\\(.)", r"\1", gapped).split("\0"), key=len)
