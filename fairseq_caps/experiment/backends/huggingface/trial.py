"""A few timed updates and translations of a pretrained model, for `run --estimate`."""

import dataclasses
import functools
import time
from pathlib import Path

from fairseq_caps.corpora import Prepared
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.backends.base import SavedModel, Trial
from fairseq_caps.experiment.backends.huggingface import options
from fairseq_caps.experiment.backends.huggingface.batches import Batches
from fairseq_caps.experiment.backends.huggingface.model import HuggingFaceModel, tokens_of
from fairseq_caps.experiment.backends.huggingface.training import plan_for, run_program
from fairseq_caps.experiment.launch.jobs import Job, call_in_child
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.store.data import sizes_of
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.text.lines import read_lines

_UPDATES, _SENTENCES = 6, 64


def time_training(training: Training, job: Job, data: Prepared, scratch: Path) -> Trial:
    (scratch / "start").symlink_to(training.root / "start")
    short = dataclasses.replace(training, root=scratch)
    short.checkpoints.mkdir(parents=True)
    plan, saved = plan_for(short, job), SavedModel.of(short, data)
    given = options.for_training(plan.flags, "the flags")
    batches = Batches(plan, given, data, tokens_of(saved))
    updates = 0 if given.untouched else len(batches.updates)
    plan.flags = flags.without(plan.flags, [*flags.LENGTH, "--save-interval-updates"])
    plan.flags |= dict.fromkeys(("--max-update", "--save-interval-updates"), (str(_UPDATES),))

    began = time.perf_counter()
    summary = run_program(plan, short, job)
    if summary.diverged:
        raise UsageError(f"{training} diverged in its first updates, so there is no estimate")
    in_all, search = time.perf_counter() - began, training.config.decode_flags()
    began = time.perf_counter()
    work = functools.partial(_time_decoding, saved, search, data.folder)
    translating, scoring, tokens = call_in_child(work, short, job, f"timing {training}")
    loading = time.perf_counter() - began - translating - scoring

    sizes = [batches.target_tokens(update) for update in range(updates)]
    speed = summary.tokens_per_second or 1
    validations = -(-updates // (given.save_interval_updates or batches.per_epoch))
    validating = scoring / tokens * sum(target for _, target in sizes_of(data, data.valid))
    return Trial(
        updates=updates,
        seconds_per_update=sum(sizes) / speed / max(1, updates),
        starting_seconds=in_all - sum(sizes[:_UPDATES]) / speed,
        training_seconds=sum(sizes) / speed + max(0, validations - 1) * validating,
        loading_seconds=loading,
        translating_seconds=translating / tokens,
        scoring_seconds=scoring / tokens,
        is_extendable=False,
        checkpoint_bytes=_bytes_in(short.checkpoints),
        model_bytes=_bytes_in(short.model),
        least_free_gpu_bytes=None,
    )


def _time_decoding(saved: SavedModel, search: Flags, folder: Path) -> tuple[float, float, int]:
    """Give the seconds to translate and to score some sentences, and their prepared tokens."""
    data, model = Prepared(folder), HuggingFaceModel(saved, search)
    sides = (
        read_lines(path)[:_SENTENCES] for path in (data.valid.source, data.valid.references[0])
    )
    pairs = list(zip(*sides, strict=True))
    model.predict([source for source, _ in pairs])
    translating = model.search_seconds
    model.loss(pairs)
    tokens = sum(target for _, target in sizes_of(data, data.valid)[:_SENTENCES])
    return translating, model.search_seconds, tokens


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
