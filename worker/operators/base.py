"""What every operator is to the task that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.connectors import Source
from tailrace.dataflow.kernels.buffers import Int64s
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.dataflow.kernels.rows import Order
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.protos.checkpoint_pb2 import StateSnapshot
from tailrace.protos.plan_pb2 import ConnectorTable, Node, Plan, SortOrder
from tailrace.worker.rejects.origin import Origin
from tailrace.worker.state.expiry import ExpiredKeys
from tailrace.worker.state.limits import Limits
from tailrace.worker.state.store import StateStore

# Operators cut what they emit to about this size, so that memory does not follow their fan-out.
MAX_BATCH_ROWS = 65_536


@dataclass(frozen=True)
class Rows:
    """A batch on its way to an operator's port."""

    batch: pa.RecordBatch
    origin: Origin | None = None
    """The source record behind each row. It is known up to the first aggregate or shuffle."""
    port: int = 0

    def take(self, indices: Int64s) -> "Rows":
        # Arrow's take loses the length of a batch with no columns.
        batch = (
            self.batch.take(indices)
            if self.batch.num_columns
            else self.batch.slice(0, len(indices))
        )
        return Rows(batch, self.origin and self.origin.take(indices))

    def without(self, indices: Int64s) -> "Rows":
        return self.take(np.delete(np.arange(self.batch.num_rows), indices))


class Operator(ABC):
    """The code of one plan node in one task. It only computes: the task does all I/O."""

    @abstractmethod
    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        """Take at least one row. How rows are cut into batches never alters the net result."""

    @property
    def holds_rows(self) -> bool:
        """Whether `flush` has anything to do."""
        return False

    def flush(self, *, is_consistent: bool) -> Iterator[Rows]:
        """Deal with the rows that were held back. No checkpoint saves those.

        At a barrier and at the end of input, the rows so far are consistent: every operator before
        this one has flushed. At other times they may be halfway through a change.
        """
        return iter(())

    def expire(self, expired: set[ExpiredKeys]) -> Iterator[Rows]:
        """At a barrier, after `flush`: forget its group's expired keys, or add those it finds."""
        return iter(())

    def on_caught_up(self) -> None:
        """At a barrier, after `flush`, unless some source before this operator has a backlog."""

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        """Emit what has become final, then forget it.

        Watermarks only grow within an attempt, but may start lower than where the last one ended.
        """
        return iter(())

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        """The net of all that it has emitted for these keys. Needed if its spec `holds_result`."""
        raise NotImplementedError(type(self).__name__)

    def current_rows(self) -> Iterator[list[pa.Array]]:
        """Each group's result so far, for inspection. Needed if its spec has `groups`."""
        raise NotImplementedError(type(self).__name__)

    def close(self) -> None:
        """Release whatever it opened."""


@dataclass(frozen=True)
class Context:
    """What an operator is built with, besides its node."""

    plan: Plan
    inputs: Sequence[Node]
    """For each port, a node that feeds it."""
    store: StateStore
    restored: Sequence[StateSnapshot]
    reject: Callable[[str, pa.RecordBatch, pa.Array], None]
    """Keeps rows whose source record is not known, given a reason and details for each."""
    source_of: Callable[[ConnectorTable], Source[Any]]
    """Builds a table to look up, with its runtime."""
    held_bytes: int = Limits.held_bytes
    report_limit: Callable[[], None] = lambda: None
    """Tells the controller that this node has all the rows that it will pass on."""
    is_scheduled: bool = False

    def input_types(self, port: int = 0) -> list[pa.DataType]:
        """Without the weight."""
        node = self.inputs[port]
        kinds: list[pa.DataType] = schema_from_bytes(node.schema).types
        return kinds[: len(kinds) - node.updating]


def in_batches(batch: pa.RecordBatch) -> Iterator[Rows]:
    for start in range(0, batch.num_rows, MAX_BATCH_ROWS):
        yield Rows(batch.slice(start, MAX_BATCH_ROWS))


def orders_of(stored: Iterable[SortOrder]) -> tuple[Order, ...]:
    return tuple(Order(each.descending, each.nulls_first) for each in stored)
