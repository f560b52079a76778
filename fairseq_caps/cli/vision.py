"""Train, evaluate and draw the original CapsNet on images."""

import contextlib
import dataclasses
import json
import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq_caps.display.tables import Table, terminal
from fairseq_caps.errors import UsageError
from fairseq_caps.vision.presets import CUSTOM, PRESETS, TASKS, TRANSFER_SETS

RUN = "a run's folder, which stands for its best.pt, or a checkpoint"
VALIDATION = (
    "step {step:,} (epoch {epoch:.2f}): training loss {training_loss:.4f}, "
    "validation error {error_percent:.2f}% ({errors:,} of {images:,})"
)
TRAINING_OPTIONS = (
    *("task", "model", "seed", "steps", "epochs", "batch_size", "lr", "schedule", "warmup"),
    *("reconstruction_weight", "validation_size", "validate_every", "stop_at"),
)
CAPSNET_COUNTS = {
    "iterations": "rounds of routing",
    "conv_channels": "filters of the first convolution",
    "primary_types": "primary capsules at each place",
    "primary_size": "dimensions of a primary capsule",
    "class_size": "dimensions of a class capsule",
}
CAPSNET_SWITCHES = {
    "reconstruction": "the decoder",
    "none_of_the_above": "a route to no class",
}


def _number(convert: type, wanted: str, allowed: Callable[[float], bool]) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        with contextlib.suppress(ValueError):
            if allowed(value := convert(text)):
                return value
        raise ArgumentTypeError(f"{text} is not {wanted}")

    return parse


def _whole(least: int, most: int = 2**31) -> dict[str, Any]:
    wanted = f"a whole number from {least} to {most}"
    return {"type": _number(int, wanted, lambda n: least <= n <= most), "metavar": "N"}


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
    add = parser.add_argument
    count = _whole(1)
    above_zero = _number(float, "above 0", lambda x: 0 < x < math.inf)
    positive: dict[str, Any] = {"type": above_zero, "metavar": "X"}
    add("--out", type=Path, required=True, metavar="DIR", help="for checkpoints and metrics.json")
    add(
        "--preset",
        choices=PRESETS,
        default="mnist",
        metavar="NAME",
        help=f"{', '.join(PRESETS)} (default: mnist; narrow suits a CPU)",
    )
    add("--task", choices=TASKS, metavar="NAME", help=f"{', '.join(TASKS)} (default: the preset's)")
    add("--model", choices=("capsnet", "cnn"), default="capsnet", help="(default: capsnet)")
    add("--seed", **_whole(0), help="(default: 1)")

    group = parser.add_argument_group("training (default: the preset's)")
    length = group.add_mutually_exclusive_group()
    length.add_argument("--steps", **count, help="updates")
    length.add_argument("--epochs", **positive, help="passes over the training images")
    add = group.add_argument
    add("--batch-size", **count, help="images in an update")
    add("--lr", **positive, help="Adam's highest rate")
    add(
        "--schedule",
        choices=("exponential", "cosine"),
        help="times 0.96 every 2,000 steps, or down to 0 at the last step",
    )
    add("--warmup", **_whole(0), help="steps over which the rate rises")
    add("--reconstruction-weight", **positive, help="of the summed squared pixel error")
    add("--validation-size", **count, help="training images held out (a tenth, at most 5,000)")
    add("--validate-every", **count, help="steps between validations (one epoch)")
    add(
        "--stop-at",
        type=_number(float, "a percentage above 1, such as 99.2", lambda x: 1 < x <= 100),
        metavar="PERCENT",
        help="stop at this validation accuracy",
    )

    add = parser.add_argument_group("the CapsNet (default: the preset's)").add_argument
    for name, text in CAPSNET_COUNTS.items():
        add(_flag(name), **count, help=text)
    for name, text in CAPSNET_SWITCHES.items():
        add(_flag(name), action=BooleanOptionalAction, help=text)


