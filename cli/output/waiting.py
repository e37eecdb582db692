"""What a command says while a change takes effect, and once it has."""

import sys
import time
from typing import TYPE_CHECKING

from tailrace.cli.arguments.options import DEFAULT_TIMEOUT, seconds_in
from tailrace.cli.output.printing import printable, shown

if TYPE_CHECKING:
    from tailrace.client.api import Client
    from tailrace.results import Status

_QUIET_SECONDS = 2.0


def patient_client(url: str | None, timeout: str = DEFAULT_TIMEOUT) -> "Client":
    """Return a client that reports on standard error while it waits for a pipeline."""
    from tailrace.client.api import Client

    quiet_until, told = time.monotonic() + _QUIET_SECONDS, ""

    def tell_news(status: "Status") -> None:
        nonlocal quiet_until, told
        awaited = status["waiting_for"] and f", waiting for {status['waiting_for']}"
        news = f"{status['status']}{awaited or ''}. {status['error'] or ''}".strip()
        if news != told and time.monotonic() > quiet_until:
            print(printable(news), file=sys.stderr)
            quiet_until, told = time.monotonic() + _QUIET_SECONDS, news

    return Client(url, timeout=seconds_in("--timeout", timeout), on_poll=tell_news)


def tell(status: "Status") -> None:
    """Print a pipeline's status in one line, and one more for each replica."""
    print(f"{status['name']} is {status['status']}, at parallelism {status['parallelism']}.")
    for each in status["replicas"] or ():
        print(printable(f"  {each['name']} is {each['status']}, at {each['address']}"))
    if status["status"] == "Waiting" and status["next_run_at"]:
        print(f"Its next run is at {shown('next_run_at', status['next_run_at'])}.")
