"""Inspecting the pretrained models of a run."""

from collections.abc import Callable, Iterator

from torch import Tensor

from fairseq_caps import pretrained
from fairseq_caps.corpora import Prepared
from fairseq_caps.errors import OptionError
from fairseq_caps.experiment.backends.base import SavedModel
from fairseq_caps.experiment.backends.huggingface.batches import validation_pairs
from fairseq_caps.experiment.backends.huggingface.model import HuggingFaceModel
from fairseq_caps.experiment.backends.huggingface.tokens import Pair, by_length
from fairseq_caps.experiment.spec import mergers
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.inspection.stored import Inspection
from fairseq_caps.routing.registry import merger_named

_BATCH_TOKENS = 2000


def why_not_inspectable(training: Training) -> str | None:
    if not mergers.has_merger(training.flags):
        return "has no merger"
    name = mergers.name_in(training.flags)
    return None if merger_named(name).offers("couplings") else f"has {name}, with no couplings"


def inspect(
    saved: SavedModel,
    data: Prepared,
    sentence: str | None,
    cpu: bool,
    show: Callable[[float], None],
) -> Inspection:
    model = HuggingFaceModel(saved, {}, cpu=cpu)
    tokens, example = model.tokens, None
    if sentence is not None:
        (source,) = tokens.sources([sentence])
        if not sentence.strip() or len(source) > tokens.positions:
            raise OptionError("--sentence", sentence[:30], "it is empty, or too long for the model")
        batch = tokens.batch([Pair(source, model.search([source], 1, 1)[0][0])])
        example = pretrained.inspect(model.network, [batch], tokenizer=tokens.tokenizer)["sentence"]
        assert example
        example["text"] = sentence
    all_pairs = validation_pairs(data, tokens)
    pairs = list(filter(tokens.fits, all_pairs))
    groups = by_length([pair.size for pair in pairs], _BATCH_TOKENS)

    def batches() -> Iterator[dict[str, Tensor]]:
        for done, group in enumerate(groups):
            show(done / len(groups))
            yield tokens.batch([pairs[index] for index in group])

    inspection = pretrained.inspect(model.network, batches())
    inspection["sentences_too_long"], inspection["sentence"] = len(all_pairs) - len(pairs), example
    return inspection
