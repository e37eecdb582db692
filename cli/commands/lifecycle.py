"""Commands that start, stop and delete a server's pipelines."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from tailrace.cli.arguments.options import (
    DEFAULT_TIMEOUT,
    AllowStateLossOption,
    JsonOption,
    NoWaitOption,
    TimeoutOption,
    UrlOption,
)
from tailrace.cli.printing import print_json, printable
from tailrace.cli.target import NameArgument, print_status, waiting_client
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.process.machine import MAX_PARALLELISM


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
    client = waiting_client(url, timeout)
    print_status(client.stop(name, immediate=immediate, drain=drain, wait=not no_wait))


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
    status = waiting_client(url, timeout).start(
        name, from_checkpoint=from_checkpoint, allow_state_loss=allow_state_loss, wait=not no_wait
    )
    for note in status["notes"]:
        print(printable(note))
    print_status(status)


def restart(
    name: NameArgument,
    force: Annotated[
        bool, typer.Option("--force", help="Return to the last complete checkpoint instead.")
    ] = False,
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
) -> None:
    """Take a checkpoint and start again from it. This also restarts a failed pipeline."""
    print_status(waiting_client(url, timeout).restart(name, force=force, wait=not no_wait))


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
    print_status(waiting_client(url, timeout).rescale(name, parallelism, wait=not no_wait))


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
        waiting_client(url).release_savepoint(name, release)
        print(f"Checkpoint {release} of {name} is no longer pinned.")
        return
    pinned = waiting_client(url).savepoint(name, wait=not no_wait)
    if as_json:
        print_json(pinned)
    elif pinned is None:
        print(f"Taking a savepoint. `tailrace checkpoints {name}` will show it as pinned.")
    elif "replicas" in pinned:
        for each in pinned["replicas"]:
            print(f"Pinned checkpoint {each['number']} of {each['name']}.")
    else:
        print(f"Pinned checkpoint {pinned['number']}.")


def delete(
    name: NameArgument,
    force: Annotated[
        bool,
        typer.Option("--force", help="Delete it even if its last checkpoint cannot be committed."),
    ] = False,
    url: UrlOption = None,
    no_wait: NoWaitOption = False,
    state_dir: Annotated[
        Path | None,
        typer.Option(
            "--state-dir", metavar="DIR", help="Delete a pipeline of `tailrace run` in this folder."
        ),
    ] = None,
) -> None:
    """Stop a pipeline, and delete its checkpoints, rejects and log. Its output stays."""
    if state_dir:
        from tailrace.controller.checkpoints.deletion import delete_from_folder
        from tailrace.controller.checkpoints.state_folder import StateFolder

        with contextlib.closing(StateFolder(state_dir, create=False)) as folder:
            delete_from_folder(folder, name, force=force)
    else:
        waiting_client(url).delete(name, force=force, wait=not no_wait)
    print(f"Deleting {name}." if no_wait and not state_dir else f"Deleted {name}.")


def wait(
    name: NameArgument,
    statuses: Annotated[
        list[str] | None,
        typer.Option(
            "--status",
            help="The status to wait for. Repeat it for several.",
            show_default="Running",
        ),
    ] = None,
    url: UrlOption = None,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="Exit 1 after waiting this long.")
    ] = "60s",
) -> None:
    """Wait for a pipeline to have a status. Exits 1 if it fails or finishes instead."""
    print_status(waiting_client(url, timeout).wait(name, statuses or "Running"))


def trigger(
    name: NameArgument,
    wait: Annotated[
        bool, typer.Option(help="Wait until the run ends, and exit 1 if it fails.")
    ] = False,
    as_json: JsonOption = False,
    url: UrlOption = None,
    timeout: TimeoutOption = "1d",
) -> None:
    """Start a run of a scheduled pipeline, after any that is under way, and print its id."""
    client = waiting_client(url, timeout)
    run = client.trigger(name)
    if not as_json:
        print(run["id"], flush=True)
    if wait:
        run = client.wait_for_run(name, run["id"])
    if as_json:
        print_json(run)
