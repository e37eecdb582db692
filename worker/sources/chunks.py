"""Turns the chunks that readers return into the rows of a source node."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Chunk, Edits, Problems
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.changes.revisions import EDIT_SQL, EDIT_TYPE, REVISION_SQL, Flag, Revisions
from tailrace.dataflow.changes.unchanged import column_of_path, kept_lists, kept_masks
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.kernels.buffers import Bools, Int64s, as_bools, as_microseconds, column_of
from tailrace.dataflow.plan.schemas import batch_of, schema_from_bytes
from tailrace.dataflow.times import BEGINNING, EARLIEST, LATEST, PROCESSING_TIME_SQL
from tailrace.protos.checkpoint_pb2 import TableCounts
from tailrace.protos.plan_pb2 import Node, Source
from tailrace.worker.operators.base import Rows
from tailrace.worker.operators.scalar.expressions import Expressions
from tailrace.worker.operators.window.event_time import (
    join_text,
    times_as_text,
    without_unusable_times,
)
from tailrace.worker.rejects.policy import Origin, Rejects

Shares = Sequence[tuple[int, int]]
"""For each split that a chunk is from, in order: its watermark, and its number of the records."""

_COLUMN = "\0revision"
_LEFT_OUT = "Debezium left out a long value that did not change"
_FULL = "set the table's REPLICA IDENTITY to FULL"


class ChunkProcessor:
    """Validates a chunk's rows, adds computed columns, and works out each row's watermark.

    Bad rows go to the rejects. The weight of an updating table stays the last column throughout.
    """

    def __init__(self, node: Node, rejects: Rejects, counts: TableCounts) -> None:
        self._spec = node.source
        self._schema = schema_from_bytes(node.schema)
        self._rejects = rejects
        self._counts = counts
        stored = schema_from_bytes(self._spec.table.schema)
        self._is_updating = node.updating
        self._key = list(self._spec.table.primary_key)
        self._null_rules = {
            name: "is in the PRIMARY KEY" if name in self._key else "is declared NOT NULL"
            for name in self._spec.columns
            if name in self._key or not stored.field(name).nullable
        }
        self._weight_names = [WEIGHT.name] if node.updating else []
        names = self._schema.names[: len(self._schema) - len(self._weight_names)]
        self._read_names = names[: len(names) - len(self._spec.computed)]
        self._computed_names = names[len(self._read_names) :]
        self._sqls = dict(zip(self._computed_names, self._spec.computed, strict=True))
        self._stamp_name = next((n for n, s in self._sqls.items() if s == PROCESSING_TIME_SQL), "")
        self._sqls.pop(self._stamp_name, None)
        self._gives_revisions = REVISION_SQL in self._sqls.values()
        self._sqls = {name: sql for name, sql in self._sqls.items() if sql != REVISION_SQL}
        self._revisions = RevisionColumn(self._spec, self._sqls, self._gives_revisions)
        self._next_stamp_us = BEGINNING
        self._computed = Expressions(list(self._sqls.values()), self._read_names)

    def process(self, chunk: Chunk, watermark_us: int) -> tuple[Rows, int]:
        """The usable rows of one split's chunk, and that split's watermark after them."""
        rows, (reached_us,) = self.process_shared(chunk, [(watermark_us, chunk.record_count)])
        return rows, reached_us

    def process_shared(self, chunk: Chunk, shares: Shares) -> tuple[Rows, list[int]]:
        """As `process`, for a chunk that is from several splits."""
        unmoved = [watermark_us for watermark_us, _ in shares]
        if self._spec.computed == [EDIT_SQL]:
            assert chunk.edits, "A source that emits edits must give them with every chunk."
            return self._process_edits(chunk, chunk.edits, shares)
        rows = self._decoded(chunk)
        for name, rule in self._null_rules.items():
            checked = ~truncates(rows) if name in self._key else self._inserts(rows)
            rows = self._without_nulls(rows, name, rule, checked & ~keeps(rows, name))
        computed: list[pa.Array] = []
        if self._sqls:
            rows, computed = self._compute(rows)
        follows_clock = self._spec.event_time.follows_clock
        if self._stamp_name:
            stamps = self._stamps(rows.batch.num_rows, unmoved[0] if follows_clock else BEGINNING)
            computed.insert(self._computed_names.index(self._stamp_name), stamps)
        read, place = rows.batch.columns, len(self._read_names)
        if self._gives_revisions:
            computed.append(revisions_of(rows).narrowed(self._schema.field(-2).type))
        columns = [*read[:place], *computed, *read[len(read) - self._is_updating :]]
        rows = Rows(batch_of(columns, self._schema, rows.batch.num_rows), rows.origin)
        if not self._spec.HasField("event_time"):
            return _of_good_records(rows), unmoved
        if self._spec.event_time.column != self._stamp_name:
            rows = self._without_bad_times(rows)
        if follows_clock:
            return _of_good_records(rows), [self._next_stamp_us] * len(shares)
        return self._with_watermarks(_of_good_records(rows), shares)

    def _process_edits(self, chunk: Chunk, edits: Edits, shares: Shares) -> tuple[Rows, list[int]]:
        origin = self._origin_of(chunk)
        adds = as_bools(edits.after.is_valid())

        def as_rows() -> Rows:
            weights = column_of(np.where(adds & ~origin.is_rejected, 1, -1), WEIGHT.type)
            columns = [*chunk.batch.columns, edit_column(edits, origin.is_rejected), weights]
            return Rows(batch_of(columns, self._schema, len(adds)), origin)

        rows = as_rows()
        for name, rule in self._null_rules.items():
            self._without_nulls(rows, name, rule, adds & ~edits.kept.get(name, np.False_))
        is_timed = self._spec.HasField("event_time")
        if is_timed:
            self._without_bad_times(rows)
        if origin.is_rejected.any():
            is_void = origin.is_rejected & as_bools(edits.before.is_null())
            rows = as_rows().without(np.flatnonzero(is_void))
        return self._with_watermarks(rows, shares) if is_timed else (rows, [us for us, _ in shares])

    def _stamps(self, count: int, earliest_us: int) -> pa.Array:
        """Processing times. No two are equal, so that they keep the order of the rows."""
        first_us = max(time.time_ns() // 1000, earliest_us, self._next_stamp_us)
        self._next_stamp_us = first_us + count
        kind = self._schema.field(self._stamp_name).type
        return column_of(np.arange(first_us, self._next_stamp_us), kind)

    def _inserts(self, rows: Rows) -> Bools:
        if not self._is_updating:
            return np.ones(rows.batch.num_rows, np.bool_)
        return np.asarray(rows.batch.column(WEIGHT.name)) > 0

    def _origin_of(self, chunk: Chunk) -> Origin:
        """Counts the chunk's records, and rejects those that could not be decoded."""
        origin = Origin.of_all_records(chunk, self._rejects)
        self._counts.read += len(origin.records)
        if chunk.problems:
            origin.reject_bad(chunk.problems.records, chunk.problems.details)
        return origin

    def _decoded(self, chunk: Chunk) -> Rows:
        origin = self._origin_of(chunk)
        if chunk.problems:
            origin = origin.take(np.flatnonzero(~origin.is_rejected))
        if chunk.row_records:
            origin = replace(origin, records=chunk.row_records.numbers)
        names = [*self._read_names, *self._weight_names]
        rows = Rows(chunk.batch.rename_columns(names) if names else chunk.batch, origin)
        return self._revisions.added_to(rows, chunk.revisions) if chunk.revisions else rows

    def _without_nulls(self, rows: Rows, name: str, rule: str, checked: Bools | bool) -> Rows:
        column = rows.batch.column(name)
        if not column.null_count:
            return rows
        bad = np.flatnonzero(np.asarray(column.is_null()) & checked)
        detail = f'column "{name}" {rule}, but is missing or NULL'
        return rows.without_bad(bad, pa.repeat(detail, len(bad)))

    def _compute(self, rows: Rows) -> tuple[Rows, list[pa.Array]]:
        if not (self._is_updating and self._key) and not truncates(rows).any():
            return self._compute_for_all(rows)

        def have_values(rows: Rows) -> Bools:
            """Only a keyed retraction's key counts. What it lacks must fail nothing."""
            return self._inserts(rows) if self._key else ~truncates(rows)

        inserted, computed = self._compute_for_all(rows.take(np.flatnonzero(have_values(rows))))
        assert inserted.origin is not None
        good = np.flatnonzero(~inserted.origin.is_rejected[inserted.origin.records])
        rows = _of_good_records(rows)
        inserts = have_values(rows)
        places = pa.array(np.cumsum(inserts) - 1, mask=~inserts)
        return rows, [column.take(good).take(places) for column in computed]

    def _compute_for_all(self, rows: Rows) -> tuple[Rows, list[pa.Array]]:
        try:
            return rows, self._computed.evaluate(rows.batch).columns
        except duckdb.Error as error:
            failure = error
        try:
            for name, sql in self._sqls.items():
                rows = self._without_failures(rows, name, sql)
            return rows, self._computed.evaluate(rows.batch).columns
        except duckdb.Error:  # TRY catches neither every error nor any in a volatile expression.
            row, reason = self._computed.first_failure(rows.batch, failure)
            assert rows.origin is not None
            table = self._spec.table.name
            culprit = "" if row is None else f"\n  The row: {rows.origin.name_row(row)}"
            raise TailraceError(
                f"A computed column of table {table} failed: {reason}{culprit}"
            ) from None

    def _without_failures(self, rows: Rows, name: str, sql: str) -> Rows:
        fails = Expressions([f"TRY(({sql}) IS NULL) IS NULL"], self._read_names)
        bad = np.flatnonzero(fails.evaluate(rows.batch).column(0))
        if not len(bad):
            return rows
        detail = f"column {duck.quote_name(name)} cannot be computed as {sql}"
        return rows.without_bad(bad, pa.repeat(detail, len(bad)))

    def _without_bad_times(self, rows: Rows) -> Rows:
        column = self._spec.event_time.column
        latest_us = time.time_ns() // 1000 + self._spec.event_time.max_future_us
        times_us = as_microseconds(rows.batch.column(column))
        last_usable_us = min(latest_us, LATEST)
        if not len(times_us) or EARLIEST <= times_us.min() <= times_us.max() <= last_usable_us:
            return rows
        label = f'column "{column}", the event time,'
        rows = without_unusable_times(rows, column, label, self._inserts(rows))
        times_us = as_microseconds(rows.batch.column(column))
        bad = np.flatnonzero((times_us > latest_us) & self._inserts(rows))
        if not len(bad):
            return rows
        details = join_text(
            f'column "{column}": the event time ',
            times_as_text(times_us[bad]),
            " is further ahead of the clock than the option max_future allows",
        )
        return rows.without_bad(bad, details)

    def _with_watermarks(self, rows: Rows, shares: Shares) -> tuple[Rows, list[int]]:
        event_time = self._spec.event_time
        times_us = as_microseconds(rows.batch.column(event_time.column))
        assert rows.origin is not None
        records, moves = rows.origin.records, self._inserts(rows)
        in_snapshot = rows.origin.chunk.in_snapshot
        if in_snapshot is not None and not event_time.is_unordered:  # Or it counts at the end.
            moves = moves & ~in_snapshot[records]
        reached_us = times_us - event_time.delay_us
        if not moves.all():
            reached_us[~moves] = BEGINNING
        ends = np.searchsorted(records, np.cumsum([count for _, count in shares])).tolist()
        before_us, after_us = np.empty(len(records), np.int64), []
        for (watermark_us, _), start, end in zip(shares, [0, *ends], ends, strict=False):
            steps = np.append(watermark_us, reached_us[start:end])
            np.maximum.accumulate(steps, out=steps)
            before_us[start:end] = watermark_us if event_time.is_unordered else steps[:-1]
            after_us.append(int(steps[-1]))
        if rows.origin.chunk.row_records:  # A record with several rows goes by its first.
            first_rows = np.flatnonzero(np.diff(records, prepend=-1))
            records, before_us = records[first_rows], before_us[first_rows]
        has_all = len(records) == len(rows.origin.watermarks_before)
        rows.origin.watermarks_before[slice(None) if has_all else records] = before_us
        return rows, after_us


