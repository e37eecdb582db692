"""The workers of one process, which the process scheduler starts there one by one."""

import contextlib
import logging
import socket
import threading
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from tailrace.dataflow.errors import RetryableError
from tailrace.dataflow.network.rpc import Endpoint, Link
from tailrace.dataflow.process.children import receive_socket
from tailrace.worker.process.agent import Worker
from tailrace.worker.process.streams import SocketStream

if TYPE_CHECKING:
    from tailrace.worker.exchange.flight import FlightService

logger = logging.getLogger(__name__)


class Host:
    """Runs a worker, with its own id and stream to the controller, for each request of the parent.

    The parent sends ("start", worker, has_peers) and then the stream's socket, and is told
    ("ended", worker) in the end. Its ("ping",) is answered with ("pong", takes_workers). It kills
    the process once that is empty, so the process exits only if the parent is dead or frozen.
    """

    def __init__(self, parent: Connection, link: Link) -> None:
        self._parent = parent
        self._link = link
        self._flight: FlightService | None = None
        self._workers: dict[str, Worker] = {}
        self._is_leaving = False
        self._is_orphaned = False
        self._changed = threading.Condition()

    def run(self) -> int:
        """Serve until the parent is lost and every worker has ended. Return the exit status."""
        threading.Thread(target=self._listen, name="parent", daemon=True).start()
        with self._changed:
            self._changed.wait_for(lambda: self._is_orphaned and not self._workers)
        return 1

    def leave(self) -> None:
        """Have every worker hand its pipeline over, and refuse new ones."""
        with self._changed:
            self._is_leaving = True
            for worker in self._workers.values():
                worker.leave()

    def _listen(self) -> None:
        try:
            while True:
                match self._parent.recv():
                    case ("start", worker_id, has_peers):
                        self._start(worker_id, receive_socket(self._parent), has_peers=has_peers)
                    case ("ping",):
                        with self._changed:
                            self._tell("pong", not (self._is_leaving or self._is_orphaned))
        except (EOFError, ConnectionError):
            pass
        finally:
            with self._changed:
                self._is_orphaned = True
                self._changed.notify()

    def _start(self, worker_id: str, stream: socket.socket, *, has_peers: bool) -> None:
        if has_peers and self._flight is None:
            # Flight costs memory, threads and a port, which a worker with no peers can spare.
            from tailrace.worker.exchange.flight import FlightService

            self._flight = FlightService(self._link.token, Endpoint())
        worker = Worker(worker_id, self._flight if has_peers else None)
        with self._changed:
            self._workers[worker_id] = worker
            if self._is_leaving:
                worker.leave()
        threading.Thread(
            target=self._serve, args=[worker_id, stream], name=worker_id, daemon=True
        ).start()

    def _serve(self, worker_id: str, stream: socket.socket) -> None:
        has_lost_parent = False
        try:
            self._workers[worker_id].serve(self._link, SocketStream(stream).connect)
        except RetryableError:  # It has been silent for too long.
            has_lost_parent = True
        except Exception:
            logger.exception("Worker %s crashed.", worker_id)
        with self._changed:
            del self._workers[worker_id]
            self._is_orphaned |= has_lost_parent
            self._tell("ended", worker_id)
            self._changed.notify()

    def _tell(self, *message: object) -> None:
        with contextlib.suppress(ConnectionError):  # The listener hears of that too.
            self._parent.send(message)
