"""The memory budget of state, and the sizes that shape it. None changes an answer or a format."""

import math
import os
import tempfile
import threading
import weakref
from dataclasses import dataclass, field

import pyarrow as pa

from tailrace.dataflow.storage.folder import naming_errors
from tailrace.worker.state.run import Run, run_from_ipc, write_ipc

# A smaller run is soon merged into a larger one, and is not worth a file.
_SMALLEST_FILE_BYTES = 256 << 10
# What merges make lives long, so it leaves the rest of the budget to new runs, which do not.
_SHARE_FOR_MERGED = 0.75


class Budget:
    """The memory for the state of one pipeline in one worker. Past it, new runs spill to files."""

    def __init__(self, limit_bytes: float = math.inf) -> None:
        self._limit_bytes = limit_bytes
        self._lock = threading.RLock()  # A finalizer can run in the middle of anything.
        self.resident_bytes = 0

    def place(self, run: Run, *, is_merged: bool) -> Run:
        """Return the run as it is if it fits the budget, and else a copy in a mapped file."""
        limit_bytes = self._limit_bytes * (_SHARE_FOR_MERGED if is_merged else 1)
        size = run.size_bytes
        if self.resident_bytes + size > limit_bytes and size >= _SMALLEST_FILE_BYTES:
            return _in_file(run)
        self._count(size)
        weakref.finalize(run.hashes, self._count, -size).atexit = False  # Its slices hold this too.
        return run

    def _count(self, byte_count: int) -> None:
        with self._lock:
            self.resident_bytes += byte_count


def _in_file(run: Run) -> Run:
    """The file has no name, so its space is freed with the run, even if the process is killed."""
    folder = os.environ.get("TMPDIR") or "/var/tmp"  # /tmp is often held in memory.
    with naming_errors("keep state in", folder), tempfile.TemporaryFile(dir=folder) as file:
        write_ipc(run, file)
        file.flush()
        with pa.memory_map(f"/dev/fd/{file.fileno()}") as mapped:
            hashes, batch = run_from_ipc(mapped.read_buffer())
    rows = pa.RecordBatch.from_arrays(batch.columns, schema=run.layout.schema)
    return Run(run.layout, hashes, rows, run.serial, run.first_row)


@dataclass(frozen=True)
class Limits:
    """The sizes at which state tables buffer, merge and upload."""

    buffer_rows: int = 16_384
    """Inserts wait until there are this many rows, or until the table is read or frozen."""
    unsorted_bytes: int = 0
    """They also wait until they take this much. State that is never saved may never need a sort."""
    fanout: int = 4
    """This many layers of a similar size are merged."""
    smallest_tier_rows: int = 256
    """All layers below this size count as similar."""
    merge_step_bytes: int = 8 << 20
    """A larger merge is made in steps of this size, between inserts."""
    bucket_rows: int = 65_536
    """A time bucket is split when it holds four times this."""
    pack_bytes: int = 32 << 20
    """Runs share a checkpoint file up to this size."""
    held_bytes: int = 32 << 20
    """An operator gathers up to this much input before it turns to its tables."""
    staged_bytes: int = 512 << 20
    """A `StagingOperator` regroups up to this much of a backlog by key."""
    budget: Budget = field(default_factory=Budget)


DEFAULT_LIMITS = Limits()
