"""`run --dry-run`: a run's commands, as text to paste into a shell."""

import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path

from fairseq_caps.corpora import toy
from fairseq_caps.corpora.settings import flag
from fairseq_caps.experiment.backends import get_backend
from fairseq_caps.experiment.launch.jobs import Job
from fairseq_caps.experiment.launch.process import comment, shell_line
from fairseq_caps.experiment.request import RunRequest
from fairseq_caps.experiment.store import plugins
from fairseq_caps.experiment.store.data import PreparedFolder, Source
from fairseq_caps.experiment.store.run import DATA
from fairseq_caps.experiment.store.training import origin_in

_FIRST_PORT = 29600  # a real run asks the system for a free one
_FLAGS_IF_FALSE = {"lowercase": ["--no-lowercase"], "raw": ["--moses"], "moses": ["--raw"]}


def script(request: RunRequest) -> Iterator[str]:
    run, slots, splits = request.run, request.slots, request.source.splits()
    config = dataclasses.replace(run.config, rates=dict.fromkeys(run.recipe.systems, "RATE"))
    trainings = [dataclasses.replace(training, config=config) for training in run.all_trainings]
    tokens = config.batch.tokens_per_update
    yield f"# {len(trainings)} training(s), {request.describe_slots()}; {tokens} tokens per update"
    if slots[0].ranks > 1 and not request.world:
        yield "# These are for one machine. For several, start fairseq-caps run under torchrun."
    yield from _prepare(request.source, run.root)
    if request.plugin_files:
        yield shell_line("mkdir", "-p", run.root / plugins.FOLDER)
        yield shell_line("cp", "-R", *request.plugin_files.values(), run.root / plugins.FOLDER)
    if isinstance(request.origin, Path) and not run.recipe.model:
        yield shell_line("mkdir", "-p", run.root / "start")
        yield shell_line("cp", request.origin, origin_in(run.root, run.recipe))
    if run.trials:
        yield "# RATE stands for the --lr with which a system scored best on the validation set."
    for number, training in enumerate(trainings):
        index = number % len(slots)
        job = Job(slots[index], request.world)
        yield f"\n# {training}"
        sets = dict([*splits.items()][:1]) if training.trial_rate else splits
        yield from get_backend(run.recipe.model).shell_commands(
            training, job, _FIRST_PORT + index, sets
        )
    yield "\n# A run then turns the subwords back into plain text, scores it and writes the report."
    if command := run.recipe.score.command:
        yield comment(f"For each translation it also runs: {command.strip()}")


def _prepare(source: Source, root: Path) -> Iterator[str]:
    if isinstance(source, PreparedFolder):
        yield shell_line("mkdir", "-p", root)
        yield shell_line("cp", "-R", f"{source.folder}/.", root / DATA)
        return
    if source.synthetic_text:
        yield shell_line(sys.executable, "-m", toy.__name__, source.synthetic_text)
    words = []
    for key, value in source.options.items():
        values = value if isinstance(value, list) else [value]
        if isinstance(value, bool):
            words += [flag(key)] if value else _FLAGS_IF_FALSE.get(key, [])
        elif key == "columns":
            words += [flag(key), ",".join(map(str, values))]
        else:
            words += [flag(key), *values]
    yield shell_line("fairseq-caps", "prepare", source.name, "--out", root / DATA, *words)
