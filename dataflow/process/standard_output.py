"""Keeps standard output for results, in a process where users' code may print."""

import os
import sys
import threading

_OUTPUT, _ERROR = 1, 2
_results = _OUTPUT
_changing = threading.Lock()


def results_descriptor() -> int:
    """Return the file descriptor that leads to the real standard output."""
    return _results


def reserve_for_results() -> None:
    """Send whatever Python, native code or a child process prints to standard error."""
    global _results
    with _changing:
        if _results == _OUTPUT:
            sys.stdout.flush()
            _results = os.dup(_OUTPUT)
            os.dup2(_ERROR, _OUTPUT)
            sys.stdout = sys.stderr
