"""The command lines of fairseq-train and fairseq-generate."""

import fairseq_caps
from fairseq_caps.experiment import flags
from fairseq_caps.experiment.flags import Flags
from fairseq_caps.experiment.folder import DATA, Setup, Training
from fairseq_caps.experiment.hardware import Slot
from fairseq_caps.experiment.process import Command

_BLOCK_FLAGS = [
    f"--caps-{name}"
    for name in ("positions", "routing", "num-output", "iterations", "ffn-dim", "em-temperature")
]


def _start(program: str, training: Training) -> list[str]:
    data_bin = training.root / DATA / "data-bin"
    return [program, str(data_bin), "--user-dir", fairseq_caps.__path__[0]]


def train(setup: Setup, training: Training, slot: Slot, meeting: str) -> Command:
    """`meeting` is the host and port at which several ranks find each other."""
    own = setup.flags_of(training.system, start=training.is_start)
    updates = flags.count(own, "--max-update")
    defaults: Flags = {"--log-interval": (str(min(100, max(1, (updates or 2500) // 50))),)}
    ceiling = {**setup.recipe.train_flags, **setup.extra_flags}["--max-tokens"]
    if ceiling != own["--max-tokens"]:  # a long validation sentence must still fit
        defaults["--max-tokens-valid"] = ceiling
    if slot.ranks > 1 and not slot.gpus:
        defaults["--ddp-backend"] = ("legacy_ddp",)  # torch's own refuses modules on the CPU
        defaults["--distributed-backend"] = ("gloo",)
    argv = _start("fairseq-train", training)
    argv += flags.words({**own, **{name: v for name, v in defaults.items() if name not in own}})
    argv += ["--seed", str(training.seed), "--save-dir", str(training.checkpoints)]
    if start := setup.start_of(training):
        first = start.model if training.system == start.system else training.grafted
        argv += ["--finetune-from-model", str(first)]
    if flags.count(own, "--save-interval-updates"):
        argv += ["--keep-interval-updates", str(setup.recipe.average), "--no-epoch-checkpoints"]
    else:
        argv += ["--keep-last-epochs", str(setup.recipe.average)]
    argv += ["--log-format", "json", "--distributed-world-size", str(slot.ranks)]
    if slot.ranks > 1:
        # Left to itself, fairseq guesses from Slurm's variables, and gives two jobs one port.
        argv += ["--distributed-init-method", f"tcp://{meeting}"]
    return Command(argv + ([] if slot.gpus else ["--cpu"]), slot.environment())


def block_flags(setup: Setup, training: Training) -> Flags:
    """Those of a system's flags that say which blocks to graft."""
    own = setup.flags_of(training.system)
    return {name: own[name] for name in _BLOCK_FLAGS if name in own}


def generate(setup: Setup, training: Training, split: str, slot: Slot) -> Command:
    argv = _start("fairseq-generate", training)
    argv += ["--path", str(training.model), "--gen-subset", split]
    argv += [*flags.words(setup.recipe.decode_flags), "--log-format", "none"]
    one_device = Slot(slot.gpus[:1], slot.threads, 1)
    return Command(argv + ([] if slot.gpus else ["--cpu"]), one_device.environment())
