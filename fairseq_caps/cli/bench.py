"""Time stock fairseq against the reference and tuned routing, interleaved in one run."""

import dataclasses
import json
import sys
from argparse import ArgumentParser, Namespace

from fairseq_caps.bench.plan import PARTS, SIZES, Measurement, Plan
from fairseq_caps.cli.arguments import at_least


def configure(parser: ArgumentParser) -> None:
    plan = Plan()

    def add(flag: str, text: str, **options: object) -> None:
        default = getattr(plan, flag.removeprefix("--").replace("-", "_"))
        shown = " ".join(default) if isinstance(default, tuple) else default
        parser.add_argument(flag, default=default, help=f"{text} (default: {shown})", **options)  # type: ignore[arg-type]

    add("--part", "what to time; routing and capsnet need torch alone", nargs="+", choices=PARTS)
    add("--routing", "which routings", nargs="+", choices=("dynamic", "em", "uniform"))
    add(
        "--backend",
        "which back ends of the capsule block",
        nargs="+",
        choices=("reference", "tuned", "eager", "compiled"),
    )
    add("--size", "the model", choices=tuple(SIZES))
    add("--device", "auto takes a GPU if there is one", choices=("auto", "cpu", "cuda"))
    add("--fp16", "time in half precision, on a GPU", action="store_true")
    add("--tokens", "tokens in a training batch", type=at_least(64), metavar="N")
    add("--sentences", "sentences in a decoding batch", type=at_least(1), metavar="N")
    add("--vocab-size", "entries in the shared vocabulary", type=at_least(16), metavar="N")
    add("--images", "images in a CapsNet batch", type=at_least(1), metavar="N")
    add("--rounds", "timed batches for each system", type=at_least(2), metavar="N")
    parser.add_argument(
        "--format", choices=("table", "json"), default="table", help="(default: table)"
    )
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    from fairseq_caps.bench import runner

    given = {field.name: getattr(args, field.name) for field in dataclasses.fields(Plan)}
    plan = runner.check(Plan(**given))
    machine = runner.describe_machine(plan)
    if args.format == "table":
        sized = set(plan.part) != {"capsnet"}
        print(f"{plan.size} model; {machine}" if sized else machine, flush=True)
    results = []
    for table in runner.measure(plan, progress=lambda line: print(line, file=sys.stderr)):
        results += table
        if args.format == "table":
            print(_format_table(table), flush=True)
    if args.format == "json":
        report = {
            "format_version": 1,
            "machine": machine,
            "plan": dataclasses.asdict(plan),
            "results": [dataclasses.asdict(result) for result in results],
        }
        print(json.dumps(report, indent=2))


def _format_table(table: list[Measurement]) -> str:
    rows = [_cells(row) for row in table]
    lines = ["", table[0].task, f"{'system':<18}" + "".join(f"{name:>16}" for name in rows[0])]
    for row, cells in zip(table, rows, strict=True):
        lines.append(f"{row.system:<18}" + "".join(f"{cell:>16}" for cell in cells.values()))
    return "\n".join(lines)


def _cells(row: Measurement) -> dict[str, str]:
    speed = "1" if row.system == "stock" else f"{row.speed:.3f} +- {row.speed_error:.3f}"
    cells = {
        "ms a batch": f"{row.mean_seconds * 1e3:,.1f}",
        "speed vs stock": speed,
        "warm-up s": f"{row.warmup_seconds:.1f}",
    }
    if row.kept_bytes is not None:
        cells["kept MB"] = f"{row.kept_bytes / 1e6:,.1f}"
    if row.block_share is not None:
        cells["time in blocks"] = f"{row.block_share:.1%}"
    return cells
