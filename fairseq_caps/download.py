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
import requests

from fairseq_caps import files
from fairseq_caps.display import progress
from fairseq_caps.errors import UsageError

DATA_VARIABLE = "FAIRSEQ_CAPS_DATA"
CACHE_VARIABLE = "FAIRSEQ_CAPS_CACHE"
PAUSES = (1.0, 4.0)  # seconds before the second and the third try at an address
TIMEOUT = 30  # seconds of silence from a server

_DAMAGE = (tarfile.TarError, BadZipFile, BadGzipFile, LZMAError, zlib.error, EOFError)

Folder = str | os.PathLike[str] | None


class _ChecksumError(Exception):
    """A download is not the published file."""


_CAUSES: dict[type[Exception], str] = {  # the narrower kinds first
    _ChecksumError: "the file does not have the published checksum",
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
        digests = {"sha256": self.sha256, "md5": self.md5}
        return all(files.checksum(path, kind) == value for kind, value in digests.items() if value)


def data_folder(data_dir: Folder = None) -> Path | None:
    """Return the user's folder of data, if they named one."""
    named = data_dir or os.environ.get(DATA_VARIABLE)
    if not named:
        return None
    folder = Path(named).expanduser()
    if not folder.is_dir():
        raise UsageError(f"{'--data-dir' if data_dir else DATA_VARIABLE} {named}: no such folder")
    return folder


def cache_folder(subfolder: str) -> Path:
    if named := os.environ.get(CACHE_VARIABLE):
        return Path(named).expanduser() / subfolder
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root) / "fairseq-caps" / subfolder


def find(names: str | Sequence[str], subfolder: str, *, data_dir: Folder = None) -> Path | None:
    """Find the user's own copy of a file, under any of the relative paths `names`, unchecked."""
    root = data_folder(data_dir)
    if root is None:
        return None
    names = [names] if isinstance(names, str) else names
    paths = (folder / name for folder in (root / subfolder, root) for name in names)
    return next((path for path in paths if path.is_file()), None)


def fetch(
    remote: Remote, subfolder: str, *, data_dir: Folder = None, wanted: Collection[str] = ()
) -> Path:
    """Return the checked copy of a file in the cache, and download it first if need be.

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
    message = (
        f"could not download {remote.urls[0]} ({cause}); "
        f"get it another way and put it, as {remote.name}, in {where}"
    )
    lacking = [name for name in wanted if not cached.with_name(name).is_file()]
    if others := [name for name in lacking if name != remote.name]:
        message += f"; also needed there: {', '.join(others)}"
    raise UsageError(message)


def _try_mirrors(remote: Remote, path: Path) -> str | None:
    """Download to `path` and return None, or else return why the first address failed."""
    causes: dict[str, str] = {}
    for url in remote.urls:
        for pause in (0.0, *PAUSES):
            if pause:
                progress.say(f"{remote.name}: {causes[url]}; trying again")
                time.sleep(pause)
            try:
                _download(remote, url, path)
                return None
            except requests.HTTPError as error:
                status = getattr(error.response, "status_code", 500)
                causes[url] = f"HTTP {status}"
                if status < 500 and status not in (408, 429):  # another try would not help
                    break
            except tuple(_CAUSES) as error:
                causes[url] = next(_CAUSES[kind] for kind in _CAUSES if isinstance(error, kind))
    return causes[remote.urls[0]]


def _download(remote: Remote, url: str, path: Path) -> None:
    progress.say(f"downloading {remote.name}")
    headers = {"Accept-Encoding": "identity"}  # the checksum is that of the packed bytes
    with (
        requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response,
        files.atomic(path) as partial,
    ):
        response.raise_for_status()
        megabytes = int(response.headers.get("Content-Length", 0)) / 1e6
        with open(partial, "wb") as file, progress.task(f"{remote.name}, in MB", megabytes) as show:
            for block in response.iter_content(1 << 16):
                file.write(block)
                show(file.tell() / 1e6)
        if not remote.matches(partial):
            raise _ChecksumError


def read_members(archive: Path, names: Collection[str]) -> dict[str, bytes]:
    """Read the named members of a tar or zip file into memory."""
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
    """Copy regular files in the archive's order, so that a compressed tar is read only once."""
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
            f"{archive} ({archive.stat().st_size:,} bytes) is truncated, damaged or not an "
            "archive; download it again"
        ) from None
    if missing:
        raise UsageError(f"{archive} holds no file {', '.join(sorted(missing))}")
