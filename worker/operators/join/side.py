"""The rows that one side of a join has had."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s, column_of
from tailrace.protos.plan_pb2 import Accumulator
from tailrace.worker.operators.aggregate.group_values import OpenTable
from tailrace.worker.operators.batching import Keyed
from tailrace.worker.state.layout import Layout, by_place


@dataclass(frozen=True)
class Stored:
    """Rows read from one side of a join, with how many pairs each is in."""

    rows: Changes
    pairs: Int64s
    """For each, its weight times the rows of the other side that it matches."""


class JoinSide:
    """Only a side whose rows are emitted for having a match, or none, counts their matches."""

    def __init__(
        self,
        open_table: OpenTable,
        types: Sequence[pa.DataType],
        key_count: int,
        *,
        is_updating: bool,
        counts_matches: bool,
        is_timed: bool,
    ) -> None:
        self.types = types
        self.counts_matches = counts_matches
        # An append-only side with nothing to add up is spared comparing its rows.
        amounts = (Accumulator.COUNT,) * (2 if counts_matches else is_updating)
        layout = Layout(
            by_place([*types, *[pa.int64()] * len(amounts)]),
            key_count,
            (kernels.ASCENDING,) * is_timed,
            amounts,
            time_column=key_count if is_timed else None,
            cancels=bool(amounts),
        )
        self.table = open_table(layout)

    def parse(self, batch: pa.RecordBatch) -> Stored:
        """Rows that were read from the table."""
        amounts = [buffers.numbers(column) for column in batch.columns[len(self.types) :]]
        weights = amounts[0] if amounts else np.ones(batch.num_rows, np.int64)
        pairs = amounts[1] if self.counts_matches else np.zeros_like(weights)
        return Stored(Changes(batch.columns[: len(self.types)], weights), pairs)

    def add(self, rows: Changes, pairs: Int64s) -> None:
        schema = self.table.layout.schema
        amounts = [rows.weights, pairs][: len(schema) - len(self.types)]
        columns = [*rows.columns, *(column_of(amount, pa.int64()) for amount in amounts)]
        self.table.insert(pa.record_batch(columns, schema=schema))

    def add_once(self, rows: Changes) -> None:
        """Add the rows that are not here yet, to an append-only side that counts no matches."""
        keyed = Keyed(rows, self.table.layout.key_count)
        here = self.parse(self.table.seek(keyed.keys, keyed.groups.count).rows).rows
        both = Changes.together(here, rows)
        firsts = kernels.group_wide(both.columns, len(both)).reduce(
            np.minimum, np.arange(len(both)), len(both)
        )
        new = both.take(firsts[firsts >= len(here)])
        self.add(new, np.zeros_like(new.weights))

    def add_pairs(self, rows: Changes, pairs: Int64s) -> None:
        """To rows that are here."""
        changed = np.flatnonzero(pairs)
        self.add(Changes(rows.take(changed).columns, np.zeros_like(changed)), pairs[changed])
