"""The token of a server on this machine, for when the environment gives none."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

from tailrace.dataflow.errors import UsageError, storage_error
from tailrace.dataflow.network.rpc import is_loopback
from tailrace.dataflow.secrets.keyring import TOKEN_VARIABLE, config_folder


def token_file() -> Path:
    """The file that holds the token of this user's local server."""
    return config_folder() / "token"


def find_token(host: str) -> str | None:
    """Find the token for a host. The stored one is never sent to another machine."""
    token = os.environ.get(TOKEN_VARIABLE)
    if not token and is_loopback(host):
        with contextlib.suppress(FileNotFoundError, PermissionError):
            token = token_file().read_text()
    return checked(token) if token else None


def server_token() -> str:
    """Find or create a server's token. It is stored, so that clients outlive a restart."""
    if token := find_token("localhost"):
        return token
    path = token_file()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # Its mode is 0600.
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            with contextlib.suppress(FileExistsError):  # Another server made one meanwhile.
                os.link(draft.name, path)
        return checked(path.read_text())
    except OSError as error:
        raise storage_error("keep a token in", str(path), error) from error


def checked(token: str) -> str:
    """Strip a token, and refuse one that a header could not carry."""
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise UsageError(
            f"The token, from {TOKEN_VARIABLE} or {token_file()}, must be printable ASCII."
        )
    return token
