"""A run's commands, as text to paste into a shell."""

import shlex
from collections.abc import Iterator

from fairseq_caps.experiment import commands, flags, hardware
from fairseq_caps.experiment.data import Source
from fairseq_caps.experiment.folder import Training
from fairseq_caps.experiment.plan import Plan

_FIRST_PORT = 29600  # a real run asks the system for a free one


def script(plan: Plan, source: Source) -> Iterator[str]:
    recipe, batch = plan.setup.recipe, plan.setup.batch
    trainings = [*plan.starts, *plan.trainings]
    valid, splits = source.splits()
    yield (
        f"# {len(trainings)} training(s), {len(plan.slots)} at a time, on "
        f"{hardware.describe(plan.slots[0])} each; {batch.tokens_per_update} tokens an update"
    )
    if plan.slots[0].ranks > 1 and not plan.world:
        yield "# These are for one machine. For several, start fairseq-caps run under torchrun."
    yield from source.commands(plan.out)
    for number, training in enumerate(trainings):
        job = number % len(plan.slots)
        host = plan.world.master if plan.world else "127.0.0.1"
        train = commands.train(plan.setup, training, plan.slots[job], f"{host}:{_FIRST_PORT + job}")
        yield f"\n# {training}"
        if (start := plan.setup.start_of(training)) and start.system != training.system:
            yield from _graft(plan, start, training)
        if plan.world:
            yield "# Each rank runs this, with its own --distributed-rank and --device-id."
            train = plan.world.own_part(train)
        yield str(train)
        yield _average(training, recipe.average)
        if training.is_start:
            continue
        yield shlex.join(["mkdir", "-p", str(training.output(valid).parent)])
        for name, split in splits.items():
            generate = commands.generate(plan.setup, training, split, plan.slots[job])
            line = f"{generate} > {shlex.quote(str(training.output(name, 'log')))}"
            withheld = recipe.scan and name != valid and training.system != recipe.baseline
            yield f"# If it wins the scan: {line}" if withheld else line
    yield "\n# A run then turns the subwords back into plain text, scores it and writes the report."


def _graft(plan: Plan, start: Training, training: Training) -> Iterator[str]:
    blocks = commands.block_flags(plan.setup, training)
    words = flags.words({name.replace("--caps-", "--"): value for name, value in blocks.items()})
    words += ["--seed", str(training.seed), "--overwrite"]
    yield shlex.join(["mkdir", "-p", str(training.folder)])
    yield shlex.join(["fairseq-caps", "graft", str(start.model), str(training.grafted), *words])


def _average(training: Training, count: int) -> str:
    words = [str(training.checkpoints), "--last", str(count), "--out", str(training.model)]
    return shlex.join(["fairseq-caps", "average", *words])
