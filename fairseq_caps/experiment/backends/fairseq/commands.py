"""fairseq's command lines: the one that trains, and all those that `--dry-run` prints."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import fairseq_caps
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.jobs import Job
from fairseq_caps.experiment.launch.process import Command, comment, shell_line
from fairseq_caps.experiment.launch.ranks import LOCAL_RANK, RANK
from fairseq_caps.experiment.spec import flags, mergers
from fairseq_caps.experiment.spec.flags import Flags
from fairseq_caps.experiment.store import plugins
from fairseq_caps.experiment.store.run import DATA
from fairseq_caps.experiment.store.training import BEST, Training

_FAIRSEQ_BEAM = ("5",)


def training_flags(training: Training) -> Flags:
    """Give a training's own flags, and those that a run adds unless the user gave them."""
    own_flags = training.flags
    updates = flags.count(own_flags, "--max-update")
    defaults: Flags = {"--log-interval": (str(min(100, max(1, (updates or 2500) // 50))),)}
    if (tokens := validation_tokens(training)) != flags.count(own_flags, "--max-tokens"):
        defaults["--max-tokens-valid"] = (str(tokens),)
    defaults["--skip-invalid-size-inputs-valid-test"] = ()  # the report counts them
    if updates and own_flags.get("--lr-scheduler") == ("polynomial_decay",):
        defaults["--total-num-update"] = (str(updates),)  # fairseq has no default that works
    return {**own_flags, **flags.without(defaults, own_flags)}


def validation_tokens(training: Training) -> int:
    """Size a validation batch. It does not shrink with more GPUs, for a long sentence must fit."""
    asked = {**training.config.recipe.train.flags, **training.config.extra_flags}
    return flags.count(training.flags, "--max-tokens-valid") or flags.count(asked, "--max-tokens")


def train(training: Training, job: Job, port: int = 1) -> Command:
    """Build the command of fairseq-train. Several ranks meet at `port`, on rank 0's machine."""
    train_flags, slot = training_flags(training), job.slot
    if logdir := train_flags.get("--tensorboard-logdir"):
        place = Path(*logdir, training.root.name, training.folder.relative_to(training.root))
        train_flags["--tensorboard-logdir"] = (str(place),)
    if slot.ranks > 1 and not slot.gpus:
        train_flags.setdefault("--ddp-backend", ("legacy_ddp",))  # torch's own refuses a CPU
        train_flags.setdefault("--distributed-backend", ("gloo",))
    words = flags.words(train_flags)
    words += ["--seed", str(training.seed), "--save-dir", str(training.checkpoints)]
    if training.start_model:
        first = training.grafted if training.grafted_onto else training.start_model
        words += ["--finetune-from-model", str(first)]
    kept = str(training.config.recipe.train.regular_checkpoints)
    if flags.count(train_flags, "--save-interval-updates"):
        words += ["--keep-interval-updates", kept, "--no-epoch-checkpoints"]
    else:
        words += ["--keep-last-epochs", kept]
    words += ["--log-format", "json", "--distributed-world-size", str(slot.ranks)]
    if slot.ranks > 1:
        # Left to itself, fairseq guesses from Slurm's variables, and gives two jobs one port.
        host = job.world.master if job.world else "127.0.0.1"
        words += ["--distributed-init-method", f"tcp://{host}:{port}"]
    if job.world:
        words += ["--distributed-no-spawn", "--distributed-rank", RANK, "--device-id", LOCAL_RANK]
    return _fairseq("fairseq-train", training, words, slot)


def _fairseq(program: str, training: Training, words: list[str], slot: Slot) -> Command:
    argv = [program, str(training.root / DATA / "data-bin"), "--user-dir", fairseq_caps.__path__[0]]
    argv += words if slot.gpus else [*words, "--cpu"]
    return Command(argv, slot.environment() | plugins.environment(training))


def shell_commands(
    training: Training, job: Job, port: int, splits: dict[str, str]
) -> Iterator[str]:
    if start := training.grafted_onto:
        yield shell_line("mkdir", "-p", training.folder)
        yield _fairseq_caps(training, "graft", start, training.grafted, *_graft(training))
    if job.world:
        yield "# Each rank runs this, with its own --distributed-rank and --device-id."
        yield str(job.world.own_part(train(training, job, port)))
    else:
        yield str(train(training, job, port))
    yield _fairseq_caps(training, "average", *_averaged(training), "--out", training.model)
    if not training.is_start:
        yield shell_line("mkdir", "-p", training.translations)
        yield from _generate(training, splits, job.slot.first_device())


def _fairseq_caps(training: Training, *words: object) -> str:
    argv = ["fairseq-caps", *map(str, words), "--overwrite"]
    return str(Command(argv, plugins.environment(training)))


def _graft(training: Training) -> Iterator[str]:
    for flag, values in mergers.graft_flags(training.flags).items():
        name = flag.removeprefix("--caps-")
        if name in ("positions", "routing"):
            yield from [f"--{name}", *values]
        else:
            yield from ["--option", "=".join([name, *values])]
    yield from ["--seed", str(training.seed)]


def _averaged(training: Training) -> list[object]:
    table = training.config.recipe.train
    if table.weights == "best":
        return [training.checkpoints / BEST]
    latest = [training.checkpoints, "--last", table.average]
    return [*latest, "--ema"] if table.weights == "ema" else latest


def _generate(training: Training, splits: dict[str, str], slot: Slot) -> Iterator[str]:
    """Give the fairseq-generate commands that do what a run does within one process."""
    config, valid = training.config, next(iter(splits))
    search = config.decode_flags()

    def line(name: str, suffix: str, overrides: Flags, conditions: list[str]) -> str:
        words = ["--path", str(training.model), "--gen-subset", splits[name]]
        words += [*flags.words(search | overrides), "--log-format", "none"]
        command = _fairseq("fairseq-generate", training, words, slot)
        text = f"{command} > {shlex.quote(str(training.output(name, suffix)))}"
        return comment(": ".join([*conditions, text])) if conditions else text

    for name in [valid] if config.is_validation_only(valid) else splits:
        must_win = name != valid and config.recipe.is_candidate(training.system)
        conditions = ["If it wins the scan"] if must_win else []
        if not config.recipe.decode.length_penalties:
            yield line(name, "log", {}, conditions)
        elif name == valid:  # the whole beam, with its plain log-probabilities
            whole_beam = {"--nbest": search.get("--beam", _FAIRSEQ_BEAM), "--lenpen": ("0",)}
            yield line(name, "log", whole_beam, conditions)
        else:
            best_penalty = f"With the best length penalty on {valid}"
            yield line(name, "log", {"--lenpen": ("PENALTY",)}, [*conditions, best_penalty])
        if config.needs_loss(name, valid):
            yield line(name, "loss.log", {"--score-reference": ()}, conditions)
