"""Child processes that take requests from their parent, over a socket on their standard input."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from multiprocessing.connection import Connection


def start_child(
    module: str, *arguments: str, environment: Mapping[str, str] | None = None
) -> tuple[subprocess.Popen[bytes], Connection]:
    """Run a module in a child process, with SIGINT and SIGTERM blocked, and connect to it.

    `environment` is added to this process's.
    """
    # -P keeps the user's folder off the import path.
    command = [sys.executable, "-P", "-m", module, *arguments]
    variables = {**os.environ, **(environment or {})}
    ours, theirs = multiprocessing.Pipe()
    # A terminal's Ctrl-C reaches the whole group, but a graceful stop needs the children.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        with theirs:
            return subprocess.Popen(command, stdin=theirs.fileno(), env=variables), ours
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def connect_to_parent() -> Connection:
    """Return a child's end of the connection. Standard input is empty from then on."""
    connection = Connection(os.dup(0))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return connection


def send_socket(connection: Connection, sent: socket.socket) -> None:
    """Give the other process a copy of a socket, which it takes with `receive_socket`."""
    with _as_socket(connection) as carrier:
        socket.send_fds(carrier, [b"s"], [sent.fileno()])


def receive_socket(connection: Connection) -> socket.socket:
    """Take the socket that the other process has sent. Raise EOFError if none comes."""
    with _as_socket(connection) as carrier:
        _, descriptors, _, _ = socket.recv_fds(carrier, 1, 1)
    if not descriptors:
        raise EOFError
    os.set_inheritable(descriptors[0], False)
    return socket.socket(fileno=descriptors[0])


def _as_socket(connection: Connection) -> socket.socket:
    return socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
