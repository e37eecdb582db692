"""Has this process reuse the memory that its batches free.

By default both allocators hand it back at once, and a tenth of a pipeline's time goes on faulting
the same pages in again.
"""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 64 << 20
_LARGEST_REUSED_BYTES = 32 << 20


def keep_freed_memory() -> None:
    """Arrow's allocator reads its setting when it is imported, here or in a child process."""
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "3000")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
