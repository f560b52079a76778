"""Train, evaluate and draw the original CapsNet on images."""

import contextlib
import dataclasses
import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Container
from math import inf
from pathlib import Path
from typing import Any

from fairseq_caps.errors import UsageError
from fairseq_caps.vision.presets import PRESETS, TASKS, TRANSFER_SETS, mark_custom

Keywords = dict[str, Any]


def _number(convert: type, wanted: str, allowed: Callable[[float], bool]) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        with contextlib.suppress(ValueError):
            if allowed(value := convert(text)):
                return value
        raise ArgumentTypeError(f"{text} is not {wanted}")

    return parse


def _whole_number(least: int, most: int = 2**31) -> Keywords:
    wanted = f"a whole number from {least} to {most}"
    return {"type": _number(int, wanted, lambda n: least <= n <= most), "metavar": "N"}


_COUNT = _whole_number(1)
_POSITIVE: Keywords = {"type": _number(float, "above 0", lambda x: 0 < x < inf), "metavar": "X"}
_BELOW_ONE: Keywords = {
    "type": _number(float, "from 0 to below 1", lambda x: 0 <= x < 1),
    "metavar": "X",
}
_PERCENTAGE = _number(float, "a percentage above 1, such as 99.2", lambda x: 1 < x <= 100)
_RUN: Keywords = {"type": Path, "metavar": "RUN", "help": "a checkpoint, or a folder with best.pt"}

_CAPSNET_FLAGS: dict[str, Keywords] = {  # by the argument of CapsNet
    "iterations": {**_COUNT, "help": "rounds of routing"},
    "conv_channels": {**_COUNT, "help": "filters of the first convolution"},
    "primary_types": {**_COUNT, "help": "primary capsules at each place"},
    "primary_size": {**_COUNT, "help": "dimensions of a primary capsule"},
    "class_size": {**_COUNT, "help": "dimensions of a class capsule"},
    "reconstruction": {"action": BooleanOptionalAction, "help": "the decoder"},
    "none_of_the_above": {"action": BooleanOptionalAction, "help": "a route to no class"},
}
_VALIDATION = (
    "step {step:,} (epoch {epoch:.2f}): training loss {training_loss:.4f}, "
    "validation error {error_percent:.2f}% ({errors:,} of {images:,})"
)


def configure(parser: ArgumentParser) -> None:
    verbs = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, run, add_arguments in (
        ("train", _train, _train_arguments),
        ("eval", _evaluate, _evaluate_arguments),
        ("predict", _predict, _predict_arguments),
        ("figures", _figures, _figures_arguments),
    ):
        verb = verbs.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
        add_arguments(verb)
        add = verb.add_argument
        if name != "predict":
            text = (
                "look here before downloading (default: $FAIRSEQ_CAPS_DATA); for the task folder, "
                "your images, one subfolder a class"
            )
            add("--data-dir", metavar="DIR", help=text)
            text = "take files in the data set's format that are not the published ones"
            add("--custom-data", action="store_true", help=text)
        if name in ("eval", "predict"):
            add("--format", choices=("table", "json"), default="table", help="(default: table)")
        text = "auto takes a GPU if there is one (default: auto)"
        add("--device", choices=("auto", "cpu", "cuda"), default="auto", help=text)
        verb.set_defaults(run=run)


