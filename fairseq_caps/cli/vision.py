"""Train, evaluate and draw the original CapsNet on images."""

import contextlib
import dataclasses
import json
import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Container
from math import inf
from pathlib import Path
from typing import Any

from fairseq_caps.display.tables import Table, terminal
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
    text = "%(choices)s (default: mnist; narrow suits a CPU)"
    add("--preset", choices=PRESETS, default="mnist", metavar="NAME", help=text)
    add("--task", choices=TASKS, metavar="NAME", help="%(choices)s (default: the preset's)")
    add("--model", choices=("capsnet", "cnn"), default="capsnet", help="(default: capsnet)")
    add("--seed", **_whole_number(0), help="(default: 1)")

    group = parser.add_argument_group("training (default: the preset's)")
    length = group.add_mutually_exclusive_group()
    length.add_argument("--steps", **_COUNT, help="updates")
    length.add_argument("--epochs", **_POSITIVE, help="passes over the training images")
    add = group.add_argument
    add("--batch-size", **_COUNT, help="images in an update")
    add("--lr", **_POSITIVE, help="Adam's highest rate")
    text = "times 0.96 every 2,000 steps, or down to 0 at the last step"
    add("--schedule", choices=("exponential", "cosine"), help=text)
    add("--warmup", **_whole_number(0), help="steps over which the rate rises")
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
    add("images", nargs="+", type=Path, metavar="IMAGE", help="for smallNORB, left then right")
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

    from fairseq_caps.vision import datasets, networks, training
    from fairseq_caps.vision.settings import Settings

    source = datasets.Source(args.data_dir, args.custom_data)
    changes = _values_of(args, {"epochs", *(field.name for field in dataclasses.fields(Settings))})
    changes["network"] = network
    with training.open_run(args.out, args.preset, source, args.device, **changes) as run:
        settings = run.settings
        print(
            f"{settings.model} of {networks.count_parameters(run.network):,} parameters on "
            f"{mark_custom(settings.task, settings.custom_data)}, {run.device}: "
            f"{settings.steps:,} steps; {len(run.training):,} training and "
            f"{len(run.validation):,} validation images",
            flush=True,
        )
        if step := run.progress.step:
            print(f"{'already finished at' if run.finished else 'resuming from'} step {step:,}")
        run.train(lambda validation: print(_VALIDATION.format(**validation), flush=True))
    if best := run.progress.best:
        print(f"{args.out / 'best.pt'} is {_VALIDATION.format(**best)}")
    if shortfall := run.progress.describe_shortfall(settings.stop_at):
        print(f"warning: the model {shortfall}", file=sys.stderr)


def _evaluate(args: Namespace) -> None:
    """Measure the error of models, or of their ensemble, on the test set."""
    from fairseq_caps.vision.datasets import Source
    from fairseq_caps.vision.evaluation import evaluate

    source = Source(args.data_dir, args.custom_data)
    results = evaluate(args.runs, source, args.device, args.on, args.ensemble, args.repeats)
    rows = []
    for result in results:
        step = "" if result.step is None else f"{result.step:,}"
        counts = f"{result.images:,}", f"{result.errors:,}", f"{result.error_percent:.2f}%"
        interval = "{:.2f} to {:.2f}".format(*result.interval)
        rows.append((result.model, step, result.set, *counts, interval))
    header = "model", "step", "set", "images", "errors", "error", "95% interval"
    table = terminal(Table("", header, rows), left_aligned=3)
    print(_json(results) if args.format == "json" else table)


def _predict(args: Namespace) -> None:
    """Classify your own image files."""
    from fairseq_caps.vision.prediction import predict

    results = predict(args.checkpoint, args.images, args.ink, args.device)
    rows = []
    for result in results:
        scores = " ".join(f"{result.scores[name]:.3f}" for name in result.classes)
        rows.append((result.image, " ".join(result.classes), scores))
    table = terminal(Table("", ("image", "class", "score"), rows), left_aligned=2)
    print(_json(results) if args.format == "json" else table)


def _figures(args: Namespace) -> None:
    """Draw reconstructions and perturbations, or for a MultiMNIST model, digits pulled apart."""
    from fairseq_caps.vision import datasets, figures

    source = datasets.Source(args.data_dir, args.custom_data)
    print(*figures.draw(args.runs, args.out, source, args.device, args.seed), sep="\n")


def _json(results: list[Any]) -> str:
    report = {"format_version": 1, "results": [dataclasses.asdict(result) for result in results]}
    return json.dumps(report, indent=2)
