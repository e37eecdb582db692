"""Arguments and flags that several commands share, and parsers of their values."""

import enum
import os
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from tailrace.cli.arguments.completion import pipeline_names
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.process.machine import MAX_PARALLELISM

NameArgument = Annotated[
    str, typer.Argument(metavar="NAME", help="The pipeline.", autocompletion=pipeline_names)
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
KeepStateOption = Annotated[
    bool, typer.Option("--keep-state", help="Carry state across a changed filter.")
]
DryRunOption = Annotated[
    bool,
    typer.Option(
        "--dry-run",
        help="Only list the state kept, new and dropped. Exit 1 if it would be refused.",
    ),
]
ScheduleOption = Annotated[
    str | None,
    typer.Option(
        metavar="WHEN",
        help="Run periodically: a cron expression, every:5m or manual. `none` removes it.",
    ),
]
TimezoneOption = Annotated[
    str | None,
    typer.Option(metavar="ZONE", help="The time zone of a cron schedule.", show_default="UTC"),
]
AutoscaleOption = Annotated[
    str | None,
    typer.Option(
        metavar="MIN:MAX", help="Rescale with the load, within this range. `off` turns it off."
    ),
]
AutoscaleWindowOption = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION", help="How long load is measured before a rescale.", show_default="1m"
    ),
]
ParallelismOption = Annotated[
    int | None, typer.Option(min=1, max=MAX_PARALLELISM, help="Parallel subtasks of each operator.")
]
ReplicasOption = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=1,
        help="Run N independent copies of an http pipeline, on consecutive ports.",
    ),
]
IntervalOption = Annotated[
    str | None, typer.Option(metavar="DURATION", help="The pause between checkpoints.")
]
KeepCheckpointsOption = Annotated[
    int | None, typer.Option(min=1, max=1000, help="Checkpoints to keep, besides savepoints.")
]
MaxRestartsOption = Annotated[
    int | None, typer.Option(min=0, help="Recoveries in a row before giving up.")
]
MemoryOption = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE",
        help="Memory to aim for, and to reserve on a fleet. State that does not fit goes to disk.",
    ),
]

HostOption = Annotated[
    str, typer.Option(metavar="ADDRESS", envvar="TAILRACE_HOST", help="Where to listen.")
]
CertificateOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", envvar="TAILRACE_TLS_CERT", help="Serve TLS with this PEM chain."),
]
KeyOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", envvar="TAILRACE_TLS_KEY", help="The certificate's private key."),
]
InsecureOption = Annotated[
    bool,
    typer.Option(
        "--insecure", envvar="TAILRACE_INSECURE", help="Allow plain text beyond loopback."
    ),
]


class Output(enum.StrEnum):
    """How rows are printed."""

    TABLE = "table"
    JSON = "json"
    CSV = "csv"


_MAX_BYTES = 1 << 50


def seconds_in(flag: str, text: str) -> float:
    from tailrace.dataflow.units import parse_duration

    try:
        seconds = parse_duration(text).total_seconds()
    except ValueError as error:
        raise UsageError(f"{flag}: {error}.") from None
    if not seconds:
        raise UsageError(f"{flag} must be longer than zero.")
    return seconds


def bytes_in(flag: str, text: str) -> int:
    from tailrace.dataflow.units import parse_size

    try:
        size = parse_size(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}.") from None
    if not 0 < size <= _MAX_BYTES:  # Further on, zero would mean all of the machine's memory.
        raise UsageError(f"{flag} must be between 1 byte and 1PiB.")
    return size


def storage_url(text: str) -> str:
    if "://" not in text:
        return os.path.abspath(text)
    if urlsplit(text).password is not None or urlsplit(text).query:
        raise UsageError(
            "--checkpoint-url is stored, so it cannot hold a password or a query. "
            "Give credentials through the environment."
        )
    return text.rstrip("/")
