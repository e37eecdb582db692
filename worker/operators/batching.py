"""Operators that gather their input, so that changes to one key net out before they cost much."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from tailrace.dataflow import kernels
from tailrace.dataflow.buffers import take
from tailrace.dataflow.changelog import Changes
from tailrace.dataflow.schemas import joined, schema_from_bytes
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Context, Operator, Rows, in_batches

HELD_ROWS = 4 * MAX_BATCH_ROWS
_HELD_BYTES = 32 << 20
_HELD_BATCHES = 4096


@dataclass(frozen=True)
class Keyed:
    """Changes, with their distinct keys."""

    changes: Changes
    key_count: int

    @cached_property
    def groups(self) -> kernels.Labels:
        return kernels.group(self.changes.columns[: self.key_count], len(self.changes))

    @cached_property
    def keys(self) -> list[pa.Array]:
        """One row for each group."""
        members = self.groups.members()
        return [take(column, members) for column in self.changes.columns[: self.key_count]]


class BatchingOperator(Operator):
    def __init__(self, node: Node, context: Context) -> None:
        self._schema = schema_from_bytes(node.schema)
        self._is_weighted = [each.updating for each in context.inputs]
        self._held: list[list[pa.RecordBatch]] = [[] for _ in context.inputs]
        self._held_rows = self._held_bytes = 0

    @abstractmethod
    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        """Take at least one row. Those of one sender are in the order that it sent them."""

    @property
    def holds_rows(self) -> bool:
        return bool(self._held_rows)

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        held = self._held[rows.port]
        held.append(rows.batch)
        self._held_rows += rows.batch.num_rows
        self._held_bytes += rows.batch.nbytes
        is_much = self._held_rows >= HELD_ROWS or self._held_bytes >= _HELD_BYTES
        if is_much or len(held) >= _HELD_BATCHES:
            yield from self.flush(is_consistent=False)

    def flush(self, *, is_consistent: bool) -> Iterator[Rows]:
        self._held_rows = self._held_bytes = 0
        # The right side first, so that a left row is not emitted as unmatched only to be retracted.
        for port in reversed(range(len(self._held))):
            if batches := self._held[port]:
                self._held[port] = []
                changes = Changes.of(joined(batches), weighted=self._is_weighted[port])
                batches.clear()
                yield from self.apply(port, changes)

    def emit(self, changes: Changes) -> Iterator[Rows]:
        return in_batches(changes.to_batch(self._schema)) if len(changes) else iter(())
