"""What a whole process costs, from its start to its exit."""

import contextlib
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

START_UP_EVENTS = 1_000


@dataclass(frozen=True, order=True)
class Measurement:
    wall_s: float
    cpu_s: float
    peak_rss_mib: float


@dataclass(frozen=True)
class Timing:
    """A run on all the events, and one on next to none."""

    full: Measurement
    start_up: Measurement

    @classmethod
    def best_of(cls, timings: list["Timing"]) -> "Timing":
        return cls(min(each.full for each in timings), min(each.start_up for each in timings))

    @property
    def net_s(self) -> float:
        return self.full.wall_s - self.start_up.wall_s


def measure(command: list[str]) -> Measurement:
    """Run the command, and exit with its output if it fails.

    Linux starts a child's peak memory at its parent's, so the calling process must stay small.
    """
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=output, stderr=output) as process:
            _, status, usage = os.wait4(process.pid, 0)
            wall_s = time.perf_counter() - start
        if status:
            output.seek(0)
            code = os.waitstatus_to_exitcode(status)
            sys.exit(f"{output.read()}\n{command[0]} failed with exit status {code}.")
    return Measurement(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def cpu_seconds(pid: int) -> float:
    """Of a running process so far, with the children that it has waited for."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def family_of(pid: int) -> list[int]:
    """A running process and all its descendants."""
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):  # The thread has ended.
            children += map(int, listing.read_text().split())
    return [pid, *(member for child in children for member in family_of(child))]


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory_gib:.0f} GiB, Python {platform.python_version()}"
    )
