"""Commands that change a server's pipelines."""

import contextlib
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tailrace.cli.options import (
    DEFAULT_TIMEOUT,
    AllowStateLossOption,
    IntervalOption,
    JsonOption,
    KeepCheckpointsOption,
    MaxRestartsOption,
    MemoryOption,
    NameArgument,
    NoWaitOption,
    ParallelismOption,
    TimeoutOption,
    UrlOption,
)
from tailrace.cli.printing import print_json, printable
from tailrace.cli.script import (
    FileArgument,
    InlineOption,
    Script,
    SetOption,
    UdfOption,
    variables_in,
)
from tailrace.cli.values import seconds_in
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.machine import MAX_PARALLELISM

if TYPE_CHECKING:
    from tailrace.client import Client

_QUIET_SECONDS = 2.0


def submit(
    file: FileArgument = None,
    inline: InlineOption = None,
    name: Annotated[
        str | None, typer.Option(help="The pipeline's name.", show_default="the file's stem")
    ] = None,
    sets: SetOption = None,
    udfs: UdfOption = None,
    parallelism: ParallelismOption = None,
    checkpoint_interval: IntervalOption = None,
    keep_checkpoints: KeepCheckpointsOption = None,
    max_restarts: MaxRestartsOption = None,
    memory: MemoryOption = None,
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Give a script to the server, and wait until it is running."""
    script = Script.given(file, inline)
    status = _client(url, timeout).submit(
        script.default_name if name is None else name,
        script.text,
        filename=script.filename,
        variables=variables_in(sets),
        udfs=udfs or None,
        parallelism=parallelism,
        checkpoint_interval=checkpoint_interval,
        keep_checkpoints=keep_checkpoints,
        max_restarts=max_restarts,
        memory=memory,
        wait=not no_wait,
    )
    _tell(status)


def update(
    name: NameArgument,
    file: FileArgument = None,
    inline: InlineOption = None,
    sets: SetOption = None,
    udfs: UdfOption = None,
    parallelism: ParallelismOption = None,
    checkpoint_interval: IntervalOption = None,
    keep_checkpoints: KeepCheckpointsOption = None,
    max_restarts: MaxRestartsOption = None,
    memory: MemoryOption = None,
    allow_state_loss: AllowStateLossOption = False,
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Change a pipeline's script or settings. What is left out stays as it is."""
    script = None if file is None and inline is None else Script.given(file, inline)
    status = _client(url, timeout).update(
        name,
        script.text if script else None,
        filename=script.filename if script else None,
        variables=variables_in(sets),
        udfs=udfs or None,
        parallelism=parallelism,
        checkpoint_interval=checkpoint_interval,
        keep_checkpoints=keep_checkpoints,
        max_restarts=max_restarts,
        memory=memory,
        allow_state_loss=allow_state_loss,
        wait=not no_wait,
    )
    _tell(status)


def stop(
    name: NameArgument,
    immediate: Annotated[
        bool, typer.Option("--immediate", help="Take no last checkpoint.")
    ] = False,
    drain: Annotated[bool, typer.Option("--drain", help="Close every window first.")] = False,
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Stop a pipeline after a last checkpoint. Its windows stay open."""
    if immediate and drain:
        raise UsageError("Give --immediate or --drain, not both.")
    _tell(_client(url, timeout).stop(name, immediate=immediate, drain=drain, wait=not no_wait))


def start(
    name: NameArgument,
    from_checkpoint: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Rewind to this checkpoint.")
    ] = None,
    allow_state_loss: AllowStateLossOption = False,
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Resume a stopped or finished pipeline."""
    status = _client(url, timeout).start(
        name, from_checkpoint=from_checkpoint, allow_state_loss=allow_state_loss, wait=not no_wait
    )
    for note in status["notes"]:
        print(printable(note))
    _tell(status)


def restart(
    name: NameArgument,
    force: Annotated[
        bool, typer.Option("--force", help="Return to the last complete checkpoint instead.")
    ] = False,
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Take a checkpoint and start again from it. This also revives a failed pipeline."""
    _tell(_client(url, timeout).restart(name, force=force, wait=not no_wait))


def rescale(
    name: NameArgument,
    parallelism: Annotated[
        int, typer.Argument(metavar="N", min=1, max=MAX_PARALLELISM, help="The new parallelism.")
    ],
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Move a pipeline to another parallelism, through a checkpoint."""
    _tell(_client(url, timeout).rescale(name, parallelism, wait=not no_wait))


def savepoint(
    name: NameArgument,
    release: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Unpin this savepoint instead.")
    ] = None,
    as_json: JsonOption = False,
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
) -> None:
    """Take a checkpoint that is kept until it is released."""
    if release is not None:
        _client(url).release_savepoint(name, release)
        print(f"Checkpoint {release} of {name} is no longer pinned.")
        return
    pinned = _client(url).savepoint(name, wait=not no_wait)
    if as_json:
        print_json(pinned)
    elif pinned is None:
        print(f"Taking a savepoint. `tailrace checkpoints {name}` will show it as pinned.")
    else:
        print(f"Pinned checkpoint {pinned['number']}.")


def delete(
    name: NameArgument,
    force: Annotated[
        bool, typer.Option("--force", help="Even if its last checkpoint cannot be committed.")
    ] = False,
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
    state_dir: Annotated[
        Path | None,
        typer.Option("--state-dir", metavar="DIR", help="Delete one that `tailrace run` made."),
    ] = None,
) -> None:
    """Stop a pipeline, and delete its checkpoints, rejects and log. Its output stays."""
    if state_dir:
        from tailrace.controller.deletion import delete_from_folder
        from tailrace.controller.state_folder import StateFolder

        with contextlib.closing(StateFolder(state_dir, create=False)) as folder:
            delete_from_folder(folder, name, force=force)
    else:
        _client(url).delete(name, force=force, wait=not no_wait)
    print(f"Deleting {name}." if no_wait and not state_dir else f"Deleted {name}.")


def wait(
    name: NameArgument,
    statuses: Annotated[
        list[str] | None,
        typer.Option("--status", help="Repeat it to accept several.", show_default="Running"),
    ] = None,
    url: UrlOption = None,
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="Exit 1 after this.")] = "60s",
) -> None:
    """Wait for a pipeline to have a status. Exits 1 if it fails or finishes instead."""
    _tell(_client(url, timeout).wait(name, statuses or "Running"))


def _client(url: str | None, timeout: str = DEFAULT_TIMEOUT) -> "Client":
    from tailrace.client import Client

    quiet_until, told = time.monotonic() + _QUIET_SECONDS, ""

    def tell_news(status: dict[str, Any]) -> None:
        nonlocal quiet_until, told
        awaited = status["waiting_for"] and f", waiting for {status['waiting_for']}"
        news = f"{status['status']}{awaited or ''}. {status['error'] or ''}".strip()
        if news != told and time.monotonic() > quiet_until:
            print(printable(news), file=sys.stderr)
            quiet_until, told = time.monotonic() + _QUIET_SECONDS, news

    return Client(url, timeout=seconds_in("--timeout", timeout), on_poll=tell_news)


def _tell(status: dict[str, Any]) -> None:
    print(f"{status['name']} is {status['status']}, at parallelism {status['parallelism']}.")
