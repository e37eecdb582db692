"""A worker process as the process scheduler starts it: `-m tailrace.worker ADDRESS`."""

import os
import signal
import sys
import threading

from tailrace.dataflow.network.rpc import Link
from tailrace.dataflow.process.allocator import keep_freed_memory
from tailrace.dataflow.process.children import connect_to_parent
from tailrace.dataflow.process.logs import log_to_stderr
from tailrace.dataflow.secrets.keyring import TOKEN_VARIABLE
from tailrace.worker.process.host import Host


def main(address: str) -> int:
    """Run the workers that the parent asks for, and return the exit status."""
    keep_freed_memory()
    log_to_stderr()
    host = Host(connect_to_parent(), Link(address, os.environ.pop(TOKEN_VARIABLE)))

    def leave_on_sigterm() -> None:
        signal.sigwait({signal.SIGTERM})  # The launcher has blocked it.
        host.leave()

    threading.Thread(target=leave_on_sigterm, daemon=True).start()
    return host.run()


if __name__ == "__main__":
    # An orderly exit would wait for Flight streams to peers that may be frozen.
    os._exit(main(*sys.argv[1:]))
