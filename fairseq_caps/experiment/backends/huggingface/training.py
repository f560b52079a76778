"""One training of a pretrained model, in a process of its own."""

from collections.abc import Iterator

from fairseq_caps.display import progress
from fairseq_caps.display.progress import say
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.backends.huggingface import checkpoints
from fairseq_caps.experiment.backends.huggingface.plan import Plan
from fairseq_caps.experiment.launch import process
from fairseq_caps.experiment.launch.jobs import Job, record_launch
from fairseq_caps.experiment.launch.process import Command
from fairseq_caps.experiment.launch.ranks import free_port
from fairseq_caps.experiment.spec import flags, privacy
from fairseq_caps.experiment.store import plugins
from fairseq_caps.experiment.store.records import Summary
from fairseq_caps.experiment.store.run import DATA
from fairseq_caps.experiment.store.training import Training
from fairseq_caps.records import read_json


def train(training: Training, job: Job) -> Summary:
    training.checkpoints.mkdir(parents=True, exist_ok=True)
    if done := checkpoints.discard_damaged(training.checkpoints):
        say(f"{training}: resuming from update {done:,}")
    else:
        training.clear_earlier_attempt()
    record_launch(training, job.slot, done)
    return run_program(plan_for(training, job), training, job)


def plan_for(training: Training, job: Job) -> Plan:
    recipe, is_untouched = training.config.recipe, flags.UNTOUCHED in training.flags
    assert recipe.model
    assert training.start_model
    return Plan(
        model=recipe.model,
        name=privacy.origin(recipe),
        base=training.start_model,
        data=training.root / DATA,
        flags=training.flags,
        seed=training.seed,
        tokens_per_update=training.config.batch.tokens_per_update,
        weights=recipe.train.weights,
        average=recipe.train.average,
        ranks=1 if is_untouched else job.slot.ranks,
        on_gpus=bool(job.slot.gpus),
        is_under_torchrun=job.world is not None,
        checkpoints=training.checkpoints,
        out=training.model,
    )


def run_program(plan: Plan, training: Training, job: Job) -> Summary:
    """Run the training program to its end."""
    world, stage = job.world if plan.ranks > 1 else None, f"training {training}"
    environment = job.slot.environment() | plugins.environment(training)
    if plan.ranks > 1:
        environment["MASTER_ADDR"] = world.master if world else "127.0.0.1"
        environment["MASTER_PORT"] = str(free_port())
    program = process.program(f"{__package__}.trainer", plan.model_dump_json())
    command = Command(program, environment)
    if world:
        world.announce(command, training.log, stage)
        command = world.own_part(command)
    try:
        with progress.task(stage, 1) as show:

            def tick() -> None:
                job.check_interrupt()
                if share_and_status := plan.progress():
                    show(*share_and_status)

            process.run(command, training.log, stage, tick)
        if world:
            world.announce_success()
        return read_json(plan.summary, Summary)
    except UsageError as error:
        if "out of memory" not in str(error):
            raise
        cure = f"--max-tokens {training.config.batch.max_tokens // 2}"
        raise UsageError(f"{stage} ran out of memory; to resume, add -- {cure}") from None
    finally:
        for path in (plan.summary, plan.progress_file):
            path.unlink(missing_ok=True)


def shell_commands(
    training: Training, job: Job, port: int, splits: dict[str, str]
) -> Iterator[str]:
    yield process.comment(f"No fairseq command: transformers gets {flags.text(training.flags)}")
