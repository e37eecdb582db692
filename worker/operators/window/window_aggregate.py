"""Window aggregates: partial results by key and pane, which are added up as windows close.

A pane is stored once, however many windows share it. There are no timers to save or restore:
the panes themselves say which windows are due.
"""

import bisect
from collections.abc import Generator, Iterator

import numpy as np
import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s, as_microseconds, column_of, take
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.protos import plan_pb2
from tailrace.worker.kernels import aggregates
from tailrace.worker.operators.base import MAX_BATCH_ROWS, PASS_ROWS, Operator, Rows
from tailrace.worker.operators.shrinking import Shrinking
from tailrace.worker.operators.window.assign import TIMESTAMP, WindowGrid, grid_of
from tailrace.worker.operators.window.rollups import FANOUT, Piece, Rollups
from tailrace.worker.state.layout import Layout
from tailrace.worker.state.store import StateStore


class PaneAggregate(Operator):
    """Aggregates one batch at a time by pane, for a window aggregate to combine."""

    def __init__(self, node: plan_pb2.Node) -> None:
        self._schema = schema_from_bytes(node.schema)
        self._plan = node.pane_aggregate
        self._grid = grid_of(self._plan.window)
        self._grouping = Shrinking(skip_count=15)

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        batch = rows.batch
        times_us = as_microseconds(batch.column(self._plan.time_column))
        if self._grid.has_gaps:
            covered = np.flatnonzero(self._grid.covers(times_us))
            if not len(covered):
                return
            batch, times_us = take(batch, covered), times_us[covered]

        panes = self._grid.pane_of(times_us)
        keys = [batch.column(name) for name in self._plan.keys]
        groups: kernels.Labels | kernels.Singles = kernels.Singles(batch.num_rows)
        if self._grouping.is_due():
            groups = kernels.group([column_of(panes, pa.int64()), *keys], batch.num_rows)
            self._grouping.note(batch.num_rows, groups.count)
            members = groups.members()
            panes, keys = panes[members], [take(key, members) for key in keys]
        columns = [column_of(self._grid.pane_start(panes), TIMESTAMP), *keys]
        columns += aggregates.accumulate(self._plan.accumulators, batch, groups)
        yield Rows(pa.RecordBatch.from_arrays(columns, schema=self._schema))


