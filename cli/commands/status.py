"""Commands that read what pipelines and workers are doing, and have done."""

import sys
import textwrap
import time
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from tailrace.cli.arguments.options import JsonOption, UrlOption
from tailrace.cli.printing import heading, print_json, print_list, print_table, printable, shown
from tailrace.cli.target import (
    FolderOption,
    NameArgument,
    describe_backfill,
    server_or_folder,
    target_for,
)
from tailrace.dataflow.errors import RetryableError

_FOLLOW_SECONDS = 0.5
_SPLITS_SHOWN, _ERRORS_SHOWN = 10, 5
_FACTS = (
    *("name", "status", "waiting_for", "error", "version", "parallelism", "restarts"),
    *("last_checkpoint", "checkpoint_interval", "state_bytes"),
    *("schedule", "timezone", "next_run_at", "autoscale", "controller"),
)
_COUNTS = ("rows_read", "rows_written", "rejects")
_REPLICA_COLUMNS = ("name", "status", "version", "address", *_COUNTS, "leaving", "controller")
_STEP_COLUMNS = (
    *("name", "table", "subtasks", "rows_in", "rows_in_per_second", "rows_out"),
    *("busy", "busiest", "back_pressured", "behind"),
)


def list_pipelines(
    as_json: JsonOption = False, url: UrlOption = None, state_dir: FolderOption = None
) -> None:
    """List the pipelines."""
    columns = ("name", "status", "parallelism", *_COUNTS, "restarts", "last_checkpoint")
    print_list(server_or_folder(url, state_dir).list(), columns, as_json)


def status(
    name: NameArgument,
    as_json: JsonOption = False,
    url: UrlOption = None,
    state_dir: FolderOption = None,
) -> None:
    """Show a pipeline's status, what it waits for, its row counts, load, splits and errors."""
    found: Mapping[str, Any] = target_for(name, url, state_dir).status(name)
    if as_json:
        print_json(found)
        return
    for fact in _FACTS:
        if found[fact] is not None:
            label = f"{heading(fact).capitalize()}:".ljust(21)
            print(label + textwrap.indent(shown(fact, found[fact]), " " * 21).lstrip())
    if found["backfill"]:
        print(f"\n{printable(describe_backfill(found['backfill']))}")
    for title, rows, columns in (
        ("Replicas", found.get("replicas"), _REPLICA_COLUMNS),
        ("Tables", found["tables"], ("name", *_COUNTS, "dropped", "watermark")),
        ("Steps", found["steps"], _STEP_COLUMNS),
        (
            "Slowest splits",
            found["splits"][:_SPLITS_SHOWN],
            ("table", "id", "subtask", "activity", "watermark", "lag_seconds"),
        ),
        ("Latest errors", found["errors"][-_ERRORS_SHOWN:], ("time", "message")),
    ):
        if rows:
            print(f"\n{title}:")
            print_table(rows, columns, indent="  ")


def checkpoints(
    name: NameArgument,
    as_json: JsonOption = False,
    url: UrlOption = None,
    state_dir: FolderOption = None,
) -> None:
    """List the checkpoints that a pipeline can start from."""
    columns = ("number", "completed_at", "state_bytes", *_COUNTS, "pinned")
    print_list(target_for(name, url, state_dir).checkpoints(name), columns, as_json)


def runs(
    name: NameArgument,
    as_json: JsonOption = False,
    url: UrlOption = None,
    state_dir: FolderOption = None,
) -> None:
    """List a scheduled pipeline's runs."""
    columns = ("id", "cause", "started_at", "ended_at", "result", *_COUNTS, "restarts", "error")
    print_list(target_for(name, url, state_dir).runs(name), columns, as_json)


def versions(
    name: NameArgument,
    as_json: JsonOption = False,
    url: UrlOption = None,
    state_dir: FolderOption = None,
) -> None:
    """List a pipeline's versions. With --json, each has its SQL and settings."""
    columns = ("version", "current", "created_at", "origin", "parallelism", "last_checkpoint")
    print_list(target_for(name, url, state_dir).versions(name), columns, as_json)


def logs(
    name: NameArgument,
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Wait for more lines.")] = False,
    url: UrlOption = None,
    state_dir: FolderOption = None,
) -> None:
    """Print a pipeline's changes of status, warnings and errors."""
    source, last, is_away = target_for(name, url, state_dir), None, False
    while True:
        try:
            lines, is_away = source.logs(name, last), False
        except RetryableError as error:  # The server may be restarting.
            if not follow:
                raise
            if not is_away:
                print(f"{error}\nTrying again.", file=sys.stderr)
            lines, is_away = [], True
        for line in lines:
            moment, last = shown("time", line["time"]), line["id"]
            print(f"{moment} {line['level'].upper():7} {printable(line['message'])}", flush=True)
        if not follow:
            return
        time.sleep(_FOLLOW_SECONDS)


def rejects(name: NameArgument, url: UrlOption = None, state_dir: FolderOption = None) -> None:
    """Print a pipeline's late and bad rows as JSON lines."""
    sys.stdout.buffer.writelines(target_for(name, url, state_dir).reject_bytes(name))


def workers(as_json: JsonOption = False, url: UrlOption = None) -> None:
    """List the server's workers."""
    from tailrace.client.api import Client

    columns = ("id", "host", "pid", "slots", "free_slots", "free_memory_bytes", "pipelines")
    print_list(Client(url).workers(), columns, as_json)


def cluster(as_json: JsonOption = False, url: UrlOption = None) -> None:
    """List the controllers, with the load and the pipelines of each."""
    from tailrace.client.api import Client

    found = Client(url).cluster()
    if as_json:
        print_json(found)
    else:
        print_table(found["controllers"], ("id", "url", "live", "load", "pipelines"))
