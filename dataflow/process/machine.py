"""How big this machine is, and how wide a pipeline may be."""

import contextlib
import os
import resource
from pathlib import Path

MAX_PARALLELISM = 256


def core_count() -> int:
    """Return how many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def memory_bytes() -> int:
    """Return the machine's memory, or its container's limit if that is lower."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with contextlib.suppress(OSError, ValueError):  # There is no container, or it has no limit.
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def open_file_limit() -> int:
    """How many descriptors this process may have."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return limit if limit > 0 else 1 << 20
