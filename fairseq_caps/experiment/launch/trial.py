"""A few updates of one system and a few translations, timed, in a folder that is thrown away."""

import dataclasses
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from fairseq_caps import files
from fairseq_caps.corpora import EvalSet, Prepared
from fairseq_caps.experiment.launch import commands, feed
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.stages import Stages
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.flags import LENGTH, Flags
from fairseq_caps.experiment.spec.recipe import Decode, System
from fairseq_caps.experiment.store import averaging
from fairseq_caps.experiment.store.pace import Pace
from fairseq_caps.experiment.store.training import LAST, Training
from fairseq_caps.text.lines import read_lines

UPDATES = 15
_SENTENCES = 128
_NEVER = "1000000"
_LEFT_OUT = (
    *(*LENGTH, "--tensorboard-logdir", "--wandb-project"),
    *("--save-interval-updates", "--validate-interval-updates", "--validate-after-updates"),
)


@dataclass(frozen=True)
class Trial:
    pace: Pace
    starting_to_train: float  # seconds
    starting_to_translate: float
    translating: float  # seconds for each token of a reference
    checkpoint_bytes: int
    model_bytes: int


def carry_out(real: Training, root: Path, stages: Stages, slot: Slot) -> Trial:
    """`root` stands in for the run folder, and has its data and plugins."""
    data = stages.data
    sizes = feed.sizes_of(data, data.valid)
    length = min(round(statistics.fmean(target for _, target in sizes)), feed.limits(real)[1] - 1)
    training = _shortened(real, root, length)
    training.checkpoints.mkdir(parents=True)
    began = time.monotonic()
    stages.run_fairseq(training, slot)
    pace, took = Pace.read(training.log), time.monotonic() - began
    working = sum(pace.steps) + pace.validating(sum(target for _, target in sizes)) + pace.saving
    checkpoint = training.checkpoints / LAST
    averaging.average([checkpoint], training.model)

    sample = _typical(data, sizes, training.folder / "sample")
    began = time.monotonic()
    stages.decode(training, slot, [sample])
    translating = sample.segments / (training.decoding(sample.name).sentences_per_second or 1e9)
    return Trial(
        pace,
        starting_to_train=max(0, took - working),
        starting_to_translate=max(0, time.monotonic() - began - translating),
        translating=translating / sample.segments / length,
        checkpoint_bytes=checkpoint.stat().st_size,
        model_bytes=training.model.stat().st_size,
    )


def _shortened(real: Training, root: Path, length: int) -> Training:
    """An untrained model ends its sentences anywhere, so it is held to the references' length."""

    def as_flags(given: dict[str, object]) -> Flags:
        return {flag: (str(value),) for flag, value in given.items()}

    short = {"--max-update": UPDATES, "--log-interval": 1, "--save-interval": _NEVER}
    short |= {"--validate-interval": _NEVER, "--max-tokens-valid": commands.validation_tokens(real)}
    held: dict[str, object] = {"--max-len-a": 0, "--max-len-b": length, "--min-len": length}
    recipe = real.config.recipe
    given = flags.without(real.flags, _LEFT_OUT) | as_flags(short)
    changed = {
        "train": recipe.train.model_copy(update={"flags": given}),
        "graft": None,
        "systems": {real.system: System()},
        "decode": Decode.model_construct(flags=recipe.decode.flags | as_flags(held)),
    }
    config = dataclasses.replace(
        real.config, recipe=recipe.model_copy(update=changed), extra_flags={}
    )
    return Training(root, config, real.system, real.seed)


def _typical(data: Prepared, sizes: list[tuple[int, ...]], path: Path) -> EvalSet:
    """The validation sources nearest the mean length: a real batch, too, is of one length."""
    mean = statistics.fmean(source for source, _ in sizes)
    nearest = sorted(range(len(sizes)), key=lambda at: abs(sizes[at][0] - mean))[:_SENTENCES]
    lines = read_lines(data.valid.source)
    files.write_text(path, "".join(f"{lines[at]}\n" for at in nearest))
    return EvalSet(name="a sample", split="", source=path, references=(), segments=len(nearest))