def _evaluate_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help=RUN)
    add("--ensemble", action="store_true", help="also score the models' summed lengths")
    add(
        "--on",
        nargs="+",
        choices=("validation", "test", *TRANSFER_SETS),
        metavar="SET",
        help="validation, test, and for the task mnist-placed, mnist-affine and affnist "
        "(default: test; for that task also mnist-affine, and affnist if it is at hand)",
    )
    add(
        "--repeats",
        **_whole(1),
        default=1,
        help="images made from each digit, in the sets that are made on the fly (default: 1)",
    )


def _predict_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="RUN", help=RUN)
    add("images", nargs="+", type=Path, metavar="IMAGE", help="for smallNORB, left then right")
    add(
        "--ink",
        choices=("auto", "dark", "light"),
        default="auto",
        help="of handwritten digits; auto takes the border for the paper (default: auto)",
    )


def _figures_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help=RUN)
    add("--out", type=Path, required=True, metavar="DIR", help="for the PNG files")
    add("--seed", **_whole(0), default=1, help="picks the images (default: 1)")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _train(args: Namespace) -> None:
    """Train a preset. The same command again goes on from the last checkpoint."""
    network = _given(args, *CAPSNET_COUNTS, *CAPSNET_SWITCHES)
    if network and args.model == "cnn":
        raise UsageError(f"{_flag(next(iter(network)))} is for the CapsNet, not --model cnn")

    from fairseq_caps.vision import datasets, networks, training

    source = datasets.Source(args.data_dir, args.custom_data)
    changes = {"network": network, **_given(args, *TRAINING_OPTIONS)}
    with training.open_run(args.out, args.preset, source, args.device, **changes) as run:
        settings = run.settings
        print(
            f"{settings.model} of {networks.count_parameters(run.network):,} parameters on "
            f"{settings.task}{CUSTOM * settings.custom_data}, {run.device}: "
            f"{settings.steps:,} steps; {len(run.training):,} training and "
            f"{len(run.validation):,} validation images",
            flush=True,
        )
        if step := run.progress.step:
            print(f"{'already finished at' if run.finished else 'going on from'} step {step:,}")
        run.train(lambda validation: print(VALIDATION.format(**validation), flush=True))
    if best := run.progress.best:
        print(f"{args.out / 'best.pt'} is {VALIDATION.format(**best)}")
    if miss := run.progress.describe_miss(settings.stop_at):
        print(f"warning: the model {miss}", file=sys.stderr)


def _evaluate(args: Namespace) -> None:
    """Measure the error of models, or of their ensemble, on the test set."""
    from fairseq_caps.vision.datasets import Source
    from fairseq_caps.vision.evaluation import evaluate

    source = Source(args.data_dir, args.custom_data)
    results = evaluate(args.runs, source, args.device, args.on, args.ensemble, args.repeats)
    rows = []
    for each in results:
        step = "" if each.step is None else f"{each.step:,}"
        counts = f"{each.images:,}", f"{each.errors:,}", f"{each.error_percent:.2f}%"
        interval = "{:.2f} to {:.2f}".format(*each.interval)
        rows.append((each.model, step, each.set, *counts, interval))
    header = "model", "step", "set", "images", "errors", "error", "95% interval"
    table = terminal(Table("", header, rows), left_aligned=3)
    print(_json(results) if args.format == "json" else table)


def _predict(args: Namespace) -> None:
    """Classify your own image files."""
    from fairseq_caps.vision.prediction import predict

    results = predict(args.checkpoint, args.images, args.ink, args.device)
    rows = []
    for each in results:
        scores = " ".join(f"{each.scores[name]:.3f}" for name in each.classes)
        rows.append((each.image, " ".join(each.classes), scores))
    table = terminal(Table("", ("image", "class", "score"), rows), left_aligned=2)
    print(_json(results) if args.format == "json" else table)


def _figures(args: Namespace) -> None:
    """Draw reconstructions and perturbations, or for a MultiMNIST model, digits pulled apart."""
    from fairseq_caps.vision import datasets, figures

    source = datasets.Source(args.data_dir, args.custom_data)
    print(*figures.draw(args.runs, args.out, source, args.device, args.seed), sep="\n")


def _json(results: list[Any]) -> str:
    report = {"format_version": 1, "results": [dataclasses.asdict(each) for each in results]}
    return json.dumps(report, indent=2)
