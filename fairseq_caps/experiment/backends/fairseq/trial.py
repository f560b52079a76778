"""What a training will cost: from a few timed updates, or from the sizes of its model."""

import dataclasses
import functools
import math
import statistics
import time
from argparse import Namespace
from pathlib import Path

from fairseq.models import ARCH_CONFIG_REGISTRY

from fairseq_caps.corpora import Prepared
from fairseq_caps.corpora.prepared import settings_of
from fairseq_caps.experiment.backends.base import SavedModel, Trial
from fairseq_caps.experiment.backends.fairseq import averaging, commands, extending, lengths
from fairseq_caps.experiment.backends.fairseq.logs import Throughput, TrainingLog
from fairseq_caps.experiment.backends.fairseq.model import load_model
from fairseq_caps.experiment.backends.fairseq.training import run_fairseq_train
from fairseq_caps.experiment.launch import jobs
from fairseq_caps.experiment.launch.jobs import Job
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.flags import LENGTH, Flags
from fairseq_caps.experiment.spec.recipe import System
from fairseq_caps.experiment.store.data import sizes_of
from fairseq_caps.experiment.store.training import LAST, Training
from fairseq_caps.text.lines import read_lines

_TRIAL_SENTENCES = 128
_TRIAL_FLAGS = flags.read(
    "--max-update 15 --log-interval 1 --save-interval 1000000 --validate-interval 1000000", {}
)
_NOT_IN_TRIAL = (
    *(*LENGTH, "--tensorboard-logdir", "--wandb-project"),
    *("--save-interval-updates", "--validate-interval-updates", "--validate-after-updates"),
)
# Up to this width a GPU mostly waits for Python, so further trainings cost the first one little.
_SMALL_WIDTH = 256
_CUDA_CONTEXT_BYTES = 1 << 30


def time_training(training: Training, job: Job, data: Prepared, scratch: Path) -> Trial:
    short, sizes = _shortened(training, scratch), sizes_of(data, data.valid)
    valid_tokens = sum(target for _, target in sizes)
    short.checkpoints.mkdir(parents=True)
    began = time.monotonic()
    run_fairseq_train(short, job)
    took, speed = time.monotonic() - began, Throughput.read(short.log)
    validating = speed.seconds_to_validate(valid_tokens)
    starting = max(0, took - sum(speed.update_seconds) - validating - speed.saving_seconds)
    averaging.average([short.checkpoints / LAST], short.model)

    max_update, max_epoch = (flags.count(training.flags, flag) for flag in LENGTH)
    updates = min(filter(None, [max_update, max_epoch * speed.updates_per_epoch]))

    def times(every_updates: str, every_epochs: str) -> float:
        by_update = updates // (flags.count(training.flags, every_updates) or math.inf)
        epochs = flags.count(training.flags, every_epochs) or 1
        return 1 + by_update + updates // (speed.updates_per_epoch * epochs)

    saves = times("--save-interval-updates", "--save-interval")
    validations = max(saves, times("--validate-interval-updates", "--validate-interval"))
    pauses = saves * speed.saving_seconds + validations * validating
    loading, translating = _time_translating(short, job, data, sizes)
    return Trial(
        updates=updates,
        seconds_per_update=speed.seconds_per_update,
        starting_seconds=starting,
        training_seconds=updates * speed.seconds_per_update + pauses,
        loading_seconds=loading,
        translating_seconds=translating,
        scoring_seconds=validating / valid_tokens,
        is_extendable=extending.is_extendable(training),
        checkpoint_bytes=(short.checkpoints / LAST).stat().st_size,
        model_bytes=short.model.stat().st_size,
        least_free_gpu_bytes=speed.least_free_gpu_bytes,
    )


def _shortened(training: Training, scratch: Path) -> Training:
    """Give the same training, cut to a few updates and with no graft, in another run folder."""
    recipe = training.config.recipe
    short_flags = flags.without(training.flags, _NOT_IN_TRIAL) | _TRIAL_FLAGS
    short_flags["--max-tokens-valid"] = (str(commands.validation_tokens(training)),)
    train = recipe.train.model_copy(update={"flags": short_flags})
    changes = {"train": train, "graft": None, "systems": {training.system: System()}}
    config = dataclasses.replace(
        training.config, recipe=recipe.model_copy(update=changes), extra_flags={}
    )
    return Training(scratch, config, training.system, training.seed)


def _time_translating(
    training: Training, job: Job, data: Prepared, sizes: list[tuple[int, ...]]
) -> tuple[float, float]:
    """Measure the seconds to load the model, and those to translate for each target token."""
    sources = read_lines(data.valid.source)
    mean_source, mean_target = (statistics.fmean(side) for side in zip(*sizes, strict=True))
    # The sources of about the mean length, since a real batch is of one length too.
    rows = sorted(range(len(sizes)), key=lambda row: abs(sizes[row][0] - mean_source))
    sample = [sources[row] for row in rows[:_TRIAL_SENTENCES]]
    # An untrained model ends its sentences anywhere, so it is held to the references' length.
    length = min(round(mean_target), lengths.max_positions(training)[1] - 1)
    held = flags.read(f"--max-len-a 0 --max-len-b {length} --min-len {length}", {})
    saved = SavedModel(training.model, data.folder, settings_of(data))
    search = functools.partial(
        _search_seconds, saved, training.config.decode_flags() | held, sample
    )
    began = time.monotonic()
    seconds = jobs.call_in_child(search, training, job, f"translating a sample with {training}")
    return max(0, time.monotonic() - began - seconds), seconds / len(sample) / length


def _search_seconds(saved: SavedModel, search: Flags, lines: list[str]) -> float:
    model = load_model(saved, search)
    model.predict(lines)
    return model.search_seconds


def updates_made(training: Training) -> int:
    return max(TrainingLog(training.log).valid, default=0) if training.started else 0


def gpu_bytes_if_small(train_flags: Flags, vocabulary: int) -> int | None:
    """Give a generous bound for a narrow Transformer in fp32, and None for any other model."""
    arch = flags.value(train_flags, "--arch", "")
    if arch not in ARCH_CONFIG_REGISTRY or not arch.startswith(("transformer", "caps_transformer")):
        return None
    sizes = Namespace(encoder_attention_heads=1, decoder_attention_heads=1)  # 1 divides any width
    for stack in ("encoder", "decoder"):
        for size in ("layers", "embed-dim", "ffn-embed-dim"):
            if count := flags.count(train_flags, f"--{stack}-{size}"):
                setattr(sizes, f"{stack}_{size}".replace("-", "_"), count)
    ARCH_CONFIG_REGISTRY[arch](sizes)
    layers = sizes.encoder_layers + sizes.decoder_layers
    width = max(sizes.encoder_embed_dim, sizes.decoder_embed_dim)
    inner = max(sizes.encoder_ffn_embed_dim, sizes.decoder_ffn_embed_dim)
    if width > _SMALL_WIDTH:
        return None
    weights = 3 * vocabulary * width + layers * (12 * width + 2 * inner) * width
    # A token's activations, and the copies of its logits that fairseq's own loss holds.
    per_token = layers * (40 * width + 4 * inner) + 6 * vocabulary
    numbers = 5 * weights + flags.count(train_flags, "--max-tokens") * per_token
    return _CUDA_CONTEXT_BYTES + 2 * 4 * numbers  # twice over, for the allocator's cache
