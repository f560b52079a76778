"""What an inspection gathers, batch by batch, from a model of any framework."""

import contextlib
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from fairseq_caps.errors import UsageError
from fairseq_caps.inspection.statistics import EMPTY_BELOW, Tally, loss_change
from fairseq_caps.inspection.stored import FORMAT_VERSION, Inspection, LossChange, Sentence
from fairseq_caps.routing.attach import Inputs
from fairseq_caps.routing.merger import Merger
from fairseq_caps.routing.positions import Position

_Ablation = tuple[Position, ...]  # where the couplings are held uniform


class Passes:
    def __init__(self, mergers: Mapping[Position, Merger]) -> None:
        self._mergers = mergers
        self._tallies = {position: Tally() for position in mergers}
        # Nowhere, each position alone, and then all together.
        ablations = [(), *((position,) for position in mergers), tuple(mergers)]
        self._losses: dict[_Ablation, list[Tensor]] = {key: [] for key in ablations}
        self._lengths: list[Tensor] = []

    def add_tokens(self, position: Position, inputs: Inputs) -> None:
        """A merger's inputs, `(n, d)`, with the padding left out."""
        merger = self._mergers[position]
        routed = merger.trace(*inputs)
        with merger.uniform_couplings():
            self._tallies[position].add(routed, merger.trace(*inputs))

    def add_losses(self, usual: Tensor, lengths: Tensor, again: Callable[[], Tensor]) -> None:
        """Each sentence's bits and tokens, and a function that works out those bits anew."""
        if not usual.isfinite().all():
            raise UsageError("the model's loss is not a number; its training diverged")
        self._lengths.append(lengths)
        for positions, losses in self._losses.items():
            with contextlib.ExitStack() as ablated:
                for position in positions:
                    ablated.enter_context(self._mergers[position].uniform_couplings())
                losses.append(again() if positions else usual)

    def result(self, sentences: int, too_long: int, example: Sentence | None) -> Inspection:
        """If no losses were added, those in the result are None."""
        loss: float | None = None
        changes: dict[_Ablation, LossChange] = {}
        if self._lengths:
            tokens, usual = torch.cat(self._lengths), torch.cat(self._losses[()])
            loss = (usual.sum() / tokens.sum()).item()
            changes = {
                positions: loss_change(usual, torch.cat(losses), tokens)
                for positions, losses in self._losses.items()
                if positions
            }
        return {
            "format_version": FORMAT_VERSION,
            "sentences": sentences,
            "sentences_too_long": too_long,
            "valid_loss": loss,
            "uniform_loss": changes.get(tuple(self._mergers)),
            "empty_below": EMPTY_BELOW,
            "positions": {
                str(position): {
                    "settings": vars(merger.settings),
                    "output_names": list(merger.output_names),
                    **self._tallies[position].result(),
                    "uniform_loss": changes.get((position,)),
                }
                for position, merger in self._mergers.items()
            },
            "sentence": example,
        }


def token_by_token(merger: Merger, inputs: Inputs) -> list[list[list[float]]]:
    """A sentence's couplings, as they are stored."""
    return merger.trace(*inputs).couplings[-1].double().round(decimals=4).tolist()
