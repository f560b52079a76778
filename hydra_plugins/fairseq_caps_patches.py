"""Loads the plugin into fairseq's commands when they have no `--user-dir`.

Hydra imports every module in `hydra_plugins`, and each of those commands starts Hydra before it
reads any data. Without this, a baseline would train on fewer sentences than it was given.
"""

import importlib
import sys

if "fairseq" in sys.modules:  # other programs use Hydra too
    try:
        importlib.import_module("fairseq_caps.models")
    except Exception as error:  # as with a fork of fairseq, which must still run
        print(f"warning: fairseq-caps cannot patch this fairseq: {error}", file=sys.stderr)
