"""A fairseq checkpoint loaded for inspection, with its validation set and its subwords."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fairseq_caps.models  # noqa: F401 (before fairseq, whose import it quietens)

# isort: split
import torch
from fairseq import checkpoint_utils, utils

from fairseq_caps.corpora import Prepared
from fairseq_caps.corpora.folder import MANIFEST
from fairseq_caps.errors import UsageError
from fairseq_caps.models.checkpoints import stored_layout, stored_model_args
from fairseq_caps.models.recording import mergers_of

_BATCH_TOKENS = 2048  # the reference routing keeps a batch's votes several times over
_SEARCH = Namespace(beam=4, max_len_a=2, max_len_b=20)

Batch = dict[str, Any]


def why_not_inspectable(checkpoint: Path) -> str | None:
    layout = stored_layout(stored_model_args(str(checkpoint)), str(checkpoint))
    if not layout:
        return "has no capsule block"
    kind = next(iter(layout.values())).kind
    return None if kind.offers("couplings") else f"has the merger {kind.name}, with no couplings"


class LoadedModel:
    def __init__(self, checkpoint: Path, data: Path, *, cpu: bool) -> None:
        """Load the model with `data`, which is a folder made by `prepare` or any data-bin."""
        self._prepared = _prepared_folder(data)
        data_bin = self._prepared.data_bin if self._prepared else data
        if not any(data_bin.glob("dict.*.txt")):
            raise UsageError(f"{data} is not a folder of binarised data: it has no dict.*.txt")
        try:
            (model,), cfg, self._task = checkpoint_utils.load_model_ensemble_and_task(
                [str(checkpoint)], {"data": str(data_bin)}
            )
            self._task.load_dataset("valid", combine=False)
        except UsageError:
            raise
        except Exception as error:  # fairseq does not check that the two belong together
            cause = " ".join(str(error).split())[:300]
            raise UsageError(f"{checkpoint} cannot be loaded with {data}: {cause}") from error
        self._cuda = torch.cuda.is_available() and not cpu
        self.model = (model.cuda() if self._cuda else model).float().eval()
        self.mergers = mergers_of(self.model)
        for merger in self.mergers.values():
            merger.backend = "eager"  # a few passes, so no compiler is asked for
        self._valid = self._task.dataset("valid")
        if not hasattr(self._valid, "tgt"):
            raise UsageError(
                f"{checkpoint} is of the task {cfg.task._name}; inspect takes only models of one "
                "language pair, as trained by --task translation"
            )
        if self._valid.tgt is None:
            raise UsageError(f"the validation set in {data} has no target side")
        self.sentences = len(self._valid)

    def batches(self) -> Iterator[Batch]:
        """Yield the validation set in a fixed order, without pairs too long for the model."""
        limits = self.model.max_positions()
        indices, _ = self._valid.filter_indices_by_size(self._valid.ordered_indices(), limits)
        max_tokens = max([_BATCH_TOKENS, *map(self._valid.num_tokens, indices)])
        for batch in self._valid.batch_by_size(indices, max_tokens=max_tokens):
            yield self._on_device(self._valid.collater([self._valid[index] for index in batch]))

    def translate(self, sentence: str) -> tuple[Batch, list[str], list[str]]:
        """Translate the sentence. Return the pair as a batch, and the subwords of each side."""
        source, target = self._task.source_dictionary, self._task.target_dictionary
        subwords = self._prepared.encode(sentence) if self._prepared else sentence
        ids = source.encode_line(subwords, add_if_not_exist=False).long()
        if not 1 < len(ids) <= (limit := self.model.max_positions()[0]):
            raise UsageError(
                f"--sentence has {len(ids) - 1:,} subwords; the model takes 1 to {limit - 1:,}"
            )
        if not self._prepared and source.unk() in ids:
            raise UsageError(
                "--sentence has words that are not in the dictionary; with a plain data-bin, split "
                "it into subwords as the training data was"
            )
        lengths = torch.tensor([len(ids)])
        batch = self._on_device({"net_input": {"src_tokens": ids[None], "src_lengths": lengths}})
        generator = self._task.build_generator([self.model], _SEARCH)
        output = self._task.inference_step(generator, [self.model], batch)[0][0]["tokens"]
        # The decoder starts from the end-of-sentence mark.
        batch["net_input"]["prev_output_tokens"] = output.roll(1)[None]
        return batch, [source[i] for i in ids.tolist()], [target[i] for i in output.tolist()]

    def _on_device(self, batch: Batch) -> Batch:
        return utils.move_to_cuda(batch) if self._cuda else batch


def _prepared_folder(data: Path) -> Prepared | None:
    """Open the folder made by `prepare`, if `data` is one or is the data-bin inside one."""
    if not (data / MANIFEST).exists() and data.resolve().name == "data-bin":
        data = data.resolve().parent
    return Prepared(data) if (data / MANIFEST).exists() else None
