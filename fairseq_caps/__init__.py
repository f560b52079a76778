"""Capsule routing over the Transformer's attention heads, as a fairseq plugin.

This folder is the `--user-dir`. Importing it loads neither torch nor fairseq.
"""

from fairseq_caps import repairs

__version__ = "0.1.0"

__path__ = repairs.UserDirPath(__path__)
