"""Writing files so that a half-written one is never taken for a whole one."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fairseq_caps.errors import OptionError, UsageError

PARTIAL = ".partial"


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It takes `path`'s place only if the block ends without error.

    Its name is fixed, so what a kill leaves behind is overwritten by the next attempt. It may be
    made a folder, if `path` does not exist.
    """
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        if partial.is_dir():
            shutil.rmtree(partial)
        yield partial
        for file in _files_of(partial):
            with open(file, "rb") as written:
                os.fsync(written.fileno())
        os.replace(partial, path)
    except OSError as error:
        if error.filename is None or str(error.filename) == str(partial):
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            remove(partial)


def _files_of(path: Path) -> list[Path]:
    return [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]


def remove(path: Path) -> None:
    """Delete a file, or a folder with all that is in it, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_lines(path: Path, lines: Iterable[str]) -> None:
    write_text(path, "".join(f"{line}\n" for line in lines))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with atomic(target) as partial:
        shutil.copyfile(source, partial)


def link_or_copy(source: Path, target: Path) -> None:
    """Make a hard link where that works. Use it only for files that nothing writes into."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        with atomic(target) as partial:
            for file in _files_of(source):
                link_or_copy(file, partial / file.relative_to(source))
        return
    try:
        os.link(source, target)
    except OSError:
        copy(source, target)


def checksum(path: Path, algorithm: str = "sha256") -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def refuse_file(folder: Path, option: str) -> None:
    """Check that `folder` is one, or is not there yet."""
    if folder.exists() and not folder.is_dir():
        raise OptionError(option, folder, "this is a file; it must name a folder")


@contextlib.contextmanager
def exclusive(folder: Path, name: str = ".lock", *, patience: float = 0) -> Iterator[None]:
    """Hold `folder` against other processes, after waiting for up to `patience` seconds.

    The system lets go when this process dies, in whatever way.
    """
    import filelock

    lock = filelock.FileLock(folder / name)
    try:
        lock.acquire(timeout=patience)
    except filelock.Timeout:
        # On a file system without locks, filelock goes by the file, which a kill leaves behind.
        raise UsageError(
            f"{folder} is in use by another fairseq-caps process; if you are sure that none is "
            f"running on any machine, delete {lock.lock_file}"
        ) from None
    try:
        yield
    finally:
        lock.release()
