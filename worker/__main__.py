"""The worker process that a launcher starts.

A child process is `-m tailrace.worker ADDRESS`, and a pod adds `NAME tls|plain`.
"""

import os
import signal
import sys
import threading

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.network.rpc import Link
from tailrace.dataflow.process.allocator import keep_freed_memory
from tailrace.dataflow.process.children import connect_to_parent
from tailrace.dataflow.process.logs import log_to_stderr
from tailrace.dataflow.process.start_up import begin_start_up
from tailrace.dataflow.secrets.keyring import TOKEN_VARIABLE
from tailrace.worker.startup import launched_worker


def _run_child(address: str) -> int:
    """Run the workers that the parent asks for, and return the exit status."""
    from tailrace.worker.process.host import Host

    log_to_stderr()
    host = Host(connect_to_parent(), Link(address, os.environ.pop(TOKEN_VARIABLE)))

    def leave_on_sigterm() -> None:
        signal.sigwait({signal.SIGTERM})  # The launcher has blocked it.
        host.leave()

    threading.Thread(target=leave_on_sigterm, daemon=True).start()
    return host.run()


def _run_pod(address: str, name: str, transport: str) -> int:
    """Run one worker until its controller lets go, and return the exit status."""
    # A container's first process ignores the signals for which it has no handler.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    log_to_stderr(with_times=True)
    # A Secret that was made from a file ends in a newline, which the server drops too.
    token, host = os.environ.pop(TOKEN_VARIABLE).strip(), os.environ["TAILRACE_HOST"]
    try:
        worker, link_to = launched_worker(name, token, host, transport == "tls")
        signal.signal(signal.SIGTERM, lambda *_: worker.leave())
        worker.serve(link_to(address))
    except TailraceError as error:
        print(error, file=sys.stderr, flush=True)  # The pod's status passes its last line on.
        return 1
    return 0


if __name__ == "__main__":
    begin_start_up()
    keep_freed_memory()
    # An orderly exit would wait for Flight streams to peers that may be frozen.
    os._exit(_run_child(sys.argv[1]) if len(sys.argv) == 2 else _run_pod(*sys.argv[1:]))
