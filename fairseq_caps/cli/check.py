"""Check that this machine's CPU and GPUs compute, train and decode rightly; minutes, offline."""

import dataclasses
import itertools
import json
import sys
from argparse import ArgumentParser, Namespace

from fairseq_caps.bench.tables import format_table
from fairseq_caps.check.results import DeviceReport
from fairseq_caps.display.tables import Table, terminal


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--format", choices=("table", "json"), default="table", help="(default: table)"
    )
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    from fairseq_caps.check import runner

    versions, reports = runner.versions(), []
    for report in runner.reports():
        reports.append(report)
        if args.format == "table":
            print(_tables(report), end="\n\n", flush=True)
    found = [(report.device, one) for report in reports for one in report.findings]
    failed = [(device, one) for device, one in found if one.status == "failed"]
    if args.format == "json":
        whole = {"format_version": 1, "ok": not failed, "versions": versions}
        print(json.dumps(whole | {"devices": list(map(dataclasses.asdict, reports))}, indent=2))
    else:
        print(", ".join(f"{name} {version}" for name, version in versions.items()))
    if failed:
        device, first = failed[0]
        sys.exit(
            f"error: {len(failed)} of {len(found)} checks failed, "
            f"first {first.subject} on {device}: {first.detail}"
        )
    if args.format == "table":
        skipped = sum(one.status == "skipped" for _, one in found)
        places = " and ".join(report.device for report in reports)
        print(f"{len(found) - skipped} checks hold on {places}, and {skipped} were skipped.")


def _tables(report: DeviceReport) -> str:
    rows = [dataclasses.astuple(one) for one in report.findings]
    found = Table(f"{report.device}: {report.name}", ("part", "check", "result", "detail"), rows)
    speed = [list(rows) for _, rows in itertools.groupby(report.speed, lambda row: row.task)]
    return "\n\n".join([terminal(found, left_aligned=4), *map(format_table, speed)])
