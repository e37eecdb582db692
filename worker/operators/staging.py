"""Regroups a backlog by key, so that each key's result changes once for many mini-batches."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels.buffers import take
from tailrace.dataflow.kernels.hashing import hash_keys
from tailrace.dataflow.kernels.rows import Labels
from tailrace.dataflow.plan.schemas import joined
from tailrace.dataflow.process.allocator import release_freed_memory
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators import batching
from tailrace.worker.operators.base import Context, Rows
from tailrace.worker.state.expiry import expiry_of

# Rows are divided, and later applied, a step at a time. A small step needs little memory.
STEP_ROWS, _STEP_BYTES = 131_072, 8 << 20
_RANGE_COUNT = 32
# A range that exceeds a step is applied whole, unless it fills more of the allowance than this.
_SHARE_AT_ONCE = 0.25
# Memory goes back to the system each time that this much has been applied.
_TRIMMED_BYTES = 24 << 20


class StagingOperator(batching.BatchingOperator):
    """A batching operator that cuts a backlog into mini-batches by key hash, not by arrival.

    In order of arrival, a key is in most mini-batches: its state is read and its result retracted
    each time. By hash it is in one, and the runs that are written do not overlap. A key's rows keep
    their order, and whatever would flush the mini-batch flushes all the staged rows.
    """

    def __init__(self, node: Node, context: Context) -> None:
        super().__init__(node, context)
        self._staged_key_count = len(node.inputs[0].keys)
        # A key's TTL counts from when its rows reach the mini-batch.
        has_ttl = bool(expiry_of(node, context.plan).ttl_us)
        self._most_staged_bytes = 0 if has_ttl else context.staged_bytes
        self._step_bytes = min(context.held_bytes, _STEP_BYTES)
        self._owned = context.store.hashes
        self._recent = _Pile()
        self._ranges: list[_Pile] = []

    @property
    def holds_rows(self) -> bool:
        return bool(self._recent.batches or self._ranges) or super().holds_rows

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        if not self._most_staged_bytes:
            yield from super().on_rows(rows)
            return
        self._recent.add(rows.batch)
        if self._recent.share_of(self._step_bytes) < 1:
            return
        self._divide_recent()
        is_many = sum(each.row_count for each in self._ranges) >= _RANGE_COUNT * STEP_ROWS
        if is_many or sum(each.size_bytes for each in self._ranges) >= self._most_staged_bytes:
            yield from self.flush(is_consistent=False)

    def flush(self, *, is_consistent: bool) -> Iterator[Rows]:
        if self._ranges and self._recent.batches:
            self._divide_recent()
        piles, self._ranges, self._recent = self._ranges or [self._recent], [], _Pile()
        filled, freed_bytes = 0.0, 0
        for pile in piles:
            filled += (share := pile.share_of(self._step_bytes))
            if filled > 1:
                yield from super().flush(is_consistent=False)
                filled = share
            if share > 1 and pile.size_bytes <= self._most_staged_bytes * _SHARE_AT_ONCE:
                pile.batches = [joined(pile.batches)]  # A hot key may exceed a mini-batch.
            pile.batches.reverse()
            while pile.batches:
                yield from super().on_rows(Rows(pile.batches.pop()))
            if (freed_bytes := freed_bytes + pile.size_bytes) >= _TRIMMED_BYTES:
                release_freed_memory()  # The holes that a range leaves are too small for a run.
                freed_bytes = 0
        yield from super().flush(is_consistent=is_consistent)

    def _divide_recent(self) -> None:
        batch, self._recent = joined(self._recent.batches), _Pile()
        first, last = self._owned
        hashes = hash_keys(batch.columns[: self._staged_key_count], batch.num_rows)
        places = (hashes - np.uint64(first)) // np.uint64((last - first) // _RANGE_COUNT + 1)
        ranges = Labels(places.view(np.int64), _RANGE_COUNT)
        self._ranges = self._ranges or [_Pile() for _ in range(_RANGE_COUNT)]
        parts = np.split(ranges.listed()[0], np.cumsum(ranges.sizes())[:-1])
        for pile, part in zip(self._ranges, parts, strict=True):
            if len(part):  # Not a slice, so that each range is freed by itself.
                pile.add(batch if len(part) == batch.num_rows else take(batch, part))


class _Pile:
    """Batches in order of arrival, with their total size."""

    def __init__(self) -> None:
        self.batches: list[pa.RecordBatch] = []
        self.row_count = self.size_bytes = 0

    def add(self, batch: pa.RecordBatch) -> None:
        self.batches.append(batch)
        self.row_count += batch.num_rows
        self.size_bytes += batch.nbytes

    def share_of(self, step_bytes: int) -> float:
        """How much of a step these rows fill."""
        return max(
            self.row_count / STEP_ROWS,
            self.size_bytes / step_bytes,
            len(self.batches) / batching.HELD_BATCHES,
        )
