"""The mergers that come with the package, one a file. A new file here needs no other change."""

import importlib
import pkgutil

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
