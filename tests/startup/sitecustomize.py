"""Python runs this as it starts, in each process that has this folder on its PYTHONPATH.

A process that imports torch and fairseq spends a third of its start and exit on collecting
garbage, of which there is almost none.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
