"""What scaling.py and limits.py share: small tables, and ways to watch a running pipeline."""

import argparse
import contextlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from measure import hardware
from tailrace_cli import command_for

NOWHERE = "CREATE TABLE results WITH (connector = 'blackhole'); INSERT INTO results "
PRINTED = "CREATE TABLE results WITH (connector = 'stdout', format = 'csv'); INSERT INTO results "


def live(rate: int) -> str:
    """A table whose rows say when they were due."""
    return (
        "CREATE TABLE live (counter BIGINT, due TIMESTAMP METADATA FROM 'timestamp', "
        f"due_us AS epoch_us(due)) WITH (connector = 'impulse', event_rate = '{rate}');"
    )


def ticks(**options: int) -> str:
    listed = "".join(f", {key} = '{value}'" for key, value in options.items())
    return f"CREATE TABLE ticks WITH (connector = 'impulse'{listed});"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        yield Path(folder)


@contextlib.contextmanager
def running(script: str, *flags: object) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    """A pipeline that is killed at the end, and its folder."""
    with scratch_folder() as scratch, started(command_for(script, scratch, *flags)) as process:
        try:
            yield process, scratch
        finally:
            process.kill()


def last_checkpoint(scratch: Path) -> int:
    """Read from the folder, since a command would take a core from the pipeline."""
    return max((int(path.name[:12]) for path in scratch.rglob("*.manifest")), default=-1)


def started(command: list[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def anonymous_mib(pid: int) -> float:
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def run_trials(*trials: Callable[[], Iterator[str]]) -> None:
    by_name = {trial.__name__: trial for trial in trials}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("--only", nargs="+", choices=by_name, default=by_name)
    names = parser.parse_args().only
    print(hardware())
    for name in names:
        for line in by_name[name]():
            print(line, flush=True)
