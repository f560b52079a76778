"""The output folder: who owns it, and the stages that survive a kill.

A stage is built under another name and renamed when complete, with a record of what it was made
from and of its files' checksums. `manifest.json` is written last, and marks a folder as finished.
"""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_caps import files
from fairseq_caps.corpora.job import PrepareJob
from fairseq_caps.errors import UsageError
from fairseq_caps.records import Record, read_json

MARKER = ".fairseq-caps-prepare"
MANIFEST = "manifest.json"
FORMAT = "fairseq-caps prepared corpus"
WORK = "work"
PUBLISHED = ("data-bin", "raw", "subwords")

_RECORD = "stage.json"
_HARMLESS = {".lock", "lost+found", ".DS_Store"}


class PreparedOtherwiseError(UsageError):
    """A finished folder is not what is asked now. A model trained on it would misread a new one."""

    def __init__(self, folder: Path, change: str) -> None:
        super().__init__(folder, change)
        self.folder, self.change = folder, change  # such as "with --vocab-size 40, not 30"

    def __str__(self) -> str:
        return (
            f"{self.folder} was prepared {self.change}; name another folder, or pass --overwrite "
            "if no model trained on this one is still needed"
        )


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def inventory(folder: Path) -> dict[str, dict[str, Any]]:
    return {
        path.relative_to(folder).as_posix(): {
            "bytes": path.stat().st_size,
            "sha256": files.checksum(path),
        }
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


def first_changed(folder: Path, listed: Mapping[str, Mapping[str, Any]]) -> Path | None:
    for name, entry in listed.items():
        if not (folder / name).is_file() or files.checksum(folder / name) != entry["sha256"]:
            return folder / name
    return None


def refuse_foreign_files(out: Path) -> None:
    """Refuse a folder that holds anything and was not made here."""
    files.refuse_file(out, "--out")
    if not out.exists() or (out / MARKER).exists():
        return
    if _manifest_field(out, "format") == FORMAT:  # it was copied without its hidden files
        return
    if others := sorted(set(os.listdir(out)) - _HARMLESS):
        raise UsageError(
            f"--out {out} holds {others[0]} and was not made by fairseq-caps prepare; "
            "name a new or empty folder"
        )


def claimed(out: Path) -> contextlib.AbstractContextManager[None]:
    refuse_foreign_files(out)
    out.mkdir(parents=True, exist_ok=True)
    (out / MARKER).touch()
    return files.exclusive(out)


@contextlib.contextmanager
def scratch(out: Path, name: str) -> Iterator[Path]:
    """Yield an empty folder, and remove it afterwards. After a kill, the next attempt does."""
    folder = out / WORK / f".{name}{files.PARTIAL}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    except OSError as error:  # a full disk names no file
        error.filename = error.filename or str(out)
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class _StageRecord(Record):
    key: str
    result: dict[str, Any]
    warnings: list[str]
    files: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Stage:
    folder: Path
    result: dict[str, Any]
    content: str  # a digest of its files, for the keys of later stages


def stage(
    out: Path, name: str, key: Any, build: Callable[[Path], dict[str, Any]], job: PrepareJob
) -> Stage:
    """Let `build` fill a folder in work/, unless an intact one with the same `key` is there."""
    folder = out / WORK / name
    with contextlib.suppress(OSError, UsageError, KeyError):
        record = read_json(folder / _RECORD, _StageRecord)
        if record.key == digest(key) and not first_changed(folder, record.files):
            job.say(f"{name}: kept from an earlier run")
            for warning in record.warnings:
                job.warn(warning)
            return Stage(folder, record.result, digest(record.files))
    with scratch(out, name) as partial:
        earlier = len(job.warnings)
        result = build(partial)
        listed, warnings = inventory(partial), job.warnings[earlier:]
        record = _StageRecord(key=digest(key), result=result, warnings=warnings, files=listed)
        record.write(partial / _RECORD)
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
    return Stage(folder, result, digest(listed))


def publish(out: Path, built: Path, manifest: Mapping[str, Any]) -> None:
    """Move the files of `built` into place. Until this call, an earlier result is untouched."""
    for name in manifest["files"]:
        with open(built / name, "rb") as file:
            os.fsync(file.fileno())
    remove_listed(out, but=manifest["files"])
    for name in manifest["files"]:
        (out / name).parent.mkdir(exist_ok=True)
        os.replace(built / name, out / name)
    files.write_json(out / MANIFEST, manifest)


def remove_listed(out: Path, but: Collection[str] = ()) -> None:
    """Remove the manifest and its files, one by one, for users keep checkpoints here too."""
    outdated = _listed(out) - set(but)
    for path in [path for name in PUBLISHED for path in (out / name).glob("*")]:
        if path.relative_to(out).as_posix() in outdated:
            path.unlink()
    (out / MANIFEST).unlink(missing_ok=True)


def foreign_splits(out: Path, built: Path) -> list[Path]:
    """List what the user binarised into `data-bin`, if the new dictionaries would misread it."""
    pairs = ((out / "data-bin" / new.name, new) for new in built.glob("data-bin/dict.*"))
    if all(not old.exists() or old.read_bytes() == new.read_bytes() for old, new in pairs):
        return []
    ours = _listed(out) | {f"data-bin/{path.name}" for path in built.glob("data-bin/*")}
    return [p for p in sorted(out.glob("data-bin/*.idx")) if f"data-bin/{p.name}" not in ours]


def _manifest_field(out: Path, name: str) -> Any:
    """Read one field of a manifest of any version, or None if that cannot be done."""
    try:
        return read_json(out / MANIFEST, dict).get(name)
    except (OSError, UsageError):
        return None


def _listed(out: Path) -> set[str]:
    listed = _manifest_field(out, "files")
    return set(listed) if isinstance(listed, dict) else set()
