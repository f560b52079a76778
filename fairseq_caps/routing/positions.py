"""The language of `--caps-positions`: which attention sublayers get a merger."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from fairseq_caps.errors import OptionError

KINDS = ("Enc", "Dec", "ED")
_BY_LOWER_CASE = {kind.lower(): kind for kind in KINDS}
_TERM = re.compile(r"(enc|dec|ed)\s*([0-9]{1,9}|top)(?:\s*-\s*([0-9]{1,9}|top))?")


class Position(NamedTuple):
    kind: str  # Enc, Dec or ED
    layer: int  # from 1

    @property
    def stack(self) -> str:
        return "encoder" if self.kind == "Enc" else "decoder"

    def __str__(self) -> str:
        return f"{self.kind}{self.layer}"


def format_positions(positions: Iterable[Position]) -> str:
    return ",".join(map(str, positions)) or "none"


def parse_positions(
    text: str,
    *,
    encoder_layers: int,
    decoder_layers: int,
    kinds: Collection[str] = KINDS,
    flag: str = "--caps-positions",
) -> list[Position]:
    """Return the positions that `text` names, sorted and without repeats."""

    def wrong(reason: str) -> OptionError:
        return OptionError(flag, " ".join(text.split()) or repr(""), reason)

    word = text.strip().lower()
    if word == "none":
        return []
    positions = set()
    for term in [f"{kind.lower()}1-top" for kind in kinds] if word == "all" else word.split(","):
        match = _TERM.fullmatch(term.strip())
        if match is None:
            raise wrong(
                "must be none, all, or a list of Enc, Dec and ED, each with a layer, a range or "
                "top, such as ED6,Dec6 or Enc1-3,EDtop"
            )
        kind = _BY_LOWER_CASE[match[1]]
        if kind not in kinds:
            raise wrong(f"this model has no {kind} position, only {' and '.join(kinds)}")
        top = Position(kind, encoder_layers if kind == "Enc" else decoder_layers)
        first, last = (
            top.layer if end == "top" else int(end) for end in (match[2], match[3] or match[2])
        )
        if not (1 <= first <= top.layer and 1 <= last <= top.layer):
            layers = "1 layer" if top.layer == 1 else f"{top.layer} layers"
            raise wrong(f"the {top.stack} has {layers} ({kind}1 to {top})")
        if first > last:
            raise wrong(f"a range must go upwards, as in {kind}{last}-{first}")
        positions |= {Position(kind, layer) for layer in range(first, last + 1)}
    return sorted(positions)
