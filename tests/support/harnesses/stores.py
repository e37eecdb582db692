"""The state stores of a pipeline's subtasks, with a controller's way of treating their files."""

import errno
import itertools

from tailrace.dataflow.errors import storage_error
from tailrace.dataflow.kernels import hashing, rows
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import StateSnapshot
from tailrace.worker.state.limits import DEFAULT_LIMITS, Limits
from tailrace.worker.state.store import StateStore

TINY = Limits(
    buffer_rows=4,
    fanout=3,
    smallest_tier_rows=4,
    merge_step_bytes=1200,
    bucket_rows=40,
    pack_bytes=3000,
)


class FillingFolder(Folder):
    """In memory, and full after `writes_left` more files."""

    writes_left = None

    def write(self, name, parts):
        if self.writes_left == 0:
            raise storage_error("write", name, OSError(errno.ENOSPC, "No space left on device"))
        if self.writes_left is not None:
            self.writes_left -= 1
        assert self.read(name) is None, "Files never change."
        super().write(name, parts)


def record_sorts(monkeypatch):
    """A list that gets the size of every sort from now on. State reads no rows without one."""
    sizes, sort_rows = [], rows.sort_rows

    def recording(leading, *arguments, **options):
        sizes.append(len(leading))
        return sort_rows(leading, *arguments, **options)

    monkeypatch.setattr(rows, "sort_rows", recording)
    return sizes


def files_of(snapshots):
    return {run.file for snapshot in snapshots for run in snapshot.runs}


class Subtasks:
    """`members` holds what `build` made of each subtask's store: a table or an operator."""

    def __init__(self, path, build, limits=DEFAULT_LIMITS):
        self.folder = FillingFolder(f"memory://{path}")
        self.snapshots = []
        self._build, self._limits = build, limits
        self._checkpoints, self._writers = itertools.count(1), itertools.count()

    def restart(self, parallelism):
        """Drop all that is in memory and restore the latest complete checkpoint."""
        self.stores = [
            StateStore(
                self.folder,
                f"w{next(self._writers)}",
                hashing.hash_range(subtask, parallelism),
                self.snapshots,
                self._limits,
            )
            for subtask in range(parallelism)
        ]
        self.members = [self._build(store) for store in self.stores]

    def route(self, batch, key_places):
        hashes = hashing.hash_keys([batch[place] for place in key_places], batch.num_rows)
        owners = hashing.subtask_of(hashes, len(self.members))
        for subtask, member in enumerate(self.members):
            if (owners == subtask).any():
                yield member, batch.filter(owners == subtask)

    def freeze(self):
        checkpoint = next(self._checkpoints)
        return [store.freeze(checkpoint) for store in self.stores]

    def upload(self, frozen):
        snapshots = [StateSnapshot.FromString(s.SerializeToString()) for s in frozen.upload()]
        assert files_of(snapshots) <= set(self.folder.names())
        return snapshots

    def complete(self, frozen_stores):
        """Finish a checkpoint, and at once delete every file that it does not name."""
        self.snapshots = [snapshot for frozen in frozen_stores for snapshot in self.upload(frozen)]
        for name in set(self.folder.names()) - files_of(self.snapshots):
            self.folder.delete(name)

    def checkpoint(self):
        self.complete(self.freeze())