def _train_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `train`. One that is named as a field of `Settings` sets that field."""
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="for checkpoints and metrics.json")
    text = (
        "%(choices)s (default: mnist, the paper's 300,000 steps; mnist-fast and narrow suit a CPU)"
    )
    add("--preset", choices=PRESETS, default="mnist", metavar="NAME", help=text)
    add("--task", choices=TASKS, metavar="NAME", help="%(choices)s (default: the preset's)")
    text = "for the task folder: the side of what the model sees, in pixels (default: 32)"
    add("--image-size", **_whole_number(17, 512), help=text)
    add("--model", choices=("capsnet", "cnn"), default="capsnet", help="(default: capsnet)")
    add("--seed", **_whole_number(0), help="(default: 1)")

    group = parser.add_argument_group("training (default: the preset's)")
    length = group.add_mutually_exclusive_group()
    length.add_argument("--steps", **_COUNT, help="updates")
    length.add_argument("--epochs", **_POSITIVE, help="passes over the training images")
    add = group.add_argument
    add("--batch-size", **_COUNT, help="images in an update")
    add("--optimizer", choices=("adam", "muon"), help="muon leaves the decoder to Adam")
    add("--lr", **_POSITIVE, help="the highest rate")
    text = "times 0.96 every 2,000 steps, or down to 0 at the last step"
    add("--schedule", choices=("exponential", "cosine", "linear"), help=text)
    add("--warmup", **_whole_number(0), help="steps over which the rate rises")
    add("--weight-decay", **_BELOW_ONE, help="decoupled, as in AdamW")
    add("--ema-decay", **_BELOW_ONE, help="of the weights' moving average; 0 keeps none")
    text = "of a step's products on a CPU (default: bf16 if the processor has it)"
    add("--cpu-precision", choices=("fp32", "bf16"), help=text)
    add("--reconstruction-weight", **_POSITIVE, help="of the summed squared pixel error")
    add("--validation-size", **_COUNT, help="training images held out (a tenth, at most 5,000)")
    add("--validate-every", **_COUNT, help="steps between validations (one epoch)")
    add("--stop-at", type=_PERCENTAGE, metavar="PERCENT", help="stop at this validation accuracy")

    group = parser.add_argument_group("the CapsNet (default: the preset's)")
    for name, keywords in _CAPSNET_FLAGS.items():
        group.add_argument(_flag(name), **keywords)


def _evaluate_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", **_RUN)
    add("--ensemble", action="store_true", help="also score the models' summed lengths")
    add("--by-class", action="store_true", help="add each class's errors, and a confusion matrix")
    text = (
        "validation, test, and for the task mnist-placed, mnist-affine and affnist "
        "(default: test; for that task also mnist-affine, and affnist if it is at hand)"
    )
    add("--on", nargs="+", choices=("validation", "test", *TRANSFER_SETS), metavar="SET", help=text)
    text = "images made from each digit, in the sets that are made on the fly (default: 1)"
    add("--repeats", **_COUNT, default=1, help=text)


def _predict_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", **_RUN)
    text = "files, or folders of them; for smallNORB, left then right"
    add("images", nargs="+", type=Path, metavar="IMAGE", help=text)
    text = "of handwritten digits; auto takes the border for the paper (default: auto)"
    add("--ink", choices=("auto", "dark", "light"), default="auto", help=text)


def _figures_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", **_RUN)
    add("--out", type=Path, required=True, metavar="DIR", help="for the PNG files")
    add("--seed", **_whole_number(0), default=1, help="picks the images (default: 1)")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _values_of(args: Namespace, names: Container[str]) -> Keywords:
    return {key: value for key, value in vars(args).items() if key in names and value is not None}


def _train(args: Namespace) -> None:
    """Train a preset. The same command again resumes from the last checkpoint."""
    network = _values_of(args, _CAPSNET_FLAGS)
    if network and args.model == "cnn":
        raise UsageError(f"{_flag(next(iter(network)))} is for the CapsNet, not --model cnn")

    from fairseq_caps.training import allocator, precision
    from fairseq_caps.vision import datasets, networks, training
    from fairseq_caps.vision.settings import Settings

    source = datasets.Source(args.data_dir, args.custom_data)
    fields = [field.name for field in dataclasses.fields(Settings)]
    changes = _values_of(args, {"epochs", "image_size", *fields})
    changes["network"] = network
    allocator.keep_freed_memory()
    with training.open_run(args.out, args.preset, source, args.device, **changes) as run:
        settings = run.settings
        print(
            f"{settings.model} of {networks.count_parameters(run.network):,} parameters on "
            f"{mark_custom(settings.task, settings.custom_data)}, {run.device} in {run.precision}: "
            f"{settings.steps:,} steps; {len(run.training):,} training and "
            f"{len(run.validation):,} validation images",
            flush=True,
        )
        if run.precision == "bf16" and not precision.cpu_has_bf16():
            print("warning: this processor emulates bf16 slowly", file=sys.stderr)
        if step := run.progress.step:
            print(f"{'already finished at' if run.finished else 'resuming from'} step {step:,}")
        run.train(lambda validation: print(_VALIDATION.format(**validation), flush=True))
    if best := run.progress.best:
        print(f"{args.out / 'best.pt'} is {_VALIDATION.format(**best)}")
    if shortfall := run.progress.describe_shortfall(settings.stop_at):
        print(f"warning: the model {shortfall}", file=sys.stderr)


def _evaluate(args: Namespace) -> None:
    """Measure the error of models, or of their ensemble, on the test set."""
    from fairseq_caps.vision import datasets, evaluation, tables

    source = datasets.Source(args.data_dir, args.custom_data)
    results = evaluation.evaluate(
        args.runs, source, args.device, args.on, args.ensemble, args.repeats
    )
    if args.format == "json":
        print(tables.as_json(results))
        return
    details = [table for result in results if args.by_class for table in tables.by_class(result)]
    print(tables.errors(results), *details, sep="\n\n")


def _predict(args: Namespace) -> None:
    """Classify your own image files."""
    from fairseq_caps.vision import prediction, tables

    results = prediction.predict(args.checkpoint, args.images, args.ink, args.device)
    print(tables.as_json(results) if args.format == "json" else tables.predictions(results))


def _figures(args: Namespace) -> None:
    """Draw a confusion matrix, reconstructions and perturbations, or digits pulled apart."""
    from fairseq_caps.vision import datasets, figures

    source = datasets.Source(args.data_dir, args.custom_data)
    print(*figures.draw(args.runs, args.out, source, args.device, args.seed), sep="\n")
