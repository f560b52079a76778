"""A pretrained model that translates with transformers' own beam search."""

import math
import time
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor

from fairseq_caps.experiment.backends.base import (
    Hypothesis,
    Model,
    Prediction,
    SavedModel,
    SearchLog,
)
from fairseq_caps.experiment.backends.huggingface import networks, options
from fairseq_caps.experiment.backends.huggingface.tokens import IGNORED, Pair, Tokens, by_length
from fairseq_caps.experiment.backends.pieces import cut_to_fit
from fairseq_caps.experiment.spec.flags import Flags

_MARGIN = 8  # tokens, since a piece of a line may be split a little differently on its own


def tokens_of(saved: SavedModel) -> Tokens:
    assert saved.pretrained
    return Tokens(saved.vocabulary, saved.pretrained, saved.preprocessing.langs)


class HuggingFaceModel(Model):
    def __init__(self, saved: SavedModel, search: Flags, *, cpu: bool = False) -> None:
        self._options = options.for_search(search, "[decode] flags")
        self.tokens = tokens_of(saved)
        device = "cuda" if torch.cuda.is_available() and not cpu else "cpu"
        dtype = torch.bfloat16 if self._options.bf16 else torch.float32
        self.network = networks.load(saved.weights, saved.vocabulary, dtype, device)
        # The recipe alone decides the search. Of the model's own settings, only its bans stay.
        self.network.generation_config = transformers.GenerationConfig(
            bad_words_ids=self.network.generation_config.bad_words_ids,
            decoder_start_token_id=self.tokens.prompt[0],
            eos_token_id=self.tokens.end,
            pad_token_id=self.tokens.padding,
        )
        self.beam, self.max_source_length = self._options.beam, self.tokens.positions

    def reseed(self) -> None:
        """Do nothing, since beam search draws no random numbers."""

    def predict(
        self,
        lines: Sequence[str],
        *,
        nbest: int = 1,
        length_penalty: float | None = None,
        log: SearchLog | None = None,
    ) -> list[Prediction]:
        """Translate each line. No log is written, since transformers has no format for one."""
        penalty = self._options.lenpen if length_penalty is None else length_penalty
        pieces = [self._cut_to_fit(line) for line in lines]
        sources = self.tokens.sources([piece for line in pieces for piece in line])
        beams: dict[int, list[list[int]]] = {}
        began = time.perf_counter()
        sizes = self._options.max_tokens, self._options.batch_size
        for batch in by_length(list(map(len, sources)), *sizes):
            outputs = self.search([sources[index] for index in batch], nbest, penalty)
            beams |= dict(zip(batch, outputs, strict=True))
        self.search_seconds = time.perf_counter() - began
        in_order = (beams[index] for index in range(len(sources)))
        return [self._join([next(in_order) for _ in line], nbest) for line in pieces]

    def predict_by_penalty(
        self, lines: Sequence[str], length_penalties: Sequence[float], log: SearchLog
    ) -> dict[float, list[Prediction]]:
        return {each: self.predict(lines, length_penalty=each) for each in length_penalties}

    def _cut_to_fit(self, line: str) -> list[str]:
        (whole,) = self.tokens.sources([line])
        if len(whole) <= self.max_source_length:
            return [line] if line.strip() else []
        (empty,) = self.tokens.sources([""])
        room = max(1, self.max_source_length - len(empty) - _MARGIN)
        tokenizer = self.tokens.tokenizer
        pieces = cut_to_fit(tokenizer.tokenize(line, verbose=False), room)
        return [tokenizer.convert_tokens_to_string(piece).strip() for piece in pieces]

    def search(self, sources: list[list[int]], nbest: int, penalty: float) -> list[list[list[int]]]:
        """Give each source's best translations, as tokens without the prompt."""
        prompt, device = self.tokens.prompt, self.network.device
        batch = self.tokens.source_batch(sources)
        batch["decoder_input_ids"] = torch.tensor([prompt] * len(sources))
        limit = self._options.limit_for(max(map(len, sources))) + 1  # with the end mark
        # As in fairseq, a sentence's search ends once it has a whole beam of finished translations.
        of_beam = {"length_penalty": penalty, "early_stopping": True} if self.beam > 1 else {}
        outputs = self.network.generate(
            **{name: tensor.to(device) for name, tensor in batch.items()},
            **of_beam,
            num_beams=self.beam,
            num_return_sequences=nbest,
            max_new_tokens=min(limit, self.tokens.positions - len(prompt)),
            min_new_tokens=self._options.min_len,
            no_repeat_ngram_size=self._options.no_repeat_ngram_size,
        )
        end, rows = self.tokens.end, outputs[:, len(prompt) :].tolist()
        rows = [row[: row.index(end) + 1] if end in row else row for row in rows]
        return [rows[start : start + nbest] for start in range(0, len(rows), nbest)]

    def _join(self, pieces: list[list[list[int]]], nbest: int) -> Prediction:
        """Make a line's k-th translation from the k-th of each of its pieces."""
        hypotheses = [
            Hypothesis(
                " ".join(self.tokens.text(beam[rank]) for beam in pieces).strip(),
                is_cut=any(beam[rank][-1] != self.tokens.end for beam in pieces),
            )
            for rank in range(nbest)
        ]
        return Prediction(hypotheses, in_pieces=len(pieces) > 1)

    def loss(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[float, int]]:
        began = time.perf_counter()
        encoded = self.tokens.pairs([pair[0] for pair in pairs], [pair[1] for pair in pairs])
        losses = losses_of(self.network, self.tokens, encoded, self._options.max_tokens)
        self.search_seconds = time.perf_counter() - began
        return losses


@torch.no_grad()
def losses_of(
    network: Any, tokens: Tokens, pairs: Sequence[Pair], max_tokens: int
) -> list[tuple[float, int]]:
    """Give the bits and tokens of each target. Both are 0 for a pair that is too long."""
    losses = [(0.0, 0)] * len(pairs)
    fitting = [row for row, pair in enumerate(pairs) if tokens.fits(pair)]
    for indices in by_length([pairs[row].size for row in fitting], max_tokens):
        rows = [fitting[index] for index in indices]
        batch = tokens.batch([pairs[row] for row in rows])
        batch = {name: tensor.to(network.device) for name, tensor in batch.items()}
        labels = batch.pop("labels")
        nats = nats_of(network(**batch, use_cache=False).logits, labels).double().sum(1)
        for row, total in zip(rows, nats.tolist(), strict=True):
            losses[row] = (total / math.log(2), len(pairs[row].target))
    return losses


def nats_of(logits: Tensor, labels: Tensor, smoothing: float = 0) -> Tensor:
    """Give each label's cross-entropy `(batch, tokens)`, which is 0 at padding."""
    return F.cross_entropy(
        *(logits.flatten(0, 1).float(), labels.flatten()),
        ignore_index=IGNORED,
        reduction="none",
        label_smoothing=smoothing,
    ).view_as(labels)
