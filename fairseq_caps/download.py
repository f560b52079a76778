"""Finding, downloading and unpacking the files of a public data set. Private.

A file is looked for in `--data-dir` (else `FAIRSEQ_CAPS_DATA`), in that folder's subfolder for the
data set, and in the cache. Only the cache is ever written to.
"""

import contextlib
import io
import os
import shutil
import tarfile
import time
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from gzip import BadGzipFile
from lzma import LZMAError
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile, is_zipfile

import filelock
import pooch
import requests

from fairseq_caps import files
from fairseq_caps.display import progress
from fairseq_caps.errors import UsageError

DATA_VARIABLE = "FAIRSEQ_CAPS_DATA"
CACHE_VARIABLE = "FAIRSEQ_CAPS_CACHE"
PAUSES = (1.0, 4.0)  # seconds before the second and the third attempt
TIMEOUT = 30  # seconds of silence from a server

_DAMAGE = (tarfile.TarError, BadZipFile, BadGzipFile, LZMAError, zlib.error, EOFError)

Folder = str | os.PathLike[str] | None


class _WrongBytes(Exception):
    pass


_CAUSES: dict[type[Exception], str] = {  # the narrower kinds first
    _WrongBytes: "what came does not have the published checksum",
    requests.Timeout: "the server did not answer in time",
    requests.exceptions.SSLError: "the secure connection failed",
    requests.ConnectionError: "no connection",
    requests.RequestException: "the transfer broke off",
}


@dataclass(frozen=True)
class Remote:
    """A published file. `urls` are whole addresses of the same bytes, tried in order."""

    name: str
    urls: tuple[str, ...]
    sha256: str | None = None
    md5: str | None = None

    def matches(self, path: Path) -> bool:
        # Where no checksum is published, the second test keeps an error page out of the cache.
        if not path.is_file() or (self.name.endswith(".zip") and not is_zipfile(path)):
            return False
        wanted = {"sha256": self.sha256, "md5": self.md5}
        return all(files.checksum(path, kind) == value for kind, value in wanted.items() if value)


def data_folder(data_dir: Folder = None) -> Path | None:
    """The user's folder of data, if they named one."""
    given = data_dir or os.environ.get(DATA_VARIABLE)
    if not given:
        return None
    folder = Path(given).expanduser()
    if not folder.is_dir():
        raise UsageError(f"{'--data-dir' if data_dir else DATA_VARIABLE} {given}: no such folder")
    return folder


def cache_folder(subfolder: str) -> Path:
    if given := os.environ.get(CACHE_VARIABLE):
        return Path(given).expanduser() / subfolder
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root) / "fairseq-caps" / subfolder


def find(names: str | Sequence[str], subfolder: str, *, data_dir: Folder = None) -> Path | None:
    """The user's own copy of a file, under any of `names` (relative paths). It is not checked."""
    root = data_folder(data_dir)
    if root is None:
        return None
    names = [names] if isinstance(names, str) else names
    paths = (folder / name for folder in (root / subfolder, root) for name in names)
    return next((path for path in paths if path.is_file()), None)


def fetch(
    remote: Remote, subfolder: str, *, data_dir: Folder = None, wanted: Collection[str] = ()
) -> Path:
    """For a file that `find` has not found: the cached copy or a new download, checked.

    A failure says to put it in `data_dir`, and lists the other files that are `wanted` there.
    """
    cached = cache_folder(subfolder) / remote.name
    if remote.matches(cached):
        return cached
    cached.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(cached.with_name(f".{cached.name}.lock")):
        # Another process may have fetched it while this one waited.
        if remote.matches(cached) or not (cause := _try_mirrors(remote, cached)):
            return cached
    where = data_folder(data_dir) or f"a folder named by --data-dir or {DATA_VARIABLE}"
    others = [n for n in wanted if n != remote.name and not cached.with_name(n).is_file()]
    raise UsageError(
        f"could not download {remote.urls[0]} ({cause}); "
        f"get it another way and put it, as {remote.name}, in {where}"
        + (f"; also needed there: {', '.join(others)}" if others else "")
    )


