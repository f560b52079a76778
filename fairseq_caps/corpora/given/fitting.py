"""Finding how a data-bin's text was made, and refusing subwords or sets that do not fit it.

Nothing later would notice: a model that is given text in another form only scores lower.
"""

import dataclasses
import html
import itertools
import re
from collections.abc import Callable, Sequence

from fairseq_caps.corpora.given import data_bins, traits
from fairseq_caps.corpora.given.data_bins import Side
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.corpora.reading.corpus import Segments
from fairseq_caps.corpora.settings import OWN_MODEL, Form
from fairseq_caps.corpora.steps import subwords
from fairseq_caps.corpora.steps.pieces import SPACE
from fairseq_caps.corpora.steps.words import GivenWords
from fairseq_caps.errors import OptionError, UsageError
from fairseq_caps.text import languages

FOUND = ("forms", "raw", "lowercase", "subword", "vocab", "vocab_size")  # of the settings

_FOR_TRAITS, _TO_REPEAT = 20_000, 1_000  # lines
# The shares of a data-bin's lines that must come out the same. sacremoses is not quite Moses.
_SAME_SUBWORDS, _SAME_TOKENS = 0.98, 0.9
# Without a training split, the shares of subwords that the model or the dictionary may lack.
_NOT_IN_MODEL, _NOT_IN_DICTIONARY = 0.01, 0.05

Texts = dict[str, list[str]]  # one language's lines by the name of their set, validation first
Misses = list[tuple[str, str]]  # lines as they come out here, and as the data-bin has them


def fitted(job: PrepareJob, sets: dict[str, Segments]) -> PrepareJob:
    """Return the job with the settings that encode text as its data-bin was."""
    source, target = sides = data_bins.sides(job)
    if bool(source.pieces) != bool(target.pieces):
        raise UsageError("--subword-model takes two sentencepiece models, or two files of codes")
    texts = (
        {name: segments.source for name, segments in sets.items()},
        {name: segments.references[0] for name, segments in sets.items()},
    )
    forms = {
        side.lang: _form(side, sides, lines, job) for side, lines in zip(sides, texts, strict=True)
    }
    for lang in job.settings.pretokenized_train:
        if not forms[lang].moses:
            raise OptionError("--pretokenized-train", lang, "the data-bin's text is not tokenised")
    found = {
        "forms": forms,
        "raw": not any(form.moses for form in forms.values()),
        "lowercase": forms[target.lang].lowercase != "no",
        "subword": OWN_MODEL if source.pieces else "bpe",
        "vocab": "joint" if source.dictionary.symbols == target.dictionary.symbols else "separate",
        "vocab_size": max(1, source.model_size, target.model_size),
    }
    for name, stated in job.stated.items():
        if found[name] != stated:
            flags = {"raw": ("--moses", "--raw"), "lowercase": ("--no-lowercase", "--lowercase")}
            raise UsageError(
                f"{flags[name][stated]} does not fit {job.data_bin}, whose {target.lang} text is "
                f"{forms[target.lang].describe()}; leave the option out"
            )
    return dataclasses.replace(job, settings=job.settings.model_copy(update=found))


def _form(side: Side, sides: list[Side], texts: Texts, job: PrepareJob) -> Form:
    _check_kind_of_subwords(side)
    train, valid = side.sample("train", _FOR_TRAITS), side.sample("valid", _TO_REPEAT)
    lines = [" ".join(subwords.joined(line, side.pieces)) for line in train]
    step = len(train) // _TO_REPEAT + 1
    restricted = _is_restricted(side, train[::step], valid) if train else not side.pieces
    split = _splitter(side, restricted)
    form = _form_by_traits(side, lines, job).model_copy(update={"restricted": restricted})
    is_pretokenized = side.lang in job.settings.pretokenized
    for name, text in texts.items():
        check_text(text, name, side.lang, form, is_pretokenized=is_pretokenized)
        _check_not_truecased(lines, text, name, side.lang, form)

    def encoder(form: Form) -> Callable[[str], str]:
        words = GivenWords(form, pretokenized=is_pretokenized)
        return lambda line: " ".join(split(words.split(line)).split())

    if form.moses:
        form = _by_repeating(form, lines)
    name = next(iter(texts))
    if pairs := _same_sentences(texts[name], valid, side):
        misses = {variant: _misses(encoder(variant), pairs) for variant in _variants(form)}
        form = min(misses, key=lambda variant: len(misses[variant]))
        _check_tokens(misses[form], len(pairs), "valid", side)
        same = len(pairs) - len(misses[form])
        job.say(f"{name}.{side.lang}: {same:,} of {len(pairs):,} lines are as in the data-bin")
    elif form.moses and not is_pretokenized:
        _check_tokens(_not_repeated(form, lines[::step]), len(lines[::step]), "train", side)
    if not train:
        _check_model_against_dictionary(side, sides, list(map(encoder(form), texts[name])))
        job.warn(
            f"the data-bin has no training split, so only its dictionary says that the {side.lang} "
            f"text was {form.describe()}; check that"
        )
    return form