def _of_good_records(rows: Rows) -> Rows:
    """One bad row takes the other rows of its record with it."""
    assert rows.origin is not None
    if not rows.origin.is_rejected.any():
        return rows
    is_bad = rows.origin.is_rejected[rows.origin.records]
    return rows.without(np.flatnonzero(is_bad)) if is_bad.any() else rows


class Validator(Rejects):
    """Finds the records that would fail the pipeline, for a source that can still refuse them.

    It processes a chunk with no effect, standing in for the rejects. One thread uses an instance.
    """

    def __init__(self, node: Node) -> None:
        self.table = node.source.table.name
        self._processor = ChunkProcessor(node, self, TableCounts())
        self._found: list[Problems] = []

    def problems_of(self, chunk: Chunk) -> Problems | None:
        self._found = []
        self._processor.process(chunk, BEGINNING)
        if not self._found:
            return None
        records = np.concatenate([each.records for each in self._found])
        details = pa.concat_arrays([each.details for each in self._found])
        order = np.argsort(records)
        return Problems(records[order], details.take(order))

    def bad(self, chunk: Chunk, records: Int64s, details: pa.Array) -> None:
        self._found.append(Problems(records, details))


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
    """The revisions of some rows, or plain ones if their source gave none."""
    if _COLUMN in rows.batch.schema.names:
        return Revisions(rows.batch.column(_COLUMN))
    return Revisions.plain(rows.batch.num_rows)


def truncates(rows: Rows) -> Bools:
    """Mark the rows that are truncates."""
    if _COLUMN in rows.batch.schema.names:
        return revisions_of(rows).has(Flag.TRUNCATE)
    return np.zeros(rows.batch.num_rows, np.bool_)


def keeps(rows: Rows, name: str) -> Bools:
    """Mark the rows that leave this column's value unchanged."""
    kept = kept_masks(revisions_of(rows).kept) if _COLUMN in rows.batch.schema.names else {}
    return kept.get(name, np.zeros(rows.batch.num_rows, np.bool_))


def edit_column(edits: Edits, is_bad: Bools) -> pa.Array:
    """Row edits as a column. A bad record only deletes, so that no outdated row stays."""
    count = len(is_bad)
    after = pc.if_else(is_bad, pa.scalar(None, pa.binary()), edits.after)
    kept = kept_lists(edits.kept, count)
    generations = pa.repeat(pa.scalar(edits.generation, pa.int64()), count)
    return pa.StructArray.from_arrays([edits.before, after, generations, kept], type=EDIT_TYPE)
