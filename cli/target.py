"""What a command talks to, a server or a state folder, and what it says while it waits."""

import contextlib
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tailrace.cli.arguments.options import DEFAULT_TIMEOUT, seconds_in
from tailrace.cli.arguments.script import DEFAULT_STATE_DIR
from tailrace.cli.printing import heading, printable, shown
from tailrace.dataflow.errors import RetryableError, TailraceError

if TYPE_CHECKING:
    from tailrace.client.api import Client
    from tailrace.controller.offline import History
    from tailrace.results import Backfill, Status


FolderOption = Annotated[
    Path | None,
    typer.Option("--state-dir", metavar="DIR", help="Read this state folder, not a server."),
]

_QUIET_SECONDS = 2.0
_COMPLETION_SECONDS = 1.0
# zsh evaluates what it is offered, and a server chooses the names.
_SAFE_NAME = re.compile(r"[\w.@-]+")


def server_or_folder(url: str | None, state_dir: Path | None) -> "Client | History":
    """Return what to ask: the state folder if one is given, or else the server."""
    if state_dir is None:
        from tailrace.client.api import Client

        return Client(url)
    from tailrace.controller.checkpoints.state_folder import StateFolder
    from tailrace.controller.offline import History

    return History(StateFolder(state_dir, create=False))


def target_for(name: str, url: str | None, state_dir: Path | None) -> "Client | History":
    """Return what to ask about a pipeline, trying the default state folder after the server."""
    if state_dir is not None:
        return server_or_folder(url, state_dir)
    try:
        server = server_or_folder(url, None)
        server.status(name)
    except TailraceError as error:
        from tailrace.controller.checkpoints.state_folder import DATABASE_FILE, StateFolder

        is_silence = isinstance(error, RetryableError)
        if (DEFAULT_STATE_DIR / DATABASE_FILE).exists():
            stored = StateFolder(DEFAULT_STATE_DIR, create=False).find(name)
            # What a server last recorded would pass for what it is doing now.
            is_local = stored is not None and not stored.is_served
            if is_local or (stored is None and url is None and is_silence):
                return server_or_folder(None, DEFAULT_STATE_DIR)
        if is_silence:
            raise TailraceError(f"{error}\nTo read a state folder, give --state-dir.") from None
        raise
    return server


def waiting_client(url: str | None, timeout: str = DEFAULT_TIMEOUT) -> "Client":
    """Return a client that reports on standard error while it waits for a pipeline."""
    from tailrace.client.api import Client

    quiet_until, told = time.monotonic() + _QUIET_SECONDS, ""

    def report(status: "Status") -> None:
        nonlocal quiet_until, told
        awaited = status["waiting_for"] and f", waiting for {status['waiting_for']}"
        news = f"{status['status']}{awaited or ''}. {status['error'] or ''}".strip()
        if backfill := status["backfill"]:
            news = describe_backfill(backfill)
        if news != told and time.monotonic() > quiet_until:
            print(printable(news), file=sys.stderr)
            quiet_until, told = time.monotonic() + _QUIET_SECONDS, news

    return Client(url, timeout=seconds_in("--timeout", timeout), on_poll=report)


def describe_backfill(backfill: "Backfill") -> str:
    """Say in one line how far a backfill has got."""
    read, total = backfill["rows_read"], backfill["rows_to_read"]
    share = f" ({read / total:.0%})" if total else ""
    awaited = backfill["waiting_for"] and f", waiting for {backfill['waiting_for']}"
    return (
        f"Backfill to version {backfill['version']}: {heading(backfill['stage'])}, read {read:,} "
        f"of {total:,} rows{share}{awaited or ''}. {backfill['error'] or ''}"
    ).strip()


def print_status(status: "Status") -> None:
    """Print a pipeline's status in one line, and one more for each replica."""
    print(f"{status['name']} is {status['status']}, at parallelism {status['parallelism']}.")
    for each in status["replicas"] or ():
        print(printable(f"  {each['name']} is {each['status']}, at {each['address']}"))
    if status["status"] == "Waiting" and status["next_run_at"]:
        print(f"Its next run is at {shown('next_run_at', status['next_run_at'])}.")


def _pipeline_names(ctx: typer.Context, incomplete: str) -> list[str]:
    """Complete a pipeline's name, from those found in time. Errors are not shown at a prompt."""
    from concurrent import futures

    from tailrace.dataflow.process.threads import in_own_thread

    names: list[str] = []

    def look(folder: Path | None) -> None:
        with contextlib.suppress(Exception):
            found = server_or_folder(ctx.params.get("url"), folder).list()
            names.extend(each["name"] for each in found)

    if given := ctx.params.get("state_dir"):
        look(Path(given))
    else:
        futures.wait([in_own_thread(lambda: look(None))], _COMPLETION_SECONDS)
        if "state_dir" in ctx.params and DEFAULT_STATE_DIR.is_dir():
            look(DEFAULT_STATE_DIR)
    return sorted({n for n in names if n.startswith(incomplete) and _SAFE_NAME.fullmatch(n)})


NameArgument = Annotated[
    str, typer.Argument(metavar="NAME", help="The pipeline.", autocompletion=_pipeline_names)
]
