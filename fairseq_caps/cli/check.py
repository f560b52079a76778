"""Check that this machine's CPU and GPUs compute, train and decode correctly (takes minutes)."""

import dataclasses
import itertools
import json
import sys
from argparse import ArgumentParser, Namespace

from fairseq_caps.check.results import DeviceReport
from fairseq_caps.cli.bench import format_table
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
    findings = [(report.device, finding) for report in reports for finding in report.findings]
    failed = [(device, finding) for device, finding in findings if finding.status == "failed"]
    if args.format == "json":
        summary = {"format_version": 1, "ok": not failed, "versions": versions}
        print(json.dumps(summary | {"devices": list(map(dataclasses.asdict, reports))}, indent=2))
    else:
        print(", ".join(f"{name} {version}" for name, version in versions.items()))
    if failed:
        device, first = failed[0]
        sys.exit(
            f"error: {len(failed)} of {len(findings)} checks failed, "
            f"first {first.subject} on {device}: {first.detail}"
        )
    if args.format == "table":
        skipped = sum(finding.status == "skipped" for _, finding in findings)
        places = " and ".join(report.device for report in reports)
        print(f"{len(findings) - skipped} checks passed on {places}, and {skipped} were skipped.")


def _tables(report: DeviceReport) -> str:
    rows = [dataclasses.astuple(finding) for finding in report.findings]
    table = Table(f"{report.device}: {report.name}", ("part", "check", "result", "detail"), rows)
    speed = [list(rows) for _, rows in itertools.groupby(report.speed, lambda row: row.task)]
    return "\n\n".join([terminal(table, left_aligned=4), *map(format_table, speed)])
