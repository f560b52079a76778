"""Train, evaluate and draw the original CapsNet on images."""

import dataclasses
import json
import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq_caps import files
from fairseq_caps.errors import UsageError
from fairseq_caps.vision.presets import PRESETS, TASKS, TRANSFER_SETS

RUN = "a run's folder, which stands for its best.pt, or a checkpoint"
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


def _whole(least: int, most: int = 2**31) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise ArgumentTypeError(f"{text} is not a whole number from {least} to {most}")
        return int(text)

    return parse


def _number(wanted: str, allowed: Callable[[float], bool]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if math.isfinite(float(text)) and allowed(float(text)):
                return float(text)
        except ValueError:
            pass
        raise ArgumentTypeError(f"{text} is not {wanted}")

    return parse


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
        if name != "predict":
            verb.add_argument(
                "--data-dir",
                metavar="DIR",
                help="look here before downloading (default: $FAIRSEQ_CAPS_DATA)",
            )
            verb.add_argument(
                "--custom-data",
                action="store_true",
                help="take files in the data set's format that are not the published ones",
            )
        if name in ("eval", "predict"):
            verb.add_argument(
                "--format", choices=("table", "json"), default="table", help="(default: table)"
            )
        verb.add_argument(
            "--device",
            choices=("auto", "cpu", "cuda"),
            default="auto",
            help="auto takes a GPU if there is one (default: auto)",
        )
        verb.set_defaults(run=run)


def _train_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    count: dict[str, Any] = {"type": _whole(1), "metavar": "N"}
    positive: dict[str, Any] = {"type": _number("above 0", lambda x: x > 0), "metavar": "X"}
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
    add("--seed", type=_whole(0), metavar="N", help="(default: 1)")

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
    add("--warmup", type=_whole(0), metavar="N", help="steps over which the rate rises")
    add("--reconstruction-weight", **positive, help="of the summed squared pixel error")
    add("--validation-size", **count, help="training images held out (a tenth, at most 5,000)")
    add("--validate-every", **count, help="steps between validations (one epoch)")
    add(
        "--stop-at",
        type=_number("a percentage above 1, such as 99.2", lambda x: 1 < x <= 100),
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
        type=_whole(1),
        default=1,
        metavar="N",
        help="images made from each digit, in the sets that are made on the fly (default: 1)",
    )


def _predict_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="RUN", help=RUN)
    add(
        "images",
        nargs="+",
        type=Path,
        metavar="IMAGE",
        help="for smallNORB, left and right in turn",
    )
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
    add("--seed", type=_whole(0), default=1, metavar="N", help="picks the images (default: 1)")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _train(args: Namespace) -> None:
    """Train a preset. The same command again goes on from the last checkpoint."""
    network = {name: getattr(args, name) for name in (*CAPSNET_COUNTS, *CAPSNET_SWITCHES)}
    network = {name: value for name, value in network.items() if value is not None}
    if network and args.model == "cnn":
        raise UsageError(f"{_flag(next(iter(network)))} is for the CapsNet, not --model cnn")
    if args.out.exists() and not args.out.is_dir():
        raise UsageError(f"--out {args.out} is a file; it must name a folder")

    from fairseq_caps.vision import bars, datasets, networks, training

    device = networks.pick_device(args.device)
    dataset = TASKS[args.task or PRESETS[args.preset].task].dataset
    images = datasets.load(dataset, "train", data_dir=args.data_dir, custom_data=args.custom_data)
    names = (
        *("task", "model", "seed", "steps", "epochs", "batch_size", "lr", "schedule", "warmup"),
        *("reconstruction_weight", "validation_size", "validate_every", "stop_at"),
    )
    given = {name: getattr(args, name) for name in names}
    settings = training.settle(args.preset, images, network=network, **given)
    args.out.mkdir(parents=True, exist_ok=True)
    with files.exclusive(args.out), networks.enough_memory():
        run = training.Run(args.out, settings, images, device)
        print(
            f"{settings.model} of {networks.parameters(run.network):,} parameters on "
            f"{settings.task}{' (custom data)' * images.custom}, {device}: "
            f"{settings.steps:,} steps; {len(run.training):,} training and "
            f"{len(run.validation):,} validation images",
            flush=True,
        )
        if step := run.progress.step:
            print(f"{'already finished at' if run.finished else 'going on from'} step {step:,}")
        with bars.bar("training", settings.steps, step) as advance:
            run.train(
                lambda loss: advance(1, f"loss {loss:.4f}"),
                lambda entry: print(_validation(entry), flush=True),
            )
    if best := training.best(run.progress):
        print(f"{args.out / 'best.pt'} is {_validation(best)}")
    if short := training.shortfall(settings, run.progress):
        print(f"warning: the model {short}", file=sys.stderr)


def _validation(entry: dict[str, Any]) -> str:
    return (
        "step {step:,} (epoch {epoch:.2f}): training loss {training_loss:.4f}, "
        "validation error {error_percent:.2f}% ({errors:,} of {images:,})"
    ).format(**entry)


def _evaluate(args: Namespace) -> None:
    """Measure the error of models, or of their ensemble, on the test set."""
    from fairseq_caps.vision import evaluation

    results = evaluation.evaluate(
        args.runs,
        on=args.on,
        ensemble=args.ensemble,
        repeats=args.repeats,
        data_dir=args.data_dir,
        custom_data=args.custom_data,
        device=args.device,
    )
    if args.format == "json":
        _print_json(results)
        return
    rows = [("model", "step", "set", "images", "errors", "error", "95% interval")]
    for each in results:
        counts = f"{each.images:,}", f"{each.errors:,}", f"{each.error_percent:.2f}%"
        step = "" if each.step is None else f"{each.step:,}"
        rows.append(
            (each.model, step, each.set, *counts, "{:.2f} to {:.2f}".format(*each.interval))
        )
    _print_table(rows)


def _predict(args: Namespace) -> None:
    """Classify your own image files."""
    from fairseq_caps.vision import prediction

    results = prediction.predict(args.checkpoint, args.images, ink=args.ink, device=args.device)
    if args.format == "json":
        _print_json(results)
        return
    rows = [("image", "class", "score")]
    for each in results:
        scores = " ".join(f"{each.scores[name]:.3f}" for name in each.classes)
        rows.append((each.image, " ".join(each.classes), scores))
    _print_table(rows)


def _figures(args: Namespace) -> None:
    """Draw reconstructions and perturbations, or for a MultiMNIST model, digits pulled apart."""
    from fairseq_caps.vision import figures

    for path in figures.draw(
        args.runs,
        args.out,
        seed=args.seed,
        data_dir=args.data_dir,
        custom_data=args.custom_data,
        device=args.device,
    ):
        print(path)


def _print_json(results: list[Any]) -> None:
    report = {"format_version": 1, "results": [dataclasses.asdict(each) for each in results]}
    print(json.dumps(report, indent=2))


def _print_table(rows: list[Any]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
