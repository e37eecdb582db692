"""When each key of a partitioned log last changed, for as long as an older change may come."""

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.revisions import Revisions
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s, column_of, numbers, take
from tailrace.dataflow.kernels.hashing import hash_keys
from tailrace.dataflow.times import BEGINNING, END
from tailrace.protos.plan_pb2 import Accumulator, Node
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Context
from tailrace.worker.operators.batching import Keyed
from tailrace.worker.operators.changelog.revising import LOGGED, PARTITION, STAMP_FIELDS
from tailrace.worker.state.layout import Layout, by_place

# How far a partition's timestamps may go back. It is also how long Kafka keeps a tombstone.
_DISORDER_US = 86_400_000_000


class KeyStamps:
    """The part `order`: the latest stamp for each key, partition and list of kept columns.

    A key with no stamp counts as older than any change. So a stamp is forgotten once every
    partition has been read well past it, and a log with one partition needs none.
    """

    def __init__(self, node: Node, context: Context, key_count: int) -> None:
        self._key_count = key_count
        kinds = [*context.input_types()[:key_count], pa.string(), *[pa.int64()] * len(STAMP_FIELDS)]
        latest = (Accumulator.MAX,) * (len(STAMP_FIELDS) - 1)
        layout = Layout(by_place(kinds), key_count, accumulators=latest)
        self._table = context.store.table(node.state.name, layout, "order")
        self._read_until_us: dict[int, int] = {}
        self._partition_count = 0
        # Bounds on the stored timestamps. The first sweep finds those of restored stamps.
        self._oldest_us, self._newest_us = (
            (BEGINNING, END) if self._table.size_bytes else (END, BEGINNING)
        )
        self._rows_until_sweep = 0

    def rivals(self, keyed: Keyed) -> tuple[Int64s, Int64s, pa.Array]:
        """The stamps of the keys that have a change which may be late: each with its key's number
        and its kept columns, in order. Call it once for each batch, before `store`."""
        revisions = Revisions(keyed.changes.columns[-1])
        if self._rows_until_sweep <= 0 and (
            self._newest_us == END or self._oldest_us < self._horizon_us
        ):
            self._sweep()
        self._note_progress(revisions)
        may_be_late = np.zeros(keyed.groups.count, np.bool_)
        may_be_late[keyed.groups.labels[revisions["logged_us"] <= self._newest_us]] = True
        sought = np.flatnonzero(may_be_late)
        return self._found(sought, [take(each, sought) for each in keyed.keys])

    def of_keys(self, keys: list[pa.Array]) -> tuple[Int64s, Int64s, pa.Array]:
        """As `rivals`, for all of these keys."""
        return self._found(np.arange(len(keys[0])), keys)

    @property
    def are_needed(self) -> bool:
        return self._partition_count != 1 or self._newest_us != BEGINNING

    def store(self, keys: list[pa.Array], stamps: Int64s, kept: pa.Array) -> None:
        if len(kept):
            columns = [*keys, kept, *(column_of(each, pa.int64()) for each in stamps)]
            self._table.insert(pa.record_batch(columns, schema=self._table.layout.schema))
            self._note_bounds(stamps[LOGGED])
            self._rows_until_sweep -= len(kept)

    def _found(self, labels: Int64s, keys: list[pa.Array]) -> tuple[Int64s, Int64s, pa.Array]:
        probes, found = self._table.seek(keys, len(labels))
        kept, *columns = found.columns[self._key_count :]
        stamps = np.stack([numbers(each) for each in columns])
        if kept.null_count < len(kept):  # A partition may then have several.
            order = np.lexsort([*stamps[LOGGED - 1 : PARTITION : -1], stamps[LOGGED], probes])
            probes, stamps, kept = probes[order], stamps[:, order], take(kept, order)
        return labels[probes], stamps, kept

    def _note_progress(self, revisions: Revisions) -> None:
        counts = revisions["partition_count"]
        self._partition_count = max(self._partition_count, int(counts.max()))
        partitions = revisions["partition"]
        groups = kernels.Labels(partitions, int(partitions.max()) + 1)
        earliest_us = groups.reduce(np.minimum, revisions["logged_us"], END)
        for partition in np.flatnonzero(earliest_us != END).tolist():
            self._read_until_us[partition] = int(earliest_us[partition])

    @property
    def _horizon_us(self) -> int:
        """No unread change is older."""
        if not 0 < self._partition_count <= len(self._read_until_us):
            return BEGINNING
        return min(self._read_until_us.values()) - _DISORDER_US

    def _sweep(self) -> None:
        """It costs a pass over the table, so the next waits until that may have doubled."""
        horizon_us, stale = self._horizon_us, [np.empty(0, np.uint64)]
        self._oldest_us, self._newest_us, self._rows_until_sweep = END, BEGINNING, 0
        for rows in self._table.in_parts(MAX_BATCH_ROWS):
            hashes = hash_keys(rows.columns[: self._key_count], rows.num_rows)
            logged_us = numbers(rows.columns[-1])
            stale.append(
                np.setdiff1d(hashes[logged_us < horizon_us], hashes[logged_us >= horizon_us])
            )
            if len(left_us := logged_us[logged_us >= horizon_us]):
                self._note_bounds(left_us)
                self._rows_until_sweep += len(left_us)
        if len(gone := np.concatenate(stale)):
            self._table.remove(gone)

    def _note_bounds(self, logged_us: Int64s) -> None:
        self._oldest_us = min(self._oldest_us, int(logged_us.min()))
        self._newest_us = max(self._newest_us, int(logged_us.max()))
