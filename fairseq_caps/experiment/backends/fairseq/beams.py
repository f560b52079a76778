"""The finished beams of fairseq's search, in subwords: ranking, joining and logging them."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_caps import files


class Candidate(NamedTuple):
    subwords: str
    score: float  # the log-probability in bits, over the length to the power of the penalty
    token_scores: list[float]  # in bits, with the end of the sentence
    is_cut: bool
    alignment: Sequence[Any] = ()  # with --print-alignment

    @classmethod
    def from_fairseq(cls, hypothesis: dict[str, Any], dictionary: Any) -> "Candidate":
        return cls(
            dictionary.string(hypothesis["tokens"]),
            float(hypothesis["score"]) / math.log(2),
            [nats / math.log(2) for nats in hypothesis["positional_scores"].tolist()],
            hypothesis.get("is_cut", False),
            hypothesis["alignment"],
        )


Beam = list[Candidate]  # best first


def rerank(beam: Beam, penalty: float) -> Beam:
    """Turn the beam of a search with --lenpen 0 into that of a search with this penalty."""
    rescored = [c._replace(score=c.score / len(c.token_scores) ** penalty) for c in beam]
    return sorted(rescored, key=lambda candidate: -candidate.score)


def join(pieces: list[Beam], nbest: int) -> Beam:
    """Give a line's best translations. The k-th joins the k-th of each of the line's pieces."""
    if len(pieces) == 1:
        return pieces[0][:nbest]
    return [
        Candidate(
            " ".join(beam[rank].subwords for beam in pieces),
            sum(beam[rank].score for beam in pieces),
            [score for beam in pieces for score in beam[rank].token_scores],
            any(beam[rank].is_cut for beam in pieces),
        )
        for rank in range(min([nbest, *map(len, pieces)]))
    ]


def write_log(
    path: Path, sources: list[str], targets: list[str], beams: list[Beam], alignment: str | None
) -> None:
    """Write the lines that fairseq-generate prints, which other tools know how to read."""
    lines = []
    for index, (source, beam) in enumerate(zip(sources, beams, strict=True)):
        lines.append(f"S-{index}\t{source}")
        if targets:
            lines.append(f"T-{index}\t{targets[index]}")
        for candidate in beam:
            lines += [f"{kind}-{index}\t{candidate.score}\t{candidate.subwords}" for kind in "HD"]
            lines.append(f"P-{index}\t" + " ".join(f"{x:.4f}" for x in candidate.token_scores))
            if alignment:
                separator = "-" if alignment == "hard" else ","
                links = (separator.join(map(str, link)) for link in candidate.alignment)
                lines.append(f"A-{index}\t{' '.join(links)}")
    files.write_lines(path, lines)
