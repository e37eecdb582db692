"""The rows that are left after a list of changes."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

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
