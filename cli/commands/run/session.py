"""`tailrace run` while it runs: signals in, and progress and a summary on standard error."""

import asyncio
import contextlib
import os
import shlex
import sys
import time
from collections import deque
from typing import cast

from tailrace.cli.signals import StopSignals
from tailrace.cli.target import describe_backfill
from tailrace.connectors.api.registry import prints_rows
from tailrace.controller.protocol.events import Stop
from tailrace.controller.protocol.records import Intent, Status
from tailrace.dataflow.advice import for_run
from tailrace.dataflow.plan.queries import CONSTANTS
from tailrace.dataflow.text import count_rows
from tailrace.dataflow.times import EARLIEST, END, LATEST, format_time
from tailrace.protos.checkpoint_pb2 import TableCounts
from tailrace.protos.plan_pb2 import Plan
from tailrace.results import Backfill
from tailrace.runtime.local import LocalRuntime, RunRequest

_INTERRUPTED = 130

_TERMINAL_SECONDS = 0.5
_LOG_SECONDS = 10.0
# A slow stream is read every few seconds, so its rate shows only over several.
_RATE_SECONDS = 10.0


async def run_in_terminal(request: RunRequest, signals: StopSignals) -> int:
    """Run a pipeline to its end, and return the exit status."""
    started = time.monotonic()
    async with LocalRuntime.open(request) as run:

        def stop(signal_count: int) -> None:
            run.driver.notify(Stop(Intent.STOP_IMMEDIATELY if signal_count > 1 else Intent.STOP))
            if signal_count == 1:
                print(
                    "Stopping after a last checkpoint; signal again to stop now.", file=sys.stderr
                )

        signals.deliver_to(stop)
        display = asyncio.create_task(_show_progress(run, request.settings.plan))
        await run.driver.until_terminal()
        display.cancel()
        await asyncio.wait([display])
        if signals.count > 1:
            print(
                "Stopped at once. The next run resumes from the last checkpoint.", file=sys.stderr
            )
            return _INTERRUPTED
        lines, status = _summarize(request, run, time.monotonic() - started)
        print(for_run("".join(f"{line}\n" for line in lines)), end="", file=sys.stderr)
        return status


def _summarize(request: RunRequest, run: LocalRuntime, seconds: float) -> tuple[list[str], int]:
    """Return what to say at the end of a run, and its exit status."""
    state = run.driver.state
    counts = run.counts_of_this_run(committed=True)
    sinks = {node.sink.table.name for node in request.settings.plan.nodes}
    lines = [_refusals(table, table.table in sinks) for table in counts if _refused(table)]
    if any(table.late or table.bad_rejected for table in counts):
        lines += _where_rejects_are(request, run)
    if state.status is Status.FAILED:
        return [*lines, f"Error: {state.error}"], 1
    # A failure after the final checkpoint loses nothing, provided that it was then committed.
    if state.error and (state.has_pending_commit or not run.driver.progress.has_final_checkpoint):
        return [*lines, _cut_short(request, state.error, counts)], 1
    if not request.settings.plan.bare_select:
        lines.insert(0, _outcome(request, run, counts, seconds))
    read = [table for table in counts if table.read and table.table != CONSTANTS]
    lost = [table.table for table in read if _refused(table) == table.read]
    lines += [f"Error: Every row of table {table} was rejected or dropped." for table in lost]
    return lines, 1 if lost else 0


def _cut_short(request: RunRequest, error: str, counts: list[TableCounts]) -> str:
    read = count_rows(sum(table.read for table in counts))
    return (
        f"Error: {request.name} stopped without committing a last checkpoint. {error} "
        f"Checkpoints cover {read} of this run. Run it again to resume: it reads the rest again."
    )


def _outcome(
    request: RunRequest, run: LocalRuntime, counts: list[TableCounts], seconds: float
) -> str:
    read, written = sum(table.read for table in counts), sum(table.written for table in counts)
    totals = f"read {count_rows(read)} and wrote {count_rows(written)} in {seconds:.1f} s"
    if run.driver.state.active_backfill:
        return f"Stopped {request.name} during its backfill. Run it again to resume."
    if run.driver.backfill and (rows := sum(t.read for t in run.driver.backfill.progress.counts())):
        totals = f"backfilled {count_rows(rows)}, {totals}"
        if run.driver.state.status is not Status.STOPPED:
            return f"Finished {request.name}: {totals}."
    if run.driver.state.status is Status.STOPPED:
        return f"Stopped {request.name}: {totals}. Run it again to resume."
    if run.is_resumed and not read:
        closed = (
            f" Closing windows or applying an edit wrote {count_rows(written)}." if written else ""
        )
        return f"No new input for {request.name}.{closed} To start over, use --fresh."
    return f"Finished {request.name}: {totals}."


def _refused(table: TableCounts) -> int:
    return table.late + table.bad_rejected + table.bad_dropped


def _refusals(table: TableCounts, is_sink: bool) -> str:
    kinds = (
        (table.late, "late", "rejected"),
        (table.bad_rejected, "bad", "rejected"),
        (table.bad_dropped, "bad", "dropped"),
    )
    parts = [f"{count_rows(count, kind)} {fate}" for count, kind, fate in kinds if count]
    if table.table == CONSTANTS:
        return f"The script's own rows: {', '.join(parts)}."
    if not table.read:  # Behind an aggregate or a join, rows are counted under their step.
        return f"{'Table' if is_sink else 'Step'} {table.table}: {', '.join(parts)}."
    return f"Table {table.table}: {', '.join(parts)}, of {table.read:,} read."


def _where_rejects_are(request: RunRequest, run: LocalRuntime) -> list[str]:
    if request.settings.plan.bare_select:
        shown = run.first_rejects()
        return [*shown, "A bare SELECT keeps no rejects. To keep them all, INSERT into a table."]
    command = ["tailrace", "rejects", request.name, "--state-dir", str(request.state_dir)]
    return [f"See them with: {shlex.join(command)}"]


async def _show_progress(run: LocalRuntime, plan: Plan) -> None:
    """Until cancelled, keep a live line on a terminal, or write an occasional one to a log."""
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
        if backfill := driver.backfill_view():
            return describe_backfill(cast(Backfill, dict(backfill)))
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