def _splitter(side: Side, restricted: bool) -> subwords.Splitter:
    known = side.vocabulary if restricted else None
    return subwords.load_splitter(OWN_MODEL if side.pieces else "bpe", side.model, known)


def _misses(change: Callable[[str], str], pairs: Sequence[tuple[str, str]]) -> Misses:
    """List what `change` gives and what was wanted, wherever they differ."""
    return [(ours, wanted) for line, wanted in pairs if (ours := change(line)) != wanted]


def _example(misses: Misses) -> str:
    """Quote the place where the shortest line differs."""
    ours, theirs = (line.split() for line in min(misses, key=lambda miss: len(miss[1])))
    first = next(i for i, (a, b) in enumerate(itertools.zip_longest(ours, theirs)) if a != b)
    ours, theirs = (words[max(0, first - 1) : first + 3] for words in (ours, theirs))
    return f"{' '.join(ours)!r} where it has {' '.join(theirs)!r}"


def _check_kind_of_subwords(side: Side) -> None:
    symbols = side.dictionary.ids
    has_pieces = sum(s.startswith(SPACE) for s in symbols) > sum(s.endswith("@@") for s in symbols)
    if has_pieces != bool(side.pieces):
        given = "a sentencepiece model" if side.pieces else "a file of BPE codes"
        has = "sentencepiece's pieces" if has_pieces else f"no pieces that start with {SPACE}"
        reason = f"this is {given}, but {side.dictionary_file} has {has}"
        raise OptionError("--subword-model", side.model, reason)


def _is_restricted(side: Side, train: list[str], valid: list[str]) -> bool:
    """Join the data-bin's subwords and split them again. Refuse a model that gives others."""
    pairs = [(line, line) for line in (*train, *valid)]

    def misses(restricted: bool) -> Misses:
        split = _splitter(side, restricted)
        return _misses(lambda line: split(subwords.joined(line, side.pieces)), pairs)

    free = misses(False)
    fewest = min(free, misses(True), key=len) if free and not side.pieces else free
    if len(fewest) > (1 - _SAME_SUBWORDS) * len(pairs):
        raise OptionError(
            "--subword-model",
            side.model,
            f"it splits {len(fewest) / len(pairs):.0%} of the data-bin's {side.lang} lines in "
            f"another way, giving {_example(fewest)}; either another model made them, or they were "
            f"not binarised with {side.dictionary_file.name}",
        )
    return fewest is not free


def _form_by_traits(side: Side, lines: list[str], job: PrepareJob) -> Form:
    if lines:
        seen = traits.of_lines(lines)
    else:
        counts = side.counts or dict.fromkeys(side.dictionary.ids, 1)
        seen = traits.of_symbols(counts, are_pieces=bool(side.pieces))
        if len(set(counts.values())) == 1:  # it was made from the model's list, with no counts
            seen = dataclasses.replace(seen, tokenized=None)
    tokenized = seen.tokenized
    if tokenized is None:
        tokenized = not job.stated.get("raw", bool(side.pieces))
    is_first = tokenized and traits.is_lowercased_first(lines)
    return Form(
        moses=languages.of(side.lang) if tokenized else None,
        normalized=tokenized and not seen.typographic and not languages.is_chinese(side.lang),
        escaped=tokenized and bool(seen.escaped),
        hyphen=(tokenized and seen.hyphen) or None,
        lowercase="no" if not seen.lowercase else "first" if is_first else "last",
        restricted=False,
    )


def _variants(form: Form) -> list[Form]:
    """List the forms that differ from this one in what words hardly show. It is first itself."""
    orders = ["first", "last"] if form.moses and form.lowercase != "no" else []
    choices = itertools.product(
        dict.fromkeys([form.moses, form.moses and "en"]),  # Moses' default
        [form.normalized, not form.normalized],
        dict.fromkeys([form.lowercase, *orders]),
    )
    names = ("moses", "normalized", "lowercase")
    return [form.model_copy(update=dict(zip(names, choice, strict=True))) for choice in choices]


def _same_sentences(raw: list[str], valid: list[str], side: Side) -> list[tuple[str, str]]:
    """Pair lines of the validation set with the data-bin's own, if that is the same text."""

    def letters(line: str) -> str:
        return re.sub(r"##at##|[\W_]", "", html.unescape(line).lower())

    theirs = {letters(" ".join(subwords.joined(line, side.pieces))): line for line in valid}
    pairs = [(line, theirs[key]) for line in raw if (key := letters(line)) and key in theirs]
    return pairs if len(pairs) > min(len(raw), len(valid)) / 2 else []


