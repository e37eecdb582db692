"""A worker process as the process scheduler starts it: `-m tailrace.worker ADDRESS ID`."""

import logging
import os
import signal
import sys
import threading

from tailrace.dataflow.allocator import keep_freed_memory
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.rpc import TOKEN_VARIABLE, Endpoint
from tailrace.worker.agent import Worker
from tailrace.worker.flight import FlightService


def main(address: str, worker_id: str) -> int:
    keep_freed_memory()
    logging.basicConfig(format="%(message)s")
    token = os.environ.pop(TOKEN_VARIABLE)
    worker = Worker(worker_id, FlightService(token, Endpoint()))

    def leave_on_sigterm() -> None:
        signal.sigwait({signal.SIGTERM})  # The launcher has blocked it.
        worker.leave()

    threading.Thread(target=leave_on_sigterm, daemon=True).start()
    try:
        worker.serve(address, token)
    except TailraceError:
        return 1  # The parent is gone or has given us up, and reports that itself if it can.
    return 0


if __name__ == "__main__":
    # An orderly exit would wait for Flight streams to peers that may be frozen.
    os._exit(main(*sys.argv[1:]))
