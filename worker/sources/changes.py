"""A chunk's revisions or row edits as a column, which stays with its rows as bad ones go."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Edits
from tailrace.dataflow.changes.revisions import EDIT_TYPE, Flag, Revisions
from tailrace.dataflow.changes.unchanged import column_of_path, kept_lists, kept_masks
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.kernels.buffers import Bools
from tailrace.protos.plan_pb2 import Source
from tailrace.worker.operators.base import Rows

_COLUMN = "\0revision"
_LEFT_OUT = "Debezium left out a long value that did not change"
_FULL = "set the table's REPLICA IDENTITY to FULL"


class RevisionColumn:
    """Adds revisions to rows as a column, and rejects the changes that the plan cannot apply."""

    def __init__(self, spec: Source, computed: Mapping[str, str], is_planned: bool) -> None:
        """`is_planned` says whether the source's node passes revisions on."""
        self._can_apply = is_planned and not spec.needs_whole_rows
        self._obstacle = (
            "a temporal join on an event time cannot apply that to flattened events"
            if spec.needs_whole_rows
            else "update the pipeline, so that its SQL is compiled again"
        )
        others = [name for name in spec.columns if name not in spec.table.primary_key]
        others += [each.name for each in spec.metadata]
        self._reads = {
            column: [name for name in others if duck.quote_name(name) in sql]
            for column, sql in computed.items()
        }

    def added_to(self, rows: Rows, revisions: Revisions) -> Rows:
        assert rows.origin is not None
        kept, errors = kept_masks(revisions.kept), dict[str, Bools]()
        is_void = np.zeros(rows.batch.num_rows, np.bool_)
        if not self._can_apply:
            errors[f"the event is a truncate: {self._obstacle}"] = revisions.has(Flag.TRUNCATE)
            for path, is_kept in kept.items():
                name = column_of_path(path)
                errors[f'column "{name}": {_LEFT_OUT}: {self._obstacle}, or {_FULL}'] = is_kept
            is_void = revisions.has(Flag.TOMBSTONE)
        elif kept and self._reads:
            revisions = revisions.keeping(kept | self._kept_results(kept, errors))
        for reason, is_bad in errors.items():
            if len(bad := np.flatnonzero(is_bad)):
                rows.origin.reject_bad(bad, pa.repeat(reason, len(bad)))
                is_void |= is_bad
        batch = rows.batch.add_column(rows.batch.num_columns - 1, _COLUMN, revisions.array)
        rows = Rows(batch, rows.origin)
        return rows.without(np.flatnonzero(is_void)) if is_void.any() else rows

    def _kept_results(
        self, kept: Mapping[str, Bools], errors: dict[str, Bools]
    ) -> dict[str, Bools]:
        """A computed column keeps its value if all that it reads does, the key aside."""
        results, never = {}, np.zeros_like(next(iter(kept.values())))
        for column, reads in self._reads.items():
            if partly := [rows for path, rows in kept.items() if column_of_path(path) in reads]:
                results[column] = np.logical_and.reduce([kept.get(name, never) for name in reads])
                reason = f'column "{column}" cannot be computed: {_LEFT_OUT}; compute it in a view'
                errors[reason] = np.logical_or.reduce(partly) & ~results[column]
        return results


def revisions_of(rows: Rows) -> Revisions:
    if _COLUMN in rows.batch.schema.names:
        return Revisions(rows.batch.column(_COLUMN))
    return Revisions.plain(rows.batch.num_rows)


def truncates(rows: Rows) -> Bools:
    if _COLUMN in rows.batch.schema.names:
        return revisions_of(rows).has(Flag.TRUNCATE)
    return np.zeros(rows.batch.num_rows, np.bool_)


def keeps(rows: Rows, name: str) -> Bools:
    """The rows that keep this column's value."""
    kept = kept_masks(revisions_of(rows).kept) if _COLUMN in rows.batch.schema.names else {}
    return kept.get(name, np.zeros(rows.batch.num_rows, np.bool_))


def edit_column(edits: Edits, is_bad: Bools) -> pa.Array:
    """Row edits as a column. A bad record only deletes, so that no outdated row stays."""
    count = len(is_bad)
    after = pc.if_else(is_bad, pa.scalar(None, pa.binary()), edits.after)
    kept = kept_lists(edits.kept, count)
    generations = pa.repeat(pa.scalar(edits.generation, pa.int64()), count)
    return pa.StructArray.from_arrays([edits.before, after, generations, kept], type=EDIT_TYPE)
