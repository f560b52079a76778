"""sacremoses, patched to skip work that cannot change a line. It is two to four times as fast.

The tests hold its tokens to those of the unpatched library.
"""

import copy
import functools
import re
from collections.abc import Callable
from typing import Any


@functools.cache
def detokenizer(lang: str) -> Any:
    from sacremoses import MosesDetokenizer

    return MosesDetokenizer(lang)


@functools.cache
def normalizer(lang: str) -> Callable[[str], str]:
    """Make a function that normalises punctuation."""
    from sacremoses import MosesPunctNormalizer

    rules = _guarded_substitutions(MosesPunctNormalizer(lang))

    def apply(line: str) -> str:
        for required, substitute, replacement in rules:
            if required in line:
                line = substitute(replacement, line)
        return line

    return apply


@functools.cache
def tokenizer(
    lang: str, *, normalize: bool = True, split_hyphens: bool = False, escape: bool = False
) -> Callable[[str], str]:
    """Make a function that normalises punctuation and then tokenises."""
    from sacremoses import MosesTokenizer

    full = MosesTokenizer(lang)
    _patch_letter_tests(full)
    _patch_nonbreaking_prefixes(full)
    without_apostrophes = _copy_without_apostrophe_rules(full)
    normalized = normalizer(lang) if normalize else str

    def apply(line: str) -> str:
        line = normalized(line).strip()
        chosen = full if "'" in line else without_apostrophes
        return chosen.tokenize(line, split_hyphens, escape=escape, return_str=True)

    return apply


def _patch_letter_tests(moses: Any) -> None:
    """Build these sets once, and not for each word that ends in a full stop."""
    lower, alpha = frozenset(moses.IsLower), frozenset(moses.IsAlpha)
    moses.islower = lower.issuperset
    moses.isanyalpha = lambda text: not alpha.isdisjoint(text)


def _patch_nonbreaking_prefixes(moses: Any) -> None:
    """Look only at the words that end in a full stop, and at the letter after each."""
    original = functools.lru_cache(10_000)(moses.handles_nonbreaking_prefixes)

    def split_stops(text: str) -> str:
        words = text.split()
        for index in [index for index, word in enumerate(words) if word[-1] == "."]:
            after = f" {words[index + 1][0]}" if index + 1 < len(words) else ""
            words[index] = original(words[index] + after).removesuffix(after)
        return " ".join(words)

    moses.handles_nonbreaking_prefixes = split_stops


def _copy_without_apostrophe_rules(moses: Any) -> Any:
    """Drop the rules for apostrophes, which are slow, and which most lines do not need."""
    moses = copy.copy(moses)
    moses.ENGLISH_SPECIFIC_APOSTROPHE = moses.FR_IT_SPECIFIC_APOSTROPHE = []
    return moses


def _guarded_substitutions(normalizer: Any) -> list[tuple[str, Callable[[str, str], str], str]]:
    """Pair each pattern with the text that it needs, so that most are never run on a line."""
    rules = normalizer.substitutions
    return [(_required_text(pattern), re.compile(pattern).sub, new) for pattern, new in rules]


def _required_text(pattern: str) -> str:
    """Return text that a line must hold for the pattern to change it, or "" if that is unknown."""
    if pattern == " +":  # to one space
        return "  "
    # The literal text around simple groups, each of which stands as a gap.
    gapped = re.sub(r"\((?:\\d|\[[^\]]*\]\+?)\)", "\0", pattern)
    if re.search(r"\\\w|(?<!\\)[.^$*+?{}\[\]|()]", gapped):
        return ""
    return max(re.sub(r"\\(.)", r"\1", gapped).split("\0"), key=len)
