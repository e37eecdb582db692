"""The process that answers one question about a checkpoint: `-m tailrace.worker.inspection`."""

import contextlib
import os
import resource
import shutil
import sys
import threading
import time

from tailrace.dataflow.errors import TailraceError, UsageError
from tailrace.dataflow.messages.inspection import FAILED, REFUSED, Inspection
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.worker.inspection import answers
from tailrace.worker.inspection.database import PROCESS_BYTES, Database, out_of_memory
from tailrace.worker.inspection.tables import Copies, Stored

_WATCH_SECONDS = 0.5


def _end_with_parent(inspection: Inspection) -> None:
    while os.getppid() == inspection.parent:
        time.sleep(_WATCH_SECONDS)
    shutil.rmtree(inspection.spill_folder, ignore_errors=True)
    os._exit(FAILED)


def _answer(inspection: Inspection) -> bytes:
    copies = Copies(inspection.url, inspection.descriptor, inspection.places)
    stored = Stored(Manifest.FromString(inspection.manifest), copies)
    database = Database(stored, inspection.spill_folder)
    if inspection.sql is None:
        return answers.listing(stored.manifest, database, inspection.seconds / 2)
    return answers.result(stored.manifest, database.query(inspection.sql), inspection.format)


def main() -> int:
    """Read an inspection from standard input, print its answer, and return the exit status."""
    inspection = Inspection.model_validate_json(sys.stdin.buffer.read())
    threading.Thread(target=_end_with_parent, args=[inspection], daemon=True).start()
    # DuckDB's own limit leaves out single values, such as a huge list.
    with contextlib.suppress(ValueError):  # There is a lower limit already.
        resource.setrlimit(resource.RLIMIT_DATA, (PROCESS_BYTES, PROCESS_BYTES))
    try:
        status, output = 0, _answer(inspection)
    except MemoryError:
        status, output = FAILED, str(out_of_memory()).encode()
    except TailraceError as error:
        status, output = REFUSED if isinstance(error, UsageError) else FAILED, str(error).encode()
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()
    return status


if __name__ == "__main__":
    # An orderly exit would have DuckDB call back into scans that it left unfinished.
    os._exit(main())
