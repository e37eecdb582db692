"""Progress on standard error: a live line on a terminal, an occasional one in a log."""

import asyncio
import contextlib
import os
import sys
import time
from collections import deque

from tailrace.dataflow.times import EARLIEST, END, LATEST, format_time
from tailrace.protos.plan_pb2 import Plan
from tailrace.runtime.local import LocalRuntime

_TERMINAL_SECONDS = 0.5
_LOG_SECONDS = 10.0
# A slow stream is read every few seconds, so its rate shows only over several.
_RATE_SECONDS = 10.0


async def show_progress(run: LocalRuntime, plan: Plan) -> None:
    """Until cancelled."""
    from tailrace.connectors.api.registry import prints_rows  # It brings Arrow with it.

    if sys.stdout.isatty() and prints_rows(plan):
        return  # The rows are the progress, and a line redrawn among them would erase some.
    meter = _Meter(run)
    if sys.stderr.isatty() and _is_in_background():
        return  # The line would be redrawn over the prompt.
    if not sys.stderr.isatty():
        while True:
            await asyncio.sleep(_LOG_SECONDS)
            print(meter.read(), file=sys.stderr)
    await asyncio.sleep(_TERMINAL_SECONDS)  # A short run never pays for importing rich.
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console(stderr=True)
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        while True:
            live.update(Text(meter.read()), refresh=True)
            await asyncio.sleep(_TERMINAL_SECONDS)


def _is_in_background() -> bool:
    with contextlib.suppress(OSError):  # The terminal is not this process's own.
        return os.tcgetpgrp(sys.stderr.fileno()) != os.getpgrp()
    return False


class _Meter:
    def __init__(self, run: LocalRuntime) -> None:
        self._run = run
        self._readings = deque([(time.monotonic(), 0)])

    def read(self) -> str:
        driver, now = self._run.driver, time.monotonic()
        counts = self._run.counts_of_this_run(committed=False)
        read = sum(table.read for table in counts)
        self._readings.append((now, read))
        while self._readings[1][0] <= now - _RATE_SECONDS:
            self._readings.popleft()
        then, read_then = self._readings[0]
        rate = max(read - read_then, 0) / (now - then)
        parts = [
            f"{driver.state.status}: read {read:,} ({rate:,.0f}/s)",
            f"wrote {sum(table.written for table in counts):,}",
        ]
        if refused := sum(table.late + table.bad_rejected + table.bad_dropped for table in counts):
            parts.append(f"{refused:,} late or bad")
        watermark_us = min(driver.progress.watermarks().values(), default=END)
        if EARLIEST <= watermark_us <= LATEST:
            parts.append(f"watermark {format_time(watermark_us)}")
        if state_bytes := driver.progress.state_bytes():
            parts.append(f"state {state_bytes / 1e6:,.1f} MB")
        if driver.progress.latest is not None:
            parts.append(f"checkpoint {driver.progress.latest.number}")
        if awaited := driver.progress.obstacle(driver.state, now):
            parts.append(f"waiting for {awaited}")
        return ", ".join(parts)
