"""The command lines of fairseq-train and fairseq-generate."""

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


def train(training: Training, slot: Slot, world: World | None = None, port: int = 1) -> Command:
    """Several ranks find each other at `port`, on the machine of rank 0."""
    own, setup = training.flags, training.setup
    updates = flags.count(own, "--max-update")
    defaults: Flags = {"--log-interval": (str(min(100, max(1, (updates or 2500) // 50))),)}
    ceiling = {**setup.recipe.train.flags, **setup.extra_flags}["--max-tokens"]
    if ceiling != own["--max-tokens"]:  # a long validation sentence must still fit
        defaults["--max-tokens-valid"] = ceiling
    if slot.ranks > 1 and not slot.gpus:
        defaults["--ddp-backend"] = ("legacy_ddp",)  # torch's own refuses modules on the CPU
        defaults["--distributed-backend"] = ("gloo",)
    words = flags.words({**own, **flags.without(defaults, own)})
    words += ["--seed", str(training.seed), "--save-dir", str(training.checkpoints)]
    if training.start:
        first = training.grafted if training.grafted_onto else training.start.model
        words += ["--finetune-from-model", str(first)]
    kept = str(setup.recipe.train.average)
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


def whole_beam(given: Flags) -> Flags:
    """Decoding flags that print each finished hypothesis with its plain log-probability."""
    return {**given, "--nbest": given.get("--beam", _FAIRSEQ_BEAM), "--lenpen": ("0",)}


def scoring_references(given: Flags) -> Flags:
    return {**given, "--score-reference": ()}


def generate(training: Training, split: str, slot: Slot, given: Flags) -> Command:
    words = ["--path", str(training.model), "--gen-subset", split]
    words += [*flags.words(given), "--log-format", "none"]
    return _command("fairseq-generate", training, words, Slot(slot.gpus[:1], slot.threads, 1))


def _command(program: str, training: Training, words: list[str], slot: Slot) -> Command:
    data_bin = training.root / DATA / "data-bin"
    argv = [program, str(data_bin), "--user-dir", fairseq_caps.__path__[0], *words]
    argv += [] if slot.gpus else ["--cpu"]
    return Command(argv, slot.environment() | plugins.environment(training))
