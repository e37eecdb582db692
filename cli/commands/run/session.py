"""`tailrace run` while it runs: signals in, progress and a summary out."""

import asyncio
import sys
import time

from tailrace.cli.commands.run.summary import summarize
from tailrace.cli.output.progress import show_progress
from tailrace.cli.signals import StopSignals
from tailrace.controller.protocol.events import Stop
from tailrace.controller.protocol.records import Intent
from tailrace.runtime.local import LocalRuntime, RunRequest

_INTERRUPTED = 130


def run_in_terminal(request: RunRequest, signals: StopSignals) -> int:
    """Run a pipeline to its end, and return the exit status."""
    return asyncio.run(_run(request, signals))


async def _run(request: RunRequest, signals: StopSignals) -> int:
    started = time.monotonic()
    async with LocalRuntime.open(request) as run:

        def stop(signal_count: int) -> None:
            run.driver.notify(Stop(Intent.STOP_IMMEDIATELY if signal_count > 1 else Intent.STOP))
            if signal_count == 1:
                print(
                    "Stopping after a last checkpoint; signal again to stop now.", file=sys.stderr
                )

        signals.deliver_to(stop)
        display = asyncio.create_task(show_progress(run, request.settings.plan))
        await run.driver.until_terminal()
        display.cancel()
        await asyncio.wait([display])
        if signals.count > 1:
            print(
                "Stopped at once. The next run resumes from the last checkpoint.", file=sys.stderr
            )
            return _INTERRUPTED
        lines, status = summarize(request, run, time.monotonic() - started)
        print("".join(f"{line}\n" for line in lines), end="", file=sys.stderr)
        return status
