"""What a check finds. Imports no torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from fairseq_caps.bench.spec import Measurement
from fairseq_caps.errors import UsageError

Status = Literal["ok", "failed", "skipped"]


class CheckError(UsageError):
    """A check has failed."""


class Skipped(Exception):
    """An optional tool is missing, without which results are still right."""


@dataclass
class Finding:
    part: str
    subject: str
    status: Status
    detail: str


def attempt(part: str, subject: str, check: Callable[..., str], *args: Any, **kw: Any) -> Finding:
    """Run one check. Any error becomes a finding, so that the other checks still run."""
    try:
        return Finding(part, subject, "ok", check(*args, **kw))
    except Skipped as reason:
        return Finding(part, subject, "skipped", str(reason))
    except Exception as error:
        kind = "" if isinstance(error, UsageError) else f"{type(error).__name__}: "
        return Finding(part, subject, "failed", kind + " ".join(str(error).split())[:600])


@dataclass
class DeviceReport:
    device: str  # as torch names it
    name: str
    findings: list[Finding] = field(default_factory=list)
    speed: list[Measurement] = field(default_factory=list)
