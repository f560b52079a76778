"""Capsule routing over the Transformer's attention heads, as a fairseq plugin.

This folder is the `--user-dir`. Importing it loads neither torch nor fairseq.
"""

from fairseq_caps import user_dir

__version__ = "0.1.0"

__path__ = user_dir.UserDirPath(__path__)
user_dir.join_another_user_dir()
