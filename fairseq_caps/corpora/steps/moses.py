"""sacremoses, less the work that cannot change a line. The tests hold it to the unpatched one."""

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
def tokenizer(lang: str) -> Callable[[str], str]:
    """Normalises punctuation and then tokenises, with no escapes."""
    from sacremoses import MosesPunctNormalizer, MosesTokenizer

    full = MosesTokenizer(lang)
    _patch_letter_tests(full)
    _patch_nonbreaking_prefixes(full)
    without_apostrophes = _copy_without_apostrophe_rules(full)
    rules = _guarded_substitutions(MosesPunctNormalizer(lang))

    def apply(line: str) -> str:
        for required, substitute, replacement in rules:
            if required in line:
                line = substitute(replacement, line)
        chosen = full if "'" in line else without_apostrophes
        return chosen.tokenize(line.strip(), escape=False, return_str=True)

    return apply


def _patch_letter_tests(moses: Any) -> None:
    """It would build these sets anew for each word that ends in a full stop."""
    lower, alpha = frozenset(moses.IsLower), frozenset(moses.IsAlpha)
    moses.islower = lower.issuperset
    moses.isanyalpha = lambda text: not alpha.isdisjoint(text)


def _patch_nonbreaking_prefixes(moses: Any) -> None:
    """It would try a pattern on every word; only a final full stop and the next letter matter."""
    original = functools.lru_cache(10_000)(moses.handles_nonbreaking_prefixes)

    def split_stops(text: str) -> str:
        words = text.split()
        for index in [index for index, word in enumerate(words) if word[-1] == "."]:
            after = f" {words[index + 1][0]}" if index + 1 < len(words) else ""
            words[index] = original(words[index] + after).removesuffix(after)
        return " ".join(words)

    moses.handles_nonbreaking_prefixes = split_stops


def _copy_without_apostrophe_rules(moses: Any) -> Any:
    """These rules are slow, and most lines have no apostrophe."""
    moses = copy.copy(moses)
    moses.ENGLISH_SPECIFIC_APOSTROPHE = moses.FR_IT_SPECIFIC_APOSTROPHE = []
    return moses


def _guarded_substitutions(normalizer: Any) -> list[tuple[str, Callable[[str, str], str], str]]:
    """It would run each of its patterns on every line; a search for plain text rules out most."""
    rules = normalizer.substitutions
    return [(_required_text(pattern), re.compile(pattern).sub, new) for pattern, new in rules]


def _required_text(pattern: str) -> str:
    """Text without which one of the normaliser's patterns changes nothing; "" if unknown."""
    if pattern == " +":  # to one space
        return "  "
    # The literal text around simple groups, each of which stands as a gap.
    gapped = re.sub(r"\((?:\\d|\[[^\]]*\]\+?)\)", "\0", pattern)
    if re.search(r"\\\w|(?<!\\)[.^$*+?{}\[\]|()]", gapped):
        return ""
    return max(re.sub(r"\\(.)", r"\1", gapped).split("\0"), key=len)
