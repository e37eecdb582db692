"""A worker process as the process scheduler starts it: `-m tailrace.worker ADDRESS ID SLOTS`."""

import os
import sys

from tailrace.dataflow.errors import RetryableError
from tailrace.dataflow.rpc import TOKEN_VARIABLE
from tailrace.worker.agent import Worker
from tailrace.worker.flight import FlightService


def main(address: str, worker_id: str, slots: str) -> int:
    token = os.environ.pop(TOKEN_VARIABLE)
    try:
        Worker(worker_id, int(slots), FlightService(token)).serve(address, token)
    except RetryableError:
        return 1  # The parent is gone or has given us up, and reports that itself if it can.
    return 0


if __name__ == "__main__":
    # An orderly exit would wait for Flight streams to peers that may be frozen.
    os._exit(main(*sys.argv[1:]))
