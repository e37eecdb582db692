"""Finds the functions of some files in a child process, since importing them may do anything."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.process.handles import object_of
from tailrace.dataflow.text import valid_text
from tailrace.protos.udf_pb2 import UdfFile, UdfInspection, UdfSignature

TIME_LIMIT_SECONDS = 20


def inspect_files(files: Sequence[UdfFile]) -> list[UdfSignature]:
    """Return the signatures of the files' functions, or raise UsageError."""
    own = [object_of(file.source) for file in files]
    if None not in own:  # They are in this process already.
        return [definition.signature() for each in own for definition in each]
    failure = f"Cannot import {', '.join(file.name for file in files)}"
    with tempfile.TemporaryDirectory(prefix="tailrace-") as folder:
        # A file, because any process that the import starts would hold a pipe open.
        answer = Path(folder, "answer")
        try:
            status = subprocess.run(
                [sys.executable, "-P", "-m", __name__, answer],
                input=UdfInspection(files=files).SerializeToString(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={name: os.environ[name] for name in os.environ.keys() - {"TAILRACE_TOKEN"}},
                timeout=TIME_LIMIT_SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            raise UsageError(
                f"{failure}: it did not finish in {TIME_LIMIT_SECONDS} s. Do slow work, such as "
                "loading a model, in the __init__ of a class."
            ) from None
        if status < 0:
            raise UsageError(f"{failure}: it crashed Python ({signal.strsignal(-status)}).")
        if not answer.exists():
            raise UsageError(f"{failure}: it made Python exit with status {status}.")
        found = UdfInspection.FromString(answer.read_bytes())
    if found.error:
        raise UsageError(found.error)
    return list(found.signatures)


def _answer(path: str) -> None:
    from tailrace.dataflow.udfs.library import Library

    # Ends this process even if its parent is killed meanwhile.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.alarm(TIME_LIMIT_SECONDS + 5)
    try:
        library = Library(UdfInspection.FromString(sys.stdin.buffer.read()).files)
        found = UdfInspection(signatures=[d.signature() for d in library.definitions.values()])
    except UsageError as error:
        found = UdfInspection(error=valid_text(str(error)))
    except Exception as error:
        found = UdfInspection(error=valid_text(f"Cannot inspect the UDF files: {error!r}"))
    Path(path).write_bytes(found.SerializeToString())


if __name__ == "__main__":
    _answer(sys.argv[1])
    os._exit(0)  # An orderly exit would wait for any thread that the import started.
