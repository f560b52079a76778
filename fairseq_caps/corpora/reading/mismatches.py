"""Whether text is in the form that the options say: raw or tokenised, and Chinese if so named.

Nothing later would notice a mismatch. It would only make the score wrong, so it is refused.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading.corpus import Bitext, Segments
from fairseq_caps.corpora.settings import Settings
from fairseq_caps.corpora.steps.words import Words
from fairseq_caps.errors import UsageError
from fairseq_caps.text import scripts
from fairseq_caps.text.languages import is_chinese

Texts = dict[str, list[str]]  # one language's lines, by the name of their file or set

_SAMPLE = 1000  # lines
_MOST_WORDS_CHANGED = 0.05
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


def check_training(bitext: Bitext, sets: Mapping[str, Segments], job: PrepareJob) -> None:
    _refuse_subwords(bitext.pairs(), bitext.name, job)
    sample = list(itertools.islice(bitext.pairs(), _SAMPLE))
    for side, lang in enumerate(job.settings.langs):
        lines = [pair[side] for pair in sample]
        _check_script(lines, lang, bitext.name)
        if lang not in job.settings.pretokenized_train:
            _check_forms({bitext.name: lines}, _sides(sets, side), lang, job)


def check_sets(sets: Mapping[str, Segments], job: PrepareJob) -> None:
    """Check the sets, of which the first is for validation, alone and against each other."""
    for name, segments in sets.items():
        _refuse_subwords(zip(segments.source, segments.references[0], strict=True), name, job)
    for side, lang in enumerate(job.settings.langs):
        for name, lines in _sides(sets, side).items():
            _check_script(lines, lang, name)
        _check_forms({}, _sides(sets, side), lang, job)
    if not job.is_new:
        return
    valid, *tests = sets
    for name in tests:
        sources = set(sets[name].source)
        if (shared := len(sources & set(sets[valid].source) - {""})) > len(sources) / 2:
            raise UsageError(
                f"{shared:,} of the {len(sources):,} source sentences of {name} are also in the "
                f"validation set, {valid}, by which models are chosen; give another test set, "
                "or none"
            )
        if shared:
            job.warn(f"{name} shares {shared:,} source sentence(s) with the validation set")
    if not job.settings.raw:
        for name, lines in _sides(sets, 1).items():
            _check_moses_keeps_words(lines, name, job.settings)


def _sides(sets: Mapping[str, Segments], side: int) -> Texts:
    return {name: (s.references[0] if side else s.source)[:_SAMPLE] for name, s in sets.items()}


def _check_forms(training: Texts, sets: Texts, lang: str, job: PrepareJob) -> None:
    """Refuse a mixture of raw and tokenised text, and text that Moses would tokenise twice."""
    settings, texts = job.settings, training | sets
    if not job.is_new or not job.places:  # a published corpus is as it is
        return
    tokenises = not settings.raw and lang not in settings.pretokenized
    # Chinese that has spaces already comes to no harm when it is segmented again.
    is_split = _is_segmented if is_chinese(lang) and not tokenises else _is_tokenized
    tokenized = [name for name, lines in texts.items() if is_split(lines)]
    raw = [name for name, lines in texts.items() if name not in tokenized and _is_raw(lines, lang)]
    if not tokenized or not (raw or tokenises):
        return
    if not raw:
        finding = "and Moses would tokenise it again"
        cure = f"give --pretokenized {lang} if all the text is tokenised"
    elif tokenized[0] in training and raw[0] in sets:
        finding = f"but that of {raw[0]} looks raw"
        others = "--raw or --pretokenized" if settings.raw else "--pretokenized"
        cure = f"give --pretokenized-train {lang}, with no {others}, to tokenise the sets alike"
    else:
        finding, cure = f"but that of {raw[0]} looks raw", "give all the text in one form"
    raise UsageError(f"the {lang} side of {tokenized[0]} looks tokenised, {finding}; {cure}")


def _check_moses_keeps_words(references: Sequence[str], name: str, settings: Settings) -> None:
    """Refuse Moses if it changes words. It may change punctuation, as the papers expect."""
    moses = Words(settings.target_lang, settings)
    words, lost = 0, Counter[str]()
    for line in references:
        was, now = (
            Counter(scripts.words_of(text.lower()))
            for text in (line, moses.join(moses.split(line)))
        )
        words += was.total()
        lost += was - now
    if lost.total() > _MOST_WORDS_CHANGED * words:
        raise UsageError(
            f"Moses would change {lost.total() / words:.0%} of the words in the "
            f"{settings.target_lang} side of {name}, such as {lost.most_common(1)[0][0]}, by "
            "splitting them or by composing their accents; --raw keeps the text as it is"
        )


def _most_match(pattern: re.Pattern[str], lines: Sequence[str]) -> bool:
    return sum(bool(pattern.search(line)) for line in lines) > len(lines) / 2


def _is_tokenized(lines: Sequence[str]) -> bool:
    return _most_match(_TOKENIZED, lines) or scripts.has_loose_stops(lines, least=1)


def _is_segmented(lines: Sequence[str]) -> bool:
    text = "".join(map(str.strip, lines))
    return text.count(" ") > 0.3 * len(_HAN.findall(text)) > 0.2 * len(text.replace(" ", ""))


def _is_raw(lines: Sequence[str], lang: str) -> bool:
    if not is_chinese(lang):
        return _most_match(_RAW, lines)
    text = "".join(map(str.strip, lines))
    return text.count(" ") < 0.1 * len(_HAN.findall(text))


def _refuse_subwords(pairs: Iterable[Sequence[str]], name: str, job: PrepareJob) -> None:
    """Refuse text that is in subwords. All lines count, since corpora are often concatenated."""
    if job.settings.preprocessing_version == 1:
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
            f"the {lang} side of {name} has next to no Chinese characters; are the sides swapped "
            "(--columns 2,1), or is --encoding wrong?"
        )
