"""Updating rows end in a signed weight: +1 inserts a row, -1 retracts it, an update is both.

A weight of n stands for n such rows. On any channel, no row is retracted before it was inserted.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s
from tailrace.dataflow.plan.schemas import batch_of

WEIGHT = pa.field("__weight", pa.int64(), nullable=False)


@dataclass(frozen=True)
class Changes:
    """A batch of changes: columns without names, and a weight for each row."""

    columns: Sequence[pa.Array]
    weights: Int64s

    @classmethod
    def of(cls, batch: pa.RecordBatch, *, weighted: bool) -> "Changes":
        if weighted:
            return cls(batch.columns[:-1], buffers.numbers(batch.columns[-1]))
        return cls(batch.columns, np.ones(batch.num_rows, np.int64))

    @classmethod
    def together(cls, *parts: "Changes") -> "Changes":
        filled = [part for part in parts if len(part)]
        if len(filled) <= 1:
            return (filled or parts)[0]
        columns = zip(*(part.columns for part in filled), strict=True)
        weights = np.concatenate([part.weights for part in filled])
        return cls([pa.concat_arrays(pieces) for pieces in columns], weights)

    def __len__(self) -> int:
        return len(self.weights)

    def __neg__(self) -> "Changes":
        return Changes(self.columns, -self.weights)

    def take(self, rows: Int64s) -> "Changes":
        return Changes([buffers.take(column, rows) for column in self.columns], self.weights[rows])

    def where(self, is_kept: Bools) -> "Changes":
        return self if is_kept.all() else self.take(np.flatnonzero(is_kept))

    def weighing(self, weights: Int64s) -> "Changes":
        """The same rows with other weights, less those whose weight is 0."""
        return Changes(self.columns, weights).where(weights != 0)

    def net(self) -> "Changes":
        """Add up the weights of equal rows, and drop those that cancel. Retractions come first."""
        groups = kernels.group_wide(self.columns, len(self))
        totals = groups.reduce(np.add, self.weights, 0)
        kept = np.concatenate([np.flatnonzero(totals < 0), np.flatnonzero(totals > 0)])
        return Changes(self.take(groups.members()[kept]).columns, totals[kept])

    def without_cancelled(self) -> "Changes":
        """Cancel retractions against insertions. If there are only insertions, nothing is done."""
        return self if (self.weights > 0).all() else self.net()

    def singly(self) -> "Changes":
        """Repeat each inserted row as often as its weight says, and drop retractions."""
        if (self.weights == 1).all():
            return self
        rows = np.repeat(np.arange(len(self)), np.maximum(self.weights, 0))
        return Changes(self.take(rows).columns, np.ones(len(rows), np.int64))

    def to_batch(self, schema: pa.Schema) -> pa.RecordBatch:
        """Make a batch: with the weights if the schema has that column, else with rows repeated."""
        if len(schema) > len(self.columns):
            columns = [*self.columns, buffers.column_of(self.weights, WEIGHT.type)]
            return pa.RecordBatch.from_arrays(columns, schema=schema)
        rows = self.singly()
        return batch_of(list(rows.columns), schema, len(rows))
