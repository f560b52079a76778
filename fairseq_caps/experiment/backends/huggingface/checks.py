"""Refusing, before any training, what a pretrained model cannot do."""

from collections.abc import Sequence

from fairseq_caps.corpora import Prepared, ceiling
from fairseq_caps.corpora.prepared import settings_of
from fairseq_caps.corpora.settings import OWN_MODEL
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.backends.base import SavedModel
from fairseq_caps.experiment.backends.huggingface import networks, options
from fairseq_caps.experiment.backends.huggingface.batches import validation_pairs
from fairseq_caps.experiment.backends.huggingface.model import tokens_of
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.store import origin, scores
from fairseq_caps.experiment.store.plugins import option_flags
from fairseq_caps.experiment.store.run import Run
from fairseq_caps.routing.options import flag_name
from fairseq_caps.routing.registry import registered_mergers
from fairseq_caps.text.lines import read_lines

_UNUSABLE_CEILING = 50  # BLEU


def check(run: Run, slot: Slot, earlier: Sequence[Run]) -> None:
    if run.recipe.train.weights == "ema":
        raise UsageError('[train] weights = "ema" does not apply to a pretrained model')
    of_any_merger = option_flags(registered_mergers().values())
    for system in run.by_system():
        given = options.for_training(run.config.flags_of(system), f"the flags of {system}")
        if given.fp16 and not slot.gpus:
            raise UsageError("--fp16 needs a GPU; on a CPU, give --bf16 or neither")
        used = map(flag_name, given.merger_options) if given.kind in ("mergers", "lora") else ()
        if unused := (of_any_merger & run.recipe.systems[system].flags.keys()) - set(used):
            raise UsageError(f"{system}: {min(unused)} is not an option of its merger")


def check_decoding(search: Flags, where: str) -> None:
    options.for_search(search, where)


def check_data(run: Run, data: Prepared) -> None:
    """Check the data against the tokeniser, store its ceilings, and build each system once."""
    settings = settings_of(data)
    if not settings.raw or settings.lowercase or settings.subword == OWN_MODEL or settings.forms:
        raise UsageError(
            "a pretrained model reads raw text with its own tokeniser; under [data], give "
            "raw = true, and none of lowercase, subword_model and data_bin"
        )
    saved = SavedModel.of(run.trainings[0], data)
    tokens = tokens_of(saved)
    if not any(map(tokens.fits, validation_pairs(data, tokens))):
        raise UsageError(f"every pair of {data.valid.name} is too long for the model")
    measured = [
        ceiling.measure(
            eval_set.name,
            list(map(read_lines, eval_set.references)),
            tokens.round_trip,
            settings,
            scores.protocol_of(run.config),
        )
        for eval_set in (data.valid, *data.tests)
    ]
    if measured[0].bleu < _UNUSABLE_CEILING and measured[0].changed_lines:
        raise UsageError(
            f"this model's tokeniser cannot write {settings.target_lang}: a perfect translation of "
            f"{data.valid.name} would score {measured[0].bleu:.2f} BLEU"
        )
    warned = scores.ceilings(run, data)[1]
    origin.store_ceilings(run, measured)
    for warning in set(scores.ceilings(run, data)[1]) - set(warned):
        say(f"warning: {warning}")
    for system, seeds in run.by_system().items():
        if not any(training.started for training in seeds):
            given = options.for_training(seeds[0].flags, system)
            try:
                networks.build(saved.vocabulary, given, "")
            except UsageError as error:
                raise UsageError(f"{system}: {error}") from None
