"""Signs that a score, though computed rightly, is not the one that the user is after."""

import re
from collections.abc import Callable, Iterator, Sequence

from fairseq_caps.scoring.inputs import Document, Inputs
from fairseq_caps.scoring.protocols import Protocol
from fairseq_caps.scoring.results import Notice
from fairseq_caps.scoring.tables import counted
from fairseq_caps.text.scripts import has_loose_stops

UNDERSTATED = "so its spread over seeds may be understated"

_SUBWORD_MARK = re.compile(r"@@(?= |$)|\u2581|</w>")
MOSES_ESCAPE = re.compile(r"&(?:apos|quot|amp|lt|gt|#91|#93|#124);|@-@|##AT##")


def check(
    texts: Inputs, references: Sequence[Sequence[str]], protocol: Protocol
) -> Iterator[Notice]:
    """Yield the warnings. `references` holds each sentence's, without the missing ones."""
    if blank := [number for number, refs in enumerate(references, 1) if not refs[0].strip()]:
        yield Notice(
            "no-reference",
            f"every reference is empty on {counted(len(blank), 'line')} (the first is line "
            f"{blank[0]:,}); words translated there count as wrong",
        )
    tokenized = [ref for ref in texts.references if has_loose_stops(ref.lines)]
    if protocol.tokenize != "none":
        yield from map(_tokenized, tokenized)
    capitals = min(_share_changed(ref, str.lower) for ref in texts.references)
    cased = capitals > 0.5 and not protocol.uncased
    for name, runs in texts.systems.items():
        for index, run in enumerate(runs):
            if finding := _leftovers(run, references, _SUBWORD_MARK, "subword marks"):
                advice = "join the pieces first (fairseq-generate --post-process)"
                yield Notice.with_advice("subwords", finding, advice)
            if finding := _leftovers(run, references, MOSES_ESCAPE, "Moses escapes"):
                yield Notice("escapes", f"{finding}; detokenise and unescape it first")
            # `--ref mt03.ref*` makes systems of all the references but the first.
            if any(_differ_only_in_number(run.name, ref.name) for ref in texts.references):
                finding = f"{run.name} is scored as a system, but is named like the references"
                advice = "if it is a reference, put --ref before it"
                yield Notice.with_advice("reference-as-system", finding, advice)
            if has_loose_stops(run.lines) and not tokenized:
                yield _tokenized(run)
            if cased and _share_changed(run, str.lower) < 0.02 < _share_changed(run, str.upper):
                finding = f"{run.name} is in lower case but the references are not"
                yield Notice.with_advice("case", finding, "--lowercase ignores case")
            if twin := next((other for other in runs[:index] if other.lines == run.lines), None):
                yield Notice(
                    "same-seeds",
                    f"two seeds of {name} are the same text ({twin.name} and {run.name}), "
                    f"{UNDERSTATED}",
                )


def _leftovers(
    run: Document, references: Sequence[Sequence[str]], pattern: re.Pattern[str], what: str
) -> str | None:
    """Describe the marks of preprocessing that a translation still has, if it has any."""
    marks = [(n, hit[0]) for n, line in enumerate(run.lines, 1) if (hit := pattern.search(line))]
    # A mark that the reference has too may be the sentence's own, unless they are everywhere.
    foreign = [(n, mark) for n, mark in marks if all(mark not in r for r in references[n - 1])]
    if not foreign and len(marks) <= 0.02 * len(run.lines):
        return None
    number, mark = (foreign or marks)[0]
    where = f"{counted(len(marks), 'line')} (such as {mark} on line {number:,})"
    return f"{run.name} has {what} on {where}, which distort the score"


def _differ_only_in_number(first: str, second: str) -> bool:
    number = re.compile(r"\d+|(?<=\.)[A-Z](?=\.|$)")  # ref0, or WMT's ref.A.de
    return first != second and number.sub("#", first) == number.sub("#", second)


def _tokenized(document: Document) -> Notice:
    return Notice.with_advice(
        "tokenized",
        f"{document.name} looks tokenised (its lines end in ' .'), but every protocol takes "
        "detokenised text",
        "to score tokens as they are, use --tokenize none",
    )


def _share_changed(document: Document, change: Callable[[str], str]) -> float:
    return sum(line != change(line) for line in document.lines) / len(document.lines)