def _try_mirrors(remote: Remote, path: Path) -> str | None:
    """Download to `path`. Returns None, or why the first address failed."""
    causes: dict[str, str] = {}
    hopeful = list(remote.urls)
    for pause in (0.0, *PAUSES):
        for url in tuple(hopeful):
            if pause:
                progress.say(f"{remote.name}: {causes[url]}; trying again")
                time.sleep(pause)
            try:
                _download(remote, url, path)
                return None
            except requests.HTTPError as error:
                status = getattr(error.response, "status_code", 500)
                causes[url] = f"HTTP {status}"
                if status < 500 and status not in (408, 429):
                    hopeful.remove(url)
            except tuple(_CAUSES) as error:
                causes[url] = next(_CAUSES[kind] for kind in _CAUSES if isinstance(error, kind))
    return causes[remote.urls[0]]


def _download(remote: Remote, url: str, path: Path) -> None:
    # Not `pooch.retrieve`, whose files only their owner can read, and whose leftovers pile up.
    progress.say(f"downloading {remote.name}")
    with files.atomic(path) as partial, progress.task(f"{remote.name}, in MB") as task:
        pooch.HTTPDownloader(
            progressbar=_Bar(task),
            chunk_size=1 << 16,
            timeout=TIMEOUT,
            headers={"Accept-Encoding": "identity"},  # the checksum is that of the packed bytes
        )(url, partial, None)
        if not remote.matches(partial):
            raise _WrongBytes


@dataclass
class _Bar:
    """A task, as the progress bar that pooch expects. It counts bytes."""

    task: progress.Task
    total: int = 0
    done: int = 0

    def update(self, count: int) -> None:
        self.done += count
        self.task.total = self.total / 1e6
        self.task(self.done / 1e6)

    def reset(self) -> None:
        self.done = 0

    close = reset


def read_members(archive: Path, names: Collection[str]) -> dict[str, bytes]:
    """The named members of a tar or zip file, in memory."""
    buffers = {name: io.BytesIO() for name in names}
    _copy_members(archive, buffers)
    return {name: buffer.getvalue() for name, buffer in buffers.items()}


def extract(archive: Path, targets: Mapping[str, Path]) -> None:
    """Copy each named member of a tar or zip file to its target.

    No path is ever taken from the archive, and links are not followed, so it cannot write
    anywhere else.
    """
    with contextlib.ExitStack() as stack:
        partials = {name: stack.enter_context(files.atomic(targets[name])) for name in targets}
        sinks = {name: stack.enter_context(open(path, "wb")) for name, path in partials.items()}
        _copy_members(archive, sinks)


def _copy_members(archive: Path, sinks: Mapping[str, IO[bytes]]) -> None:
    """Regular files only, in the archive's order, so that a compressed tar is read once."""
    missing = dict(sinks)
    try:
        if archive.suffix == ".zip":
            with ZipFile(archive) as zipped:
                for name in zipped.namelist():
                    if sink := missing.pop(name.removeprefix("./"), None):
                        shutil.copyfileobj(zipped.open(name), sink)
        else:
            with tarfile.open(archive) as tar:
                for member in tar:
                    stream = member.isreg() and tar.extractfile(member)
                    if stream and (sink := missing.pop(member.name.removeprefix("./"), None)):
                        shutil.copyfileobj(stream, sink)
                while tar.fileobj and tar.fileobj.read(1 << 20):  # gzip's own check is at the end
                    pass
    except _DAMAGE:
        raise UsageError(
            f"{archive} ({archive.stat().st_size:,} bytes) is truncated, damaged or no archive; "
            "get it again"
        ) from None
    if missing:
        raise UsageError(f"{archive} holds no file {', '.join(sorted(missing))}")
