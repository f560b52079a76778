"""Which entries of a folder are the user's, and which were left there by programs."""

import re
from pathlib import Path

from fairseq_caps.errors import UsageError

# Besides names that start with a dot: those of archivers, Windows, NAS boxes and photo programs.
_LEFT_FOLDERS = re.compile(
    r"__macosx|__pycache__|\$recycle\.bin|system volume information|lost\+found"
    r"|@eadir|@recycle|@recently-snapshot|@tmp|#recycle|#snapshot|captureone|picasa originals"
    r"|.*\.lrdata",
    re.IGNORECASE,
)
# A Mac folder's icon, whose carriage return other systems replace; the streams of Windows; then
# thumbnails, the sidecars of photo editors, notes, shortcuts, the films of live photos and backups.
_LEFT_FILES = re.compile(
    r"icon[\r\uf00d_]?|.*[:\uf03a](zone\.identifier|encryptable)"
    r"|.*\.(db|ini|info|thm|jbf|xmp|aae|acr|pp3|dop|on1|arp|cos|lrcat.*"
    r"|txt|md|csv|json|xml|html?|lnk|url|mov|mp4|bak|\w+_original)|.*~",
    re.IGNORECASE,
)


def subfolders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir()]


def image_files(folder: Path) -> list[Path]:
    """List the images at any depth, in order. A file of an unknown kind counts as one."""
    if not (paths := _files(folder)):
        raise UsageError(f"{folder} holds no images")
    return paths


def _files(path: Path) -> list[Path]:
    return [file for entry in _entries(path) for file in _files(entry)] if path.is_dir() else [path]


def _entries(folder: Path) -> list[Path]:
    def is_left(path: Path) -> bool:
        pattern = _LEFT_FOLDERS if path.is_dir() else _LEFT_FILES
        return path.name.startswith(".") or bool(pattern.fullmatch(path.name))

    return [path for path in sorted(folder.iterdir()) if not is_left(path)]
