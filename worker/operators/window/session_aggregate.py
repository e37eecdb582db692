"""Session windows, put together from fragments: partial aggregates of rows less than a gap apart.

A fragment waits until the watermark has passed its first row. No row can then come before it, so
the start of its session is certain, and it is added to that. A key thus has at most one open
session, and a step touches only the fragments that fell due and the sessions that end.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import buffers
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Int64s, as_microseconds, column_of, take
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.protos.plan_pb2 import Accumulator, Node
from tailrace.worker.kernels import aggregates
from tailrace.worker.operators.base import (
    MAX_BATCH_ROWS,
    Operator,
    Rows,
    in_batches,
    longest_stretch,
    rows_before,
)
from tailrace.worker.operators.window.assign import TIMESTAMP
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.seek import Bound
from tailrace.worker.state.store import StateStore
from tailrace.worker.state.table import StateTable


class SessionAggregate(Operator):
    """Aggregates session windows, and emits each when the watermark reaches its end.

    A member is a session's share of one value of the keys that it is not partitioned by.
    """

    prefers_few_watermarks = True

    def __init__(self, node: Node, store: StateStore) -> None:
        self._plan = plan = node.session_aggregate
        self._schema = schema_from_bytes(node.schema)
        self._key_count = plan.partition_count
        self._other_count = plan.key_count - plan.partition_count
        kinds = self._schema.types[2:] + [pa.int64()] * plan.repeats_rows
        keys, others = kinds[: plan.partition_count], kinds[plan.partition_count : plan.key_count]
        totals = kinds[plan.key_count :]

        def table(part: str, layout: Layout) -> StateTable:
            return store.table(node.state.name, layout, part)

        by_time = (len(keys), (kernels.ASCENDING,), (), len(keys))
        # The keys, the times of the first row and the last, the other keys, the totals.
        fragments = by_place([*keys, TIMESTAMP, TIMESTAMP, *others, *totals])
        self._fragments = table("", Layout(fragments, *by_time))
        # The keys, the end, the start.
        spans = by_place([*keys, TIMESTAMP, TIMESTAMP], weighted=True)
        self._open = table("open", Layout(spans, *by_time))
        # The keys, the start, the other keys, a time that tells rows apart cheaply, the totals.
        members = by_place([*keys, TIMESTAMP, *others, TIMESTAMP, *totals], weighted=True)
        orders = (kernels.ASCENDING,) * (1 + len(others))
        self._members = table("members", Layout(members, len(keys), orders))
        self._last_end_us = times.BEGINNING

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        _, *columns, first, last = rows.batch.columns
        columns[self._key_count : self._key_count] = [first.view(TIMESTAMP), last.view(TIMESTAMP)]
        self._fragments.insert(pa.record_batch(columns, schema=self._fragments.layout.schema))
        return iter(())

    def current_rows(self) -> Iterator[list[pa.Array]]:
        return (rows.batch.columns for rows in self.on_watermark(times.END))

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        fragments = self._fragments
        stop_us = times.BEGINNING
        while stop_us < time_us:
            start_us = min(fragments.next_time(stop_us), time_us)
            stop_us, parts = longest_stretch(fragments, start_us, time_us)
            for hashes in parts:
                if (due := fragments.scan(start_us, stop_us, hashes)).num_rows:
                    yield from self._settle(due, stop_us)
            for ended in rows_before(self._open, min(stop_us + 1, times.END)):
                yield from self._close(ended)
            # After the end of input, a later run may bring any time from the last end on.
            closed_us = self._last_end_us if stop_us == times.END else stop_us
            fragments.closed_until_us = max(fragments.closed_until_us, closed_us)
            fragments.expire_before(closed_us)
            self._open.expire_before(closed_us + 1)

    def _settle(self, due: pa.RecordBatch, now_us: int) -> Iterator[Rows]:
        """Add fragments, sorted by key and time, to their sessions."""
        keys, (first, last, *values) = self._split(due.columns)
        firsts_us, reaches_us = as_microseconds(first), as_microseconds(last) + self._plan.gap_us
        is_new_key = kernels.changes(keys, due.num_rows)
        heads = np.flatnonzero(is_new_key)
        probes, found = self._open.seek([take(key, heads) for key in keys], len(heads))
        old_ends_us, old_starts_us = map(as_microseconds, found.columns[-3:-1])
        goes_on = firsts_us[heads[probes]] < old_ends_us
        joining = heads[probes[goes_on]]
        reaches_us[joining] = np.maximum(reaches_us[joining], old_ends_us[goes_on])
        self._open.add(-Changes.of(found, weighted=True).where(goes_on))

        reaches_us = _running_maximum(reaches_us, np.cumsum(is_new_key))
        is_leader = is_new_key | (firsts_us >= np.roll(reaches_us, 1))
        sessions, leaders = np.cumsum(is_leader) - 1, np.flatnonzero(is_leader)
        starts_us, ends_us = firsts_us[leaders], reaches_us[np.append(leaders[1:], 0) - 1]
        starts_us[sessions[joining]] = old_starts_us[goes_on]
        is_stored = ends_us > now_us
        is_stored[sessions[joining]] = True
        session_keys = [take(key, leaders) for key in keys]
        start, end = column_of(starts_us, TIMESTAMP), column_of(ends_us, TIMESTAMP)
        self._open.add(_once([*session_keys, end, start]).where(is_stored))

        sources, values = self._add_up(sessions, values)
        owners = sessions[sources]
        bounded = [take(column, owners) for column in (start, end, *session_keys)]
        members = _once([*bounded, *values, take(first, sources)])
        self._store(members.where(is_stored[owners]))
        yield from self._emit(members.where(~is_stored[owners]).columns[:-1])

    def _store(self, members: Changes) -> None:
        """Merge each with the row that its session has for it, so that no session grows."""
        if not len(members):
            return
        start, _, *columns, mark = members.columns
        keys, values = self._split(columns)
        others, totals = values[: self._other_count], values[self._other_count :]
        # A list would be copied at every step, and it takes no less room for being in one row.
        if Accumulator.LIST not in self._plan.functions:
            probes, old = self._take_members(keys, Bound([start, *others]), len(members))
            both = kernels.Labels(np.append(probes, np.arange(len(members))), len(members))
            old_totals = old[len(keys) + len(others) + 2 :]
            pairs = zip(old_totals, totals, strict=True)
            totals = self._combine([pa.concat_arrays(pair) for pair in pairs], both)
        self._members.add(_once([*keys, start, *others, mark, *totals]))

    def _close(self, ended: pa.RecordBatch) -> Iterator[Rows]:
        keys, (end, start, _) = self._split(ended.columns)
        sessions, members = self._take_members(keys, Bound([start]), ended.num_rows)
        values = members[self._key_count + 1 :]
        del values[self._other_count]
        sources, values = self._add_up(sessions, values)
        bounded = [take(column, sessions[sources]) for column in (start, end, *keys)]
        return self._emit([*bounded, *values])

    def _take_members(
        self, keys: list[pa.Array], bound: Bound, count: int
    ) -> tuple[Int64s, list[pa.Array]]:
        """Read and remove members. Some are equal, if an edit dropped what told them apart."""
        probes, batch = self._members.seek(keys, count, lower=bound, upper=bound)
        found = Changes.of(batch, weighted=True)
        self._members.add(-found)
        return np.repeat(probes, found.weights), list(found.singly().columns)

    def _add_up(self, sessions: Int64s, values: list[pa.Array]) -> tuple[Int64s, list[pa.Array]]:
        """One of the given rows for each member, and the members' other keys and totals."""
        others, totals = values[: self._other_count], values[self._other_count :]
        groups = kernels.group([column_of(sessions, pa.int64()), *others], len(sessions))
        sources = groups.members()
        return sources, [*(take(key, sources) for key in others), *self._combine(totals, groups)]

    def _combine(self, totals: Sequence[pa.Array], groups: kernels.Labels) -> list[pa.Array]:
        pairs = zip(self._plan.functions, totals, strict=True)
        return [aggregates.combine(function, partials, groups) for function, partials in pairs]

    def _emit(self, columns: Sequence[pa.Array]) -> Iterator[Rows]:
        self._last_end_us = int(as_microseconds(columns[1]).max(initial=self._last_end_us))
        results = pa.record_batch(columns[: len(self._schema)], schema=self._schema)
        if not self._plan.repeats_rows:
            yield from in_batches(results)
            return
        for sources, _ in buffers.spread_in_parts(buffers.numbers(columns[-1]), MAX_BATCH_ROWS):
            yield Rows(take(results, sources))

    def _split(self, columns: list[pa.Array]) -> tuple[list[pa.Array], list[pa.Array]]:
        return columns[: self._key_count], columns[self._key_count :]


def _once(columns: Sequence[pa.Array]) -> Changes:
    return Changes(columns, np.ones(len(columns[0]), np.int64))


def _running_maximum(values: Int64s, stretches: Int64s) -> Int64s:
    """It starts afresh with each stretch. Their numbers ascend."""
    least = int(values.min())
    width = int(values.max()) - least + 1
    if width * (int(stretches[-1]) + 1) > times.END:
        distinct, ranks = np.unique(values, return_inverse=True)
        return distinct[_running_maximum(ranks, stretches)]
    shifts = stretches * width - least
    return np.maximum.accumulate(values + shifts) - shifts
