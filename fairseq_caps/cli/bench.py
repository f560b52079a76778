"""Time stock fairseq against the reference and tuned routing, interleaved in one run."""

import dataclasses
import json
from argparse import ArgumentParser, Namespace
from typing import Any

from fairseq_caps.bench.spec import BACKENDS, PARTS, SIZES, Benchmark, Measurement
from fairseq_caps.cli.arguments import at_least
from fairseq_caps.display.tables import Table, terminal


def configure(parser: ArgumentParser) -> None:
    def add(flag: str, text: str, **options: Any) -> None:
        default = getattr(Benchmark, flag.removeprefix("--").replace("-", "_"))
        shown = " ".join(default) if isinstance(default, tuple) else default
        parser.add_argument(flag, default=default, help=f"{text} (default: {shown})", **options)

    add("--part", "what to time; routing and capsnet need torch alone", nargs="+", choices=PARTS)
    add("--routing", "which mergers: ours, or from FAIRSEQ_CAPS_PLUGINS", nargs="+", metavar="NAME")
    places = "as --caps-positions; with the default, tuned blocks are also timed at all attentions"
    add("--positions", places, metavar="LIST")
    add("--backend", "which back ends of the capsule block", nargs="+", choices=BACKENDS)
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

    options = {field.name: getattr(args, field.name) for field in dataclasses.fields(Benchmark)}
    spec = runner.check(Benchmark(**options))
    machine = runner.describe_machine(spec)
    if args.format == "table":
        sized = set(spec.part) != {"capsnet"}
        print(f"{spec.size} model; {machine}" if sized else machine, flush=True)
    results = []
    for table in runner.measure(spec):
        results += table
        if args.format == "table":
            print(f"\n{format_table(table)}", flush=True)
    if args.format == "json":
        report = {
            "format_version": 1,
            "machine": machine,
            "plan": dataclasses.asdict(spec),
            "results": [dataclasses.asdict(result) for result in results],
        }
        print(json.dumps(report, indent=2))


def format_table(table: list[Measurement]) -> str:
    """Lay out one task's measurements for the terminal. The first must be stock's."""
    rows = [_cells(row, table[0]) for row in table]
    return terminal(Table(table[0].task, list(rows[0]), [list(row.values()) for row in rows]))


def _cells(row: Measurement, stock: Measurement) -> dict[str, str]:
    cells = {
        "system": row.system,
        "ms a batch": f"{row.mean_seconds * 1e3:,.{1 if stock.mean_seconds > 0.01 else 3}f}",
        "speed vs stock": "1" if row is stock else f"{row.speed:.3f} +- {row.speed_error:.3f}",
        "warm-up s": f"{row.warmup_seconds:.1f}",
    }
    if row.kept_bytes is not None:  # of one block, whose rounds are all alike
        cells["projections, at best"] = f"{min(row.seconds) / min(stock.seconds):.2f}"
        cells["kept MB"] = f"{row.kept_bytes / 1e6:,.1f}"
    if row.peak_bytes is not None:
        cells["peak MB"] = f"{row.peak_bytes / 1e6:,.0f}"
    if row.block_share is not None:
        cells["time in blocks"] = f"{row.block_share:.1%}"
    return cells
