"""The ceiling: the BLEU of a perfect translation, once it has been through subwords and back."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fairseq_caps.corpora.settings import OWN_MODEL, PREPROCESSING_VERSION, Settings
from fairseq_caps.scoring import scores
from fairseq_caps.scoring.metrics.bleu import Bleu
from fairseq_caps.scoring.protocols import Protocol, UnsplitError
from fairseq_caps.text import languages

_WARN_BELOW = 98


@dataclasses.dataclass(frozen=True)
class Ceiling:
    set: str
    bleu: float
    changed_lines: int
    signature: str

    def stored(self) -> dict[str, Any]:
        """Return its part of a set's entry in the manifest."""
        rest = {"changed_lines": self.changed_lines, "ceiling_signature": self.signature}
        return {"ceiling": self.bleu, **rest}

    @classmethod
    def read(cls, entry: Mapping[str, Any]) -> "Ceiling":
        names = "name", "ceiling", "changed_lines", "ceiling_signature"
        return cls(*(entry[name] for name in names))


def for_target(protocol: Protocol, settings: Settings) -> Protocol:
    """Give the protocol the target's language. Data of version 1 is still scored without MeCab."""
    has_mecab = languages.of(settings.target_lang) in ("ja", "ko") and not protocol.uses_moses
    if settings.preprocessing_version > 1 or not has_mecab:
        return dataclasses.replace(protocol, target_lang=settings.target_lang)
    is_korean = languages.of(settings.target_lang) == "ko"
    return dataclasses.replace(
        protocol, tokenize=protocol.tokenize or ("13a" if is_korean else None)
    )


def measure(
    name: str,
    references: Sequence[Sequence[str]],
    round_trip: Callable[[str], str],
    settings: Settings,
    protocol: Protocol | None = None,
) -> Ceiling:
    """Score each reference in turn as the translation, and keep the lowest BLEU.

    With no `protocol`, a run's default is used: uncased if the text is, and by characters if no
    tokeniser finds words.
    """
    rows = scores.by_sentence(references)
    first = [row[0] for row in rows]
    asked = for_target(protocol or Protocol(lowercase=settings.lowercase), settings)
    try:
        filled, _ = asked.for_references(first, None)
    except UnsplitError:
        if protocol:
            raise
        filled = dataclasses.replace(asked, tokenize="char")
    round_trips = [list(map(round_trip, row)) for row in rows]
    sizes = set(map(len, rows))
    # Where a sentence has fewer references than others, its last stands in.
    runs = [[row[min(index, len(row) - 1)] for row in round_trips] for index in range(max(sizes))]
    metric = Bleu(filled)
    bleu = Bleu.score(scores.count(metric, runs, rows).sum(axis=1)).min()
    fold = str.lower if filled.uncased else str
    changed = sum(
        fold(" ".join(was)).split() != fold(" ".join(now)).split()
        for was, now in zip(rows, round_trips, strict=True)
    )
    signature = metric.signature(max(sizes) if len(sizes) == 1 else None)
    return Ceiling(name, round(float(bleu), 2), changed, signature)


def warning(ceilings: Sequence[Ceiling], settings: Settings, raw: str = "--raw") -> str | None:
    """Word a warning if a ceiling is low. `raw` is how the reader would spell that option."""
    low = [ceiling for ceiling in ceilings if ceiling.bleu < _WARN_BELOW and ceiling.changed_lines]
    if not low:
        return None
    listed = ", ".join(f"{ceiling.bleu:.2f} on {ceiling.set}" for ceiling in low)
    if settings.forms:
        cure = (
            "the data-bin's tokenisation or subwords change the text, or its dictionary lacks some"
        )
    elif settings.subword == OWN_MODEL:
        cure = f"the subword model normalises text; {raw} without that model keeps it as it is"
    else:
        cure = f"tokenising changes the text, or the dictionary lacks some; {raw} keeps it as it is"
    if settings.preprocessing_version < PREPROCESSING_VERSION:
        cure += ", and a new folder would have some faults mended"
    return f"a perfect translation would score only {listed}, so every system's BLEU is low: {cure}"
