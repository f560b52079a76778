"""Settings under which glibc keeps the memory that a training step frees.

Left alone, it hands that memory back to the system, and the next step pays for every page anew.
"""

import ctypes
import platform

_MOST_KEPT = 1 << 30  # bytes
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h

# For a process that is yet to start. A block of over 32 MiB still goes back at once.
ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(_MOST_KEPT)}


def keep_freed_memory() -> None:
    """Keep freed blocks of any size in this whole process, which only a command should decide."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)
