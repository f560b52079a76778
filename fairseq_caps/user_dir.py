"""What makes fairseq's `--user-dir` load the plugin, whichever way the package was imported."""

import importlib
import os
import sys


class UserDirPath(list[str]):
    """The package's `__path__`, which makes `--user-dir` work after `import fairseq_caps`.

    For a package that is already imported, fairseq only asks `user_dir in __path__`. On a yes it
    skips `models/`, so neither the architectures nor the patches would load. And it compares
    strings, so a symbolic link, or its own `fairseq/../fairseq_caps`, is "not globally unique".
    """

    def __contains__(self, folder: object) -> bool:
        if not isinstance(folder, str):
            return False
        is_this_package = os.path.realpath(folder) in map(os.path.realpath, self)
        if is_this_package and "fairseq" in sys.modules:
            importlib.import_module("fairseq_caps.models")
        return is_this_package


def join_another_user_dir() -> None:
    """Load the plugin if a user's own `--user-dir` is importing us, since fairseq takes one."""
    import_user_module = getattr(sys.modules.get("fairseq.utils"), "import_user_module", None)
    if getattr(import_user_module, "memo", None):  # the folders that it has begun to import
        importlib.import_module("fairseq_caps.models")
