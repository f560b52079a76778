"""Whether text is in the form that the options say: raw or tokenised, and Chinese if so named.

Nothing later would notice a mismatch. It would only cost BLEU.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading.corpus import Bitext, Segments
from fairseq_caps.errors import UsageError
from fairseq_caps.text.languages import is_chinese
from fairseq_caps.text.scripts import has_loose_stops

_SAMPLE = 1000  # lines
_TOKENIZED = re.compile(r"&(?:apos|quot);|\w@@ |@-@")
_RAW = re.compile(r"\w[.?!]\"?\s*$")
# Each kind's mark, and the command that undoes it.
_SUBWORDS = {
    "BPE (@@)": (re.compile(r"[^\s@]@@ \S"), "sed -E 's/@@( |$)//g'"),
    "sentencepiece's pieces (\u2581)": (
        re.compile(r"(?:^| )\u2581\w"),
        "sed 's/ //g; s/\u2581/ /g; s/^ //'",
    ),
}
_HAN = re.compile("[\u3400-\u9fff]")


def check_training(bitext: Bitext, job: PrepareJob) -> None:
    settings = job.settings
    _refuse_subwords(bitext.pairs(), bitext.name, job)
    sample = list(itertools.islice(bitext.pairs(), _SAMPLE))
    for index, lang in enumerate(settings.langs):
        lines, name = [pair[index] for pair in sample], f"the {lang} side of {bitext.name}"
        _check_script(lines, lang, name)
        declared = lang in (*settings.pretokenized, *settings.pretokenized_train)
        if not declared and _is_tokenized(lines):
            if_raw = f"--pretokenized-train {lang}{' without --raw' * settings.raw}"
            job.warn(
                f"{name} looks tokenised already; if it is, pass --pretokenized {lang}, or "
                f"{if_raw} if the validation and test sets are raw"
            )


def check_sets(sets: Mapping[str, Segments], job: PrepareJob) -> None:
    settings = job.settings
    for set_name, segments in sets.items():
        _refuse_subwords(zip(segments.source, segments.references[0], strict=True), set_name, job)
        sides = segments.source[:_SAMPLE], segments.references[0][:_SAMPLE]
        for lang, lines in zip(settings.langs, sides, strict=True):
            name = f"the {lang} side of {set_name}"
            _check_script(lines, lang, name)
            if lang in settings.pretokenized and _is_raw(lines, lang):
                job.warn(
                    f"{name} looks raw, but --pretokenized leaves it as it is; if only the "
                    f"training text is tokenised, pass --pretokenized-train {lang} instead"
                )
            elif lang not in settings.pretokenized and _is_tokenized(lines):
                job.warn(f"{name} looks tokenised, but is taken for raw text")


def _most_match(pattern: re.Pattern[str], lines: Sequence[str]) -> bool:
    return sum(bool(pattern.search(line)) for line in lines) > len(lines) / 2


def _is_tokenized(lines: Sequence[str]) -> bool:
    return _most_match(_TOKENIZED, lines) or has_loose_stops(lines, least=1)


def _is_raw(lines: Sequence[str], lang: str) -> bool:
    if not is_chinese(lang):
        return _most_match(_RAW, lines)
    text = "".join(map(str.strip, lines))
    return text.count(" ") < 0.1 * len(_HAN.findall(text))


def _refuse_subwords(pairs: Iterable[Sequence[str]], name: str, job: PrepareJob) -> None:
    """All lines count, since corpora are often concatenated."""
    if job.settings.rules == 1:
        return
    marked: Counter[tuple[int, str]] = Counter()
    count = 0
    for pair in pairs:
        count += 1
        for side, line in enumerate(pair):
            if "@@ " in line or "\u2581" in line:
                marked.update((side, k) for k, (mark, _) in _SUBWORDS.items() if mark.search(line))
    for (side, kind), lines in marked.most_common(1):
        # A large vocabulary leaves most short lines whole.
        if lines > 0.02 * count and lines >= min(2, count):
            raise UsageError(
                f"the {job.settings.langs[side]} side of {name} is in {kind} already, and would "
                f"be split twice; undo that with {_SUBWORDS[kind][1]}"
            )


def _check_script(lines: Sequence[str], lang: str, name: str) -> None:
    text = "".join(lines)
    if is_chinese(lang) and len(_HAN.findall(text)) < 0.05 * sum(map(str.isalpha, text)):
        raise UsageError(
            f"{name} has next to no Chinese characters; are the sides swapped (--columns 2,1), "
            "or is --encoding wrong?"
        )
