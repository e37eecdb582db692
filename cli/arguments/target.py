"""Whom a command asks about a pipeline: a server, or a state folder."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tailrace.cli.arguments.script import DEFAULT_STATE_DIR
from tailrace.dataflow.errors import RetryableError, TailraceError

if TYPE_CHECKING:
    from tailrace.client.api import Client
    from tailrace.controller.offline import History


FolderOption = Annotated[
    Path | None,
    typer.Option("--state-dir", metavar="DIR", help="Read this state folder, not a server."),
]


def server_or_folder(url: str | None, state_dir: Path | None) -> "Client | History":
    """Return what to ask: the state folder if one is given, or else the server."""
    if state_dir is None:
        from tailrace.client.api import Client

        return Client(url)
    from tailrace.controller.checkpoints.state_folder import StateFolder
    from tailrace.controller.offline import History

    return History(StateFolder(state_dir, create=False))


def keeper_of(name: str, url: str | None, state_dir: Path | None) -> "Client | History":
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
