"""The command lines of fairseq-train and fairseq-generate."""

from pathlib import Path

import fairseq_caps
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.process import Command
from fairseq_caps.experiment.launch.ranks import World
from fairseq_caps.experiment.spec import flags
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.store import plugins
from fairseq_caps.experiment.store.run import DATA
from fairseq_caps.experiment.store.training import Training

_FAIRSEQ_BEAM = ("5",)


def training_flags(training: Training) -> Flags:
    """Its own, with those that a run adds unless they are given."""
    own = training.flags
    updates = flags.count(own, "--max-update")
    defaults: Flags = {"--log-interval": (str(min(100, max(1, (updates or 2500) // 50))),)}
    if (ceiling := validation_tokens(training)) != flags.count(own, "--max-tokens"):
        defaults["--max-tokens-valid"] = (str(ceiling),)
    defaults["--skip-invalid-size-inputs-valid-test"] = ()  # the report counts them
    if updates and own.get("--lr-scheduler") == ("polynomial_decay",):
        defaults["--total-num-update"] = (str(updates),)  # fairseq has no default that works
    return {**own, **flags.without(defaults, own)}


def train(training: Training, slot: Slot, world: World | None = None, port: int = 1) -> Command:
    """Several ranks find each other at `port`, on the machine of rank 0."""
    own, config = training_flags(training), training.config
    defaults: Flags = {}
    if logdir := own.get("--tensorboard-logdir"):
        place = Path(*logdir, training.root.name, training.folder.relative_to(training.root))
        own = {**own, "--tensorboard-logdir": (str(place),)}
    if slot.ranks > 1 and not slot.gpus:
        defaults["--ddp-backend"] = ("legacy_ddp",)  # torch's own refuses modules on the CPU
        defaults["--distributed-backend"] = ("gloo",)
    words = flags.words({**own, **flags.without(defaults, own)})
    words += ["--seed", str(training.seed), "--save-dir", str(training.checkpoints)]
    if training.start:
        first = training.grafted if training.grafted_onto else training.start.model
        words += ["--finetune-from-model", str(first)]
    kept = str(config.recipe.train.regular_checkpoints)
    if flags.count(own, "--save-interval-updates"):
        words += ["--keep-interval-updates", kept, "--no-epoch-checkpoints"]
    else:
        words += ["--keep-last-epochs", kept]
    words += ["--log-format", "json", "--distributed-world-size", str(slot.ranks)]
    if slot.ranks > 1:
        # Left to itself, fairseq guesses from Slurm's variables, and gives two jobs one port.
        host = world.master if world else "127.0.0.1"
        words += ["--distributed-init-method", f"tcp://{host}:{port}"]
    return _command("fairseq-train", training, words, slot)


def validation_tokens(training: Training) -> int:
    """In a batch. Not lowered with --max-tokens to share the work out: a long sentence must fit."""
    given = {**training.config.recipe.train.flags, **training.config.extra_flags}
    return flags.count(training.flags, "--max-tokens-valid") or flags.count(given, "--max-tokens")


def whole_beam(given: Flags) -> Flags:
    """Decoding flags that print each finished hypothesis with its plain log-probability."""
    return {**given, "--nbest": given.get("--beam", _FAIRSEQ_BEAM), "--lenpen": ("0",)}


def scoring_references(given: Flags) -> Flags:
    return {**given, "--score-reference": ()}


def generate(
    training: Training, split: str, slot: Slot, given: Flags, data_bin: Path | None = None
) -> Command:
    words = ["--path", str(training.model), "--gen-subset", split]
    words += [*flags.words(training.config.with_length_limit(given)), "--log-format", "none"]
    return _command("fairseq-generate", training, words, slot.alone(), data_bin)


def _command(
    program: str, training: Training, words: list[str], slot: Slot, data_bin: Path | None = None
) -> Command:
    data_bin = data_bin or training.root / DATA / "data-bin"
    argv = [program, str(data_bin), "--user-dir", fairseq_caps.__path__[0], *words]
    argv += [] if slot.gpus else ["--cpu"]
    return Command(argv, slot.environment() | plugins.environment(training))
