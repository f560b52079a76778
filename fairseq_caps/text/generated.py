"""The output of `fairseq-generate` and `fairseq-interactive`."""

import re
from collections.abc import Iterable

from fairseq_caps.errors import UsageError
from fairseq_caps.text.lines import TextError

# An editor may have trimmed the tab before an empty hypothesis.
_HYPOTHESIS = re.compile(
    r"([DH])-(\d{1,12})\t(?:-?(?:\d[\d.e+-]*|inf)|nan)(?:\t(.*)|\s*)", re.S | re.A
)
_SOURCE = re.compile(r"S-(\d{1,12})\t", re.A)


def is_generated(lines: Iterable[str]) -> bool:
    return any(map(_HYPOTHESIS.fullmatch, lines))


def parse_hypotheses(lines: Iterable[str], name: str, *, expected: int | None = None) -> list[str]:
    """Return the text of the `D-` lines in order of id, and of an n-best list the first.

    Ids must run from 0 without a gap, and to `expected` - 1 if that is given.
    """
    texts: dict[int, str] = {}
    count, previous = 0, None
    for number, line in enumerate(lines, 1):
        if source := _SOURCE.match(line):
            count, previous = max(count, int(source[1]) + 1), None
        elif hypothesis := _HYPOTHESIS.fullmatch(line):
            index = int(hypothesis[2])
            count = max(count, index + 1)
            if hypothesis[1] == "D":
                if index in texts and index != previous:
                    problem = f"sentence {index} is translated a second time"
                    advice = "does the file hold two runs of fairseq-generate?"
                    raise TextError(f"{problem}; {advice}", name, number)
                texts.setdefault(index, hypothesis[3] or "")
                previous = index
    if not texts:
        raise UsageError(
            f"{name} has no D- lines, which hold fairseq-generate's finished translations"
        )
    if expected is not None and count > expected:
        raise UsageError(f"{name} has {count:,} sentences where {expected:,} were expected")
    count = count if expected is None else expected
    if len(texts) < count:
        first = next(index for index in range(count) if index not in texts)
        raise UsageError(
            f"{name} has no line D-{first}, and {len(texts):,} of {count:,} sentences in all; "
            "was fairseq-generate stopped, sharded, or told to skip long inputs?"
        )
    return [texts[index] for index in range(count)]
