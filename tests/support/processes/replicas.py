"""A script for replica sets, and senders that never pause."""

import contextlib
import itertools
import socket
import threading

from support.connectors.web import post
from support.workspace import free_port, wait_until

COPY = "SELECT id, 1 AS mark FROM events"
# Nothing leaves it until a drain closes the window.
HOLD = "SELECT id, count(*) AS mark FROM events GROUP BY id, tumble(INTERVAL '10000 days')"


def script(port, query=COPY, options=""):
    return f"""
        CREATE TABLE events (id INT) WITH (connector = 'http', port = '{port}' {options});
        CREATE TABLE copy WITH (connector = 'filesystem', path = 'out', format = 'json');
        INSERT INTO copy {query};
    """


def free_ports(count):
    """The first of that many in a row. Below the range that outgoing connections draw from."""
    while True:
        first = 10_000 + free_port() % 20_000
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            for port in range(first, first + count):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


def ids(workspace):
    return sorted(row["id"] for row in workspace.output())


def versions(status):
    return [each["version"] for each in status["replicas"]]


def turns(client):
    """The replicas that went out of service, in order. None may while another is out."""
    lines = [line["message"] for line in sorted(client.logs("job"), key=lambda line: line["time"])]
    out, seen = None, []
    for name, _, news in (line.partition(": ") for line in lines):
        if news in ("Restarting", "Rescaling") and out != name:
            assert out is None, lines
            seen.append(out := name)
        elif news == "Running" and out == name:
            out = None
    return [int(name.removeprefix("job@")) for name in seen]


class Senders:
    """A thread for each port. No event is sent twice, so any double is the engine's."""

    def __init__(self, ports):
        self.acknowledged = {port: [] for port in ports}
        self.unsure = {port: [] for port in ports}
        self._ids, self._is_over = itertools.count(), threading.Event()
        self._threads = [threading.Thread(target=self._send, args=[port]) for port in ports]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._is_over.set()
        for thread in self._threads:
            thread.join()

    def await_more(self, *ports):
        for port in ports or self.acknowledged:
            taken = self.acknowledged[port]
            enough = len(taken) + 20
            wait_until(lambda taken=taken, enough=enough: len(taken) >= enough, f"port {port}")

    def check(self, found):
        acknowledged = {each for taken in self.acknowledged.values() for each in taken}
        assert acknowledged - set(found) == set()
        assert len(found) == len(set(found))
        assert set(found) - acknowledged <= set().union(*self.unsure.values())

    def _send(self, port):
        while not self._is_over.wait(0.005):
            batch = [next(self._ids) for _ in range(5)]
            is_taken = post(port, [{"id": each} for each in batch]) == 200
            (self.acknowledged if is_taken else self.unsure)[port] += batch
