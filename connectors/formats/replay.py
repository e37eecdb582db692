"""Applies a changelog in memory, to get the rows that are left after it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.connectors import Indices, Table
from tailrace.connectors.formats.arrays import Mask
from tailrace.connectors.formats.errors import FormatError
from tailrace.dataflow.changes.revisions import Flag, Revisions, movers
from tailrace.dataflow.changes.unchanged import NO_ROW, column_of_path, completed, kept_masks
from tailrace.dataflow.kernels import rows as kernels


def replay(
    changes: pa.RecordBatch, primary_key: Sequence[str], revisions: Revisions | None = None
) -> pa.RecordBatch:
    """Apply, in order, rows that end in their weight. Raises FormatError if one cannot be."""
    revisions = revisions or Revisions.plain(changes.num_rows)
    start = int(np.flatnonzero(revisions.has(Flag.TRUNCATE)).max(initial=-1)) + 1
    changes, revisions = changes[start:], Revisions(revisions.array[start:])
    last = changes.num_columns - 1
    rows, weights = changes.remove_column(last), np.asarray(changes.column(last))
    if not primary_key:
        return _counted(rows, weights, revisions)
    keys = kernels.group([rows[name] for name in primary_key], len(weights))
    latest = keys.reduce(np.maximum, np.arange(len(weights)), 0)
    latest = latest[weights[latest] > 0]
    if kept := kept_masks(revisions.kept):
        order, labels = keys.listed()
        follows = (labels[1:] == labels[:-1]) & (weights[order[:-1]] > 0)
        replaced = np.full(len(order), NO_ROW)
        replaced[order[1:][follows]] = order[:-1][follows]
        moves = revisions.has(Flag.MOVE)
        gives = moves & (weights < 0) & (replaced != NO_ROW)
        givers = movers(moves & (weights > 0), gives, revisions["position"])
        replaced = np.where(givers == NO_ROW, replaced, replaced[givers])
        columns, orphans = completed(rows.columns, rows.schema.names, kept, replaced)
        for path in (path for path, is_orphan in orphans.items() if is_orphan[latest].any()):
            raise FormatError(f'no change gives the long value of "{column_of_path(path)}"')
        rows = pa.record_batch(columns, schema=rows.schema)
    return rows.take(latest)


def _counted(rows: pa.RecordBatch, weights: Indices, revisions: Revisions) -> pa.RecordBatch:
    ids = revisions["event_id"]
    if len(np.unique(ids[ids != 0])) < np.count_nonzero(ids):
        raise FormatError("an event may have been sent twice; declare its PRIMARY KEY")
    equal = kernels.group([*rows.columns, revisions.array.field("row_id")], len(weights))
    numbers = np.arange(len(weights))
    is_later = revisions.has(Flag.SNAPSHOT) & np.logical_or.accumulate(revisions.snapshot_breaks())
    if (is_later & (equal.reduce(np.minimum, numbers, len(weights))[equal.labels] < numbers)).any():
        raise FormatError("a later snapshot has a row again; declare its PRIMARY KEY")
    counts = equal.reduce(np.add, weights, 0)
    if (counts < 0).any():
        raise FormatError("a change retracts a row that is not there; declare its PRIMARY KEY")
    return rows.take(np.repeat(equal.members(), counts))


def upserts(batch: pa.RecordBatch, table: Table) -> tuple[pa.RecordBatch, Mask]:
    """A keyed sink's batch as one row for each key, and which of those are deletions."""
    count, rows = batch.num_rows, batch.select(range(len(table.schema)))
    inserts = np.asarray(batch.columns[-1]) > 0 if table.changes else np.ones(count, np.bool_)
    keys = kernels.group([rows[name] for name in table.primary_key], count)
    # An insertion outranks its key's retraction, and a later row an earlier one.
    chosen = np.sort(keys.reduce(np.maximum, np.arange(count) + inserts * count, 0) % max(count, 1))
    return rows.take(chosen), ~inserts[chosen]
