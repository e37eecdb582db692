"""`tailrace run`: its flags."""

import enum
import os
import sys
from typing import Annotated
from urllib.parse import urlsplit

import typer

from tailrace.cli.script import (
    DEFAULT_STATE_DIR,
    FileArgument,
    InlineOption,
    Script,
    SetOption,
    StateDirOption,
)
from tailrace.cli.signals import StopSignals
from tailrace.dataflow.errors import UsageError

MAX_PARALLELISM = 256


class Output(enum.StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def run(
    file: FileArgument = None,
    inline: InlineOption = None,
    sets: SetOption = None,
    parallelism: Annotated[
        int | None,
        typer.Option(
            min=1, max=MAX_PARALLELISM, help="Subtasks of each step.", show_default="the cores"
        ),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1, max=MAX_PARALLELISM, help="Worker processes.", show_default="run in this process"
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The pipeline's name.", show_default="the file's stem")
    ] = None,
    state_dir: StateDirOption = DEFAULT_STATE_DIR,
    checkpoint_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Keep checkpoints at this fsspec URL instead.")
    ] = None,
    checkpoint_interval: Annotated[
        str, typer.Option(metavar="DURATION", help="The pause between checkpoints.")
    ] = "10s",
    max_restarts: Annotated[
        int, typer.Option(min=0, help="Recoveries in a row before giving up.")
    ] = 10,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start over instead of resuming.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="With --fresh: remove the earlier output.")
    ] = False,
    keep_open: Annotated[
        bool, typer.Option("--keep-open", help="Leave windows open at the end, for the next run.")
    ] = False,
    allow_state_loss: Annotated[
        bool, typer.Option("--allow-state-loss", help="Resume even if changed SQL loses state.")
    ] = False,
    output: Annotated[
        Output | None,
        typer.Option(help="How a SELECT prints.", show_default="table on a terminal, else json"),
    ] = None,
) -> None:
    """Run a script to the end of its input, or until Ctrl-C. Running it again resumes."""
    signals = StopSignals()
    script = Script.given(file, inline)
    if overwrite and not fresh:
        raise UsageError("--overwrite removes earlier output, so it needs --fresh too.")
    if workers and parallelism and workers > parallelism:
        raise UsageError(f"--workers {workers} needs a --parallelism of at least {workers}.")
    interval = _interval_seconds(checkpoint_interval)
    url = _storage_url(checkpoint_url) if checkpoint_url else None
    plan = script.compile(sets, output or (Output.TABLE if sys.stdout.isatty() else Output.JSON))

    from tailrace.cli.session import run_in_terminal
    from tailrace.controller.protocol.lifecycle import Settings
    from tailrace.local import RunRequest

    parallelism = parallelism or min(max(_core_count(), workers or 1), MAX_PARALLELISM)
    request = RunRequest(
        name=name or ("select" if plan.bare_select else script.default_name),
        plan=plan,
        settings=Settings(parallelism, interval, max_restarts, keep_open, overwrite),
        state_dir=state_dir,
        checkpoint_url=url,
        workers=workers,
        fresh=fresh,
        allow_state_loss=allow_state_loss,
    )
    raise typer.Exit(run_in_terminal(request, signals))


def _core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _interval_seconds(text: str) -> float:
    from tailrace.dataflow.units import parse_duration

    try:
        seconds = parse_duration(text).total_seconds()
    except ValueError as error:
        raise UsageError(f"--checkpoint-interval: {error}.") from None
    if not seconds:
        raise UsageError("--checkpoint-interval must be longer than zero.")
    return seconds


def _storage_url(text: str) -> str:
    if "://" not in text:
        return os.path.abspath(text)
    if urlsplit(text).password is not None or urlsplit(text).query:
        raise UsageError(
            "--checkpoint-url is stored, so it cannot hold a password or a query. "
            "Give credentials through the environment."
        )
    return text.rstrip("/")