def _not_repeated(form: Form, lines: list[str]) -> Misses:
    """Detokenise training lines and tokenise them again, and list those that change.

    A full stop is compared apart from its word, since the capital that told Moses may be gone.
    """

    def loose(words: list[str]) -> str:
        return " ".join(" ".join(words).replace(".", " . ").split())

    words = GivenWords(form)
    pairs = [(words.join(line.split()), loose([line])) for line in lines]
    return _misses(lambda line: loose(words.split(line)), pairs)


def _by_repeating(form: Form, lines: list[str]) -> Form:
    """Take Moses' default rules, or no normalising, if quotation marks then clearly fare better."""
    quoting = [line for line in lines if re.search("['\"]|&apos;|&quot;", line)][:_TO_REPEAT]
    for change in {"moses": form.moses if form.moses == "zh" else "en"}, {"normalized": False}:
        if (other := form.model_copy(update=change)) != form:
            was, now = (len(_not_repeated(either, quoting)) for either in (form, other))
            form = other if was - now > 2 + 0.002 * len(quoting) else form
    return form


def _check_tokens(misses: Misses, lines: int, split: str, side: Side) -> None:
    if len(misses) > max(1, (1 - _SAME_TOKENS) * lines):
        raise UsageError(
            f"{side.split(split)}.bin was tokenised in a way that prepare cannot repeat: "
            f"{len(misses):,} of {lines:,} lines differ, as with {_example(misses)}; tokenise the "
            f"sets with the tools that made it, and give --pretokenized {side.lang}"
        )


def check_text(
    lines: list[str], name: str, lang: str, form: Form, *, is_pretokenized: bool
) -> None:
    """Refuse text that is tokenised already, unless it is in the data-bin's own form."""
    seen = traits.of_lines(lines)
    if not form.moses:
        fault = seen.tokenized and "looks tokenised"
    elif not is_pretokenized:
        return
    elif seen.tokenized is False:
        fault = "looks raw"
    elif seen.escaped not in (None, form.escaped):
        fault = "has escapes such as &apos;" if seen.escaped else "has no escapes"
    elif seen.hyphen not in (None, form.hyphen or ""):
        fault = f"has hyphens as {seen.hyphen}" if seen.hyphen else "has hyphens within words"
    else:
        return
    if fault:
        raise UsageError(
            f"the {lang} side of {name} {fault}, but the data-bin's text is {form.describe()}; "
            "give raw text, without --pretokenized"
        )


def _check_not_truecased(
    training: list[str], lines: list[str], name: str, lang: str, form: Form
) -> None:
    theirs, ours = map(traits.share_starting_small, (training, lines))
    if form.lowercase == "no" and theirs - ours > 0.4:
        raise UsageError(
            f"the data-bin's {lang} text seems truecased: {theirs:.0%} of its lines start with a "
            f"small letter, and {ours:.0%} in {name}; tokenise and truecase the sets with the "
            f"tools that made it, and give --pretokenized {lang}"
        )


def _check_model_against_dictionary(side: Side, sides: list[Side], encoded: list[str]) -> None:
    """Refuse a model that lacks the dictionary's subwords, or that gives others."""
    known = set()
    for other in sides:  # a joint dictionary may serve two models
        if other.dictionary.symbols == side.dictionary.symbols:
            known |= other.pieces.symbols if other.pieces else set()
            for merged in map("".join, other.merges or ()):
                known.add(merged.removesuffix("</w>") if "</w>" in merged else f"{merged}@@")
    counts = {s: count for s, count in side.counts.items() if len(s.removesuffix("@@")) > 1}
    lacking = [symbol for symbol in counts if symbol not in known]
    if sum(map(counts.__getitem__, lacking)) > _NOT_IN_MODEL * sum(counts.values()):
        reason = f"it cannot make {len(lacking):,} subwords of {side.dictionary_file}"
        raise OptionError("--subword-model", side.model, f"{reason}, such as {lacking[0]}")
    symbols = " ".join(encoded).split()
    unknown = [symbol for symbol in symbols if symbol not in side.dictionary.ids]
    if len(unknown) > _NOT_IN_DICTIONARY * len(symbols):
        reason = (
            f"{side.dictionary_file} lacks {len(unknown) / len(symbols):.0%} of the subwords that "
            f"it gives for the validation set, such as {unknown[0]}"
        )
        raise OptionError("--subword-model", side.model, reason)
