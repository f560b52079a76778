"""A run's commands, as text to paste into a shell."""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from fairseq_caps.corpora import toy
from fairseq_caps.corpora.settings import flag
from fairseq_caps.experiment.launch import commands
from fairseq_caps.experiment.launch.hardware import Slot
from fairseq_caps.experiment.launch.process import Command
from fairseq_caps.experiment.launch.schedule import Schedule
from fairseq_caps.experiment.spec import mergers, scan
from fairseq_caps.experiment.store import plugins
from fairseq_caps.experiment.store.run import DATA
from fairseq_caps.experiment.store.source import PreparedFolder, Source
from fairseq_caps.experiment.store.training import BEST, Training

_FIRST_PORT = 29600  # a real run asks the system for a free one


def script(schedule: Schedule, source: Source, originals: dict[str, Path]) -> Iterator[str]:
    run, slots, world = schedule.asked, schedule.slots, schedule.world
    trainings, splits = run.starts_and_trainings, source.splits()
    tokens = run.config.batch.tokens_per_update
    yield f"# {len(trainings)} training(s), {schedule}; {tokens} tokens an update"
    if slots[0].ranks > 1 and not world:
        yield "# These are for one machine. For several, start fairseq-caps run under torchrun."
    yield from _prepare(source, run.root)
    if originals:
        yield _line("mkdir", "-p", run.root / plugins.FOLDER)
        yield _line("cp", "-R", *originals.values(), run.root / plugins.FOLDER)
    for number, training in enumerate(trainings):
        job = number % len(slots)
        train = commands.train(training, slots[job], world, _FIRST_PORT + job)
        yield f"\n# {training}"
        yield from _graft(training)
        if world:
            yield "# Each rank runs this, with its own --distributed-rank and --device-id."
            train = world.own_part(train)
        yield str(train)
        yield _ours(
            training, "average", *_averaged(training), "--out", training.model, "--overwrite"
        )
        if training.is_start:
            continue
        yield _line("mkdir", "-p", training.translations)
        yield from _decode(training, splits, slots[job])
    yield "\n# A run then turns the subwords back into plain text, scores it and writes the report."
    if command := run.recipe.score.command:
        yield _comment(f"For each translation it also runs: {command.strip()}")


def _averaged(training: Training) -> list[object]:
    train = training.config.recipe.train
    if train.weights == "best":
        return [training.checkpoints / BEST]
    return [training.checkpoints, "--last", train.average, *["--ema"] * (train.weights == "ema")]


def _comment(text: str) -> str:
    """A quoted path may hold a line feed, which would end the comment."""
    return "# " + text.replace("\n", "\n# ")


def _decode(training: Training, splits: dict[str, str], slot: Slot) -> Iterator[str]:
    recipe, valid = training.config.recipe, next(iter(splits))
    for name in [valid] if training.config.is_validation_only(valid) else splits:
        given, conditions = recipe.decode.flags, []
        if name != valid and scan.is_candidate(recipe, training.system):
            conditions.append("If it wins the scan")
        steps = {"log": (given, conditions)}
        if recipe.decode.length_penalties and name == valid:
            steps["log"] = commands.whole_beam(given), conditions
        elif recipe.decode.length_penalties:
            chosen = {**given, "--lenpen": ("PENALTY",)}
            steps["log"] = chosen, [*conditions, f"With the best length penalty on {valid}"]
        if training.config.is_loss_tested(name, valid):
            steps["loss.log"] = commands.scoring_references(given), conditions
        for suffix, (words, comments) in steps.items():
            command = commands.generate(training, splits[name], slot, words)
            line = f"{command} > {_line(training.output(name, suffix))}"
            yield _comment(": ".join([*comments, line])) if comments else line


def _line(*words: object) -> str:
    return shlex.join(map(str, words))


def _ours(training: Training, *words: object) -> str:
    return str(Command(["fairseq-caps", *map(str, words)], plugins.environment(training)))


def _prepare(source: Source, root: Path) -> Iterator[str]:
    if isinstance(source, PreparedFolder):
        yield _line("mkdir", "-p", root)
        yield _line("cp", "-R", f"{source.folder}/.", root / DATA)
        return
    if source.synthetic_text:
        yield _line(sys.executable, "-m", toy.__name__, source.synthetic_text)
    words = []
    for key, value in source.options.items():
        values = value if isinstance(value, list) else [value]
        if key == "columns":
            values = [",".join(map(str, values))]
        if value is False:
            words += {"lowercase": ["--no-lowercase"], "raw": ["--moses"], "moses": ["--raw"]}.get(
                key, []
            )
        else:
            words += [flag(key), *(one for one in values if one is not True)]
    yield _line("fairseq-caps", "prepare", source.name, "--out", root / DATA, *words)


def _graft(training: Training) -> Iterator[str]:
    if start := training.grafted_onto:
        words: list[object] = [start.model, training.grafted]
        for name, values in mergers.graft_flags(training.flags).items():
            name = name.removeprefix("--caps-")
            is_named = name in ("positions", "routing")
            words += [f"--{name}", *values] if is_named else ["--option", "=".join([name, *values])]
        yield _line("mkdir", "-p", training.folder)
        yield _ours(training, "graft", *words, "--seed", training.seed, "--overwrite")