class WindowAggregate(Operator):
    """Emits each window's accumulators when the watermark reaches its end."""

    def __init__(self, node: plan_pb2.Node, store: StateStore) -> None:
        plan = node.window_aggregate
        self._schema = schema_from_bytes(node.schema)
        self._grid = grid_of(plan.window)
        self._key_count = plan.key_count
        self._functions = tuple(plan.functions)
        self._panes = store.table(node.state.name, _pane_layout(plan, self._schema))
        self._earliest_pane_us = self._panes.next_time(times.BEGINNING)
        self._store = store
        self._rollups: Rollups | None = None

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        panes, *columns = rows.batch.columns
        columns.insert(self._key_count, panes)
        batch = pa.RecordBatch.from_arrays(columns, schema=self._panes.layout.schema)
        self._panes.insert(batch, is_read_late=True)
        earliest_us = int(as_microseconds(panes).min())
        self._earliest_pane_us = min(self._earliest_pane_us, earliest_us)
        return iter(())

    def current_rows(self) -> Iterator[list[pa.Array]]:
        return (rows.batch.columns for rows in self.on_watermark(times.END))

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        grid, panes = self._grid, self._panes
        last_due = grid.first_ending_after(time_us) - 1
        while self._earliest_pane_us != times.END:
            first = grid.first_ending_after(max(self._earliest_pane_us, panes.closed_until_us))
            if first > last_due:
                break
            horizon_us = panes.time_after(grid.end(first), PASS_ROWS // 2)
            last = min(last_due, grid.first_ending_after(horizon_us) - 1)
            last = min(last, grid.last_started_by(times.LATEST))
            last = yield from self._close(first, grid.last_ending_with(max(first, last)))
            self._earliest_pane_us = panes.next_time(grid.start(last + 1))
        # The end of this input is not the end of time: a later run may bring later windows.
        if time_us != times.END:
            panes.closed_until_us = max(panes.closed_until_us, time_us)

    def _close(self, first: int, last: int) -> Generator[Rows, None, int]:
        """Emit the windows from `first` on, as far towards `last` as memory allows.

        State is read a hash range at a time, so the results of several windows have to be held
        back to be put in order. Those of a single window, however many, are not.
        Returns the last window that is done with.
        """
        grid, panes = self._grid, self._panes
        pieces = [Piece(panes, grid.start(first), grid.end(last))]
        if self._rollups:  # The panes that are in all these windows need not be told apart.
            pieces = self._rollups.cover(pieces[0], grid.start(last), grid.end(first))
        parts = max((p.table.partition(p.start_us, p.end_us, PASS_ROWS) for p in pieces), key=len)
        held: list[pa.RecordBatch] = []
        for hashes in parts:
            rows = self._scan(pieces, hashes)
            if not rows.num_rows:
                continue
            reach = _Reach(grid, rows, self._key_count, first)
            last = grid.last_ending_with(reach.last_within(last, PASS_ROWS // len(parts)))
            held.append(self._add_up(rows, *reach.spans(last)))
            if not self._rollups and self._is_worth_rollups(rows.num_rows, held[-1].num_rows):
                shortest_us = max(grid.end(first + FANOUT) - grid.end(first), 1)
                self._rollups = Rollups(self._store, panes, shortest_us, PASS_ROWS)
            if grid.end(last) == grid.end(first):
                yield from self._emit(held, last)
                held = []
        yield from self._emit(held, last)
        # Not up to `last`: after the end of input, windows that were empty are still open.
        open_from_us = grid.start(grid.first_ending_after(panes.closed_until_us))
        panes.expire_before(open_from_us)
        if self._rollups:
            self._rollups.expire_before(open_from_us)
        return last

    def _is_worth_rollups(self, read_count: int, result_count: int) -> bool:
        """They gain nothing for lists, for keys with few panes, or if many windows share a pass."""
        is_much = read_count > max(2 * FANOUT * result_count, PASS_ROWS // 64)
        return is_much and plan_pb2.Accumulator.LIST not in self._functions

    def _scan(self, pieces: list[Piece], hashes: HashRange) -> pa.RecordBatch:
        """The rows of pieces that are in order of time, sorted by key and time."""
        batches = [table.scan(start, end, hashes) for table, start, end in pieces if start < end]
        rows = self._panes.layout.concat(batches)
        if len(batches) > 1:
            keys = kernels.group(rows.columns[: self._key_count], rows.num_rows)
            rows = take(rows, keys.listed()[0])
        return rows

    def _add_up(
        self, rows: pa.RecordBatch, windows: Int64s, spans: kernels.Spans
    ) -> pa.RecordBatch:
        if (is_repeat := self._grid.repeats(windows)) is not None:
            windows = windows[~is_repeat]
            spans = kernels.Spans(spans.starts[~is_repeat], spans.ends[~is_repeat])
        columns = self._grid.bounds(windows)
        columns += [take(key, spans.starts) for key in rows.columns[: self._key_count]]
        is_one_pane = bool((spans.sizes() == 1).all())
        for function, partials in zip(
            self._functions, rows.columns[self._key_count + 1 :], strict=True
        ):
            columns.append(
                take(partials, spans.starts)
                if is_one_pane
                else aggregates.combine(function, partials, spans)
            )
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)

    def _emit(self, held: list[pa.RecordBatch], last: int) -> Iterator[Rows]:
        """Emit in order of time. Windows after `last` were put off, and lack some of their keys."""
        if not sum(map(len, held)):
            return
        results = pa.concat_batches(held)
        ends_us = as_microseconds(results.column(1))
        earliest_us = int(ends_us.min())
        order = kernels.stable_order(ends_us - earliest_us, int(ends_us.max()) - earliest_us + 1)
        order = order[: np.count_nonzero(ends_us <= self._grid.end(last))]
        for start in range(0, len(order), MAX_BATCH_ROWS):
            yield Rows(take(results, order[start : start + MAX_BATCH_ROWS]))
        if len(order):
            self._panes.closed_until_us = int(ends_us[order[-1]])


class _Reach:
    """Which windows some panes are in, from window `first` on. They are sorted by key and time.

    A result is one key in one window. It is said to be opened by the earliest of its panes.
    """

    def __init__(self, grid: WindowGrid, rows: pa.RecordBatch, key_count: int, first: int) -> None:
        panes_us = as_microseconds(rows.column(key_count))
        self._first = first
        self._firsts = np.maximum(grid.first_ending_after(panes_us), first)
        self._lasts = grid.last_started_by(panes_us)
        is_new_key = kernels.changes(rows.columns[:key_count], rows.num_rows)
        after_previous = np.maximum(self._firsts, np.roll(self._lasts, 1) + 1)
        self._first_opened = np.where(is_new_key, self._firsts, after_previous)

    def last_within(self, last: int, result_count: int) -> int:
        """The furthest window up to `last` that keeps within this many results, or else `first`."""

        def results_up_to(window: int) -> int:
            return int(np.minimum(self._opened_counts(window), result_count + 1).sum())

        if results_up_to(last) <= result_count:
            return last
        later = range(self._first + 1, min(last, int(self._lasts.max())))
        return self._first + bisect.bisect_right(later, result_count, key=results_up_to)

    def spans(self, last: int) -> tuple[Int64s, kernels.Spans]:
        """The window and the panes of each result up to window `last`, by key and then window."""
        opened = self._opened_counts(last)
        starts, windows = buffers.spread(self._first_opened, opened)
        # A pane is in consecutive results, which end with those that it opens. So a result's
        # panes end where one comes whose results begin later.
        joined = np.maximum(np.minimum(self._lasts, last) - self._firsts + 1, 0)
        first_results = np.cumsum(opened) - joined
        ends = np.cumsum(np.bincount(first_results, minlength=len(windows)))[: len(windows)]
        return windows, kernels.Spans(starts, ends)

    def _opened_counts(self, last: int) -> Int64s:
        counts: Int64s = np.maximum(np.minimum(self._lasts, last) - self._first_opened + 1, 0)
        return counts


def _pane_layout(plan: plan_pb2.WindowAggregate, output: pa.Schema) -> Layout:
    """Columns are named by place: the state outlives the names that a query gives them."""
    keys, accumulators = output.types[2 : 2 + plan.key_count], output.types[2 + plan.key_count :]
    fields = [
        *((f"key_{place}", kind) for place, kind in enumerate(keys)),
        ("pane_start", TIMESTAMP),
        *((f"accumulator_{place}", kind) for place, kind in enumerate(accumulators)),
    ]
    return Layout(
        pa.schema(fields),
        plan.key_count,
        orders=(kernels.ASCENDING,),
        accumulators=tuple(plan.functions),
        time_column=plan.key_count,
        distinct=True,
    )
