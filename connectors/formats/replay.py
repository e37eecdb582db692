"""The rows that are left after a list of changes."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.connectors.formats.values.arrays import Mask
from tailrace.connectors.table import Table
from tailrace.dataflow import kernels


def replay(changes: pa.RecordBatch, primary_key: Sequence[str]) -> pa.RecordBatch:
    """Apply, in order, rows that end in their weight."""
    last = changes.num_columns - 1
    rows, weights = changes.remove_column(last), np.asarray(changes.column(last))
    if primary_key:
        keys = kernels.group([rows[name] for name in primary_key], len(weights))
        latest = keys.reduce(np.maximum, np.arange(len(weights)), 0)
        return rows.take(latest[weights[latest] > 0])
    equal = kernels.group(rows.columns, len(weights))
    return rows.take(np.repeat(equal.members(), np.maximum(equal.reduce(np.add, weights, 0), 0)))


def upserts(batch: pa.RecordBatch, table: Table) -> tuple[pa.RecordBatch, Mask]:
    """A keyed sink's batch as one row for each key, and which of those are deletions."""
    count, rows = batch.num_rows, batch.select(range(len(table.schema)))
    inserts = np.asarray(batch.columns[-1]) > 0 if table.changes else np.ones(count, np.bool_)
    keys = kernels.group([rows[name] for name in table.primary_key], count)
    # An insertion outranks its key's retraction, and a later row an earlier one.
    chosen = np.sort(keys.reduce(np.maximum, np.arange(count) + inserts * count, 0) % max(count, 1))
    return rows.take(chosen), ~inserts[chosen]
