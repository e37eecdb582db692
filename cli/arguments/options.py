"""Arguments and flags that several commands share, and parsers of their values."""

import enum
import os
from typing import Annotated
from urllib.parse import urlsplit

import typer

from tailrace.dataflow.errors import UsageError

NameOption = Annotated[
    str | None, typer.Option(help="The pipeline's name.", show_default="the file's stem")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
UrlOption = Annotated[
    str | None,
    typer.Option(
        "--url",
        metavar="URL",
        envvar="TAILRACE_URL",
        help="The server's URL, or several with commas.",
    ),
]
NoWaitOption = Annotated[
    bool, typer.Option("--no-wait", help="Return as soon as the server has accepted the command.")
]
TimeoutOption = Annotated[
    str,
    typer.Option(
        metavar="DURATION", help="Exit 1 after waiting this long. The server still goes on."
    ),
]
DEFAULT_TIMEOUT = "2m"
AllowStateLossOption = Annotated[
    bool, typer.Option("--allow-state-loss", help="Accept changed SQL even if it loses state.")
]
BackfillOption = Annotated[
    bool,
    typer.Option(
        "--backfill", help="Compute from the sources' history what changed SQL needs, then switch."
    ),
]
KeepStateOption = Annotated[
    bool,
    typer.Option("--keep-state", help="Carry state across a changed filter on append-only input."),
]


class Output(enum.StrEnum):
    """How rows are printed."""

    TABLE = "table"
    JSON = "json"
    CSV = "csv"


OutputOption = Annotated[
    Output | None,
    typer.Option(help="How a SELECT prints.", show_default="table on a terminal, else json"),
]


_MAX_BYTES = 1 << 50


def seconds_in(flag: str, text: str) -> float:
    """Parse a flag's duration, which must be above zero."""
    from tailrace.dataflow.units import parse_duration

    try:
        seconds = parse_duration(text).total_seconds()
    except ValueError as error:
        raise UsageError(f"{flag}: {error}.") from None
    if not seconds:
        raise UsageError(f"{flag} must be longer than zero.")
    return seconds


def bytes_in(flag: str, text: str) -> int:
    """Parse a flag's size."""
    from tailrace.dataflow.units import parse_size

    try:
        size = parse_size(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}.") from None
    if not 0 < size <= _MAX_BYTES:  # Further on, zero would mean all of the machine's memory.
        raise UsageError(f"{flag} must be between 1 byte and 1PiB.")
    return size


def storage_url(text: str) -> str:
    """Check --checkpoint-url, and make a local path absolute."""
    if "://" not in text:
        return os.path.abspath(text)
    if urlsplit(text).password is not None or urlsplit(text).query:
        raise UsageError(
            "--checkpoint-url is stored, so it cannot hold a password or a query. "
            "Give credentials through the environment."
        )
    return text.rstrip("/")
