"""The language of `--caps-positions`: which attention sublayers get a merger."""

import re
from typing import NamedTuple

from fairseq_caps.errors import OptionError

_KINDS = {"enc": "Enc", "dec": "Dec", "ed": "ED"}
_ALL = "enc1-top,dec1-top,ed1-top"
_TERM = re.compile(r"(enc|dec|ed)\s*([0-9]{1,9}|top)(?:\s*-\s*([0-9]{1,9}|top))?")


class Position(NamedTuple):
    kind: str  # Enc, Dec or ED
    layer: int  # from 1

    @property
    def stack(self) -> str:
        return "encoder" if self.kind == "Enc" else "decoder"

    @property
    def attention(self) -> str:
        """The name of the attention module in fairseq's layer."""
        return "encoder_attn" if self.kind == "ED" else "self_attn"

    def __str__(self) -> str:
        return f"{self.kind}{self.layer}"


def parse_positions(
    text: str, *, encoder_layers: int, decoder_layers: int, flag: str = "--caps-positions"
) -> list[Position]:
    """The positions that `text` names, each once, in an order that ignores how it was written."""

    def wrong(reason: str) -> OptionError:
        return OptionError(flag, " ".join(text.split()) or repr(""), reason)

    word = text.strip().lower()
    if word == "none":
        return []
    positions = set()
    for term in (_ALL if word == "all" else word).split(","):
        match = _TERM.fullmatch(term.strip())
        if match is None:
            raise wrong(
                "must be none, all, or a list of Enc, Dec and ED, each with a layer, a range or "
                "top, such as ED6,Dec6 or Enc1-3,EDtop"
            )
        kind = _KINDS[match[1]]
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
