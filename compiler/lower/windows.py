"""Lowers time windows: late rows, assignment, sessions and window aggregates."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from tailrace.compiler.lower.aggregates import stored_accumulator
from tailrace.compiler.lower.streams import Lowering, Stream, identified, lower_relation
from tailrace.compiler.relations.aggregates import Accumulator
from tailrace.compiler.relations.base import by_fingerprint
from tailrace.compiler.relations.windows import (
    AssignSessions,
    AssignWindows,
    RejectLate,
    Window,
    WindowAggregate,
    Windowing,
)
from tailrace.compiler.scalars import Column, digest
from tailrace.compiler.scalars.types import TIMESTAMP
from tailrace.dataflow.plan.descriptions import describe_groups, describe_length
from tailrace.protos import plan_pb2 as pb

_UNTIL_SESSION_ENDS = "kept until the watermark reaches the session's end"


@lower_relation.register
def _reject_late(reject: RejectLate, lowering: Lowering, rows: Stream) -> Stream:
    windowing = reject.windowing
    operator = pb.RejectLate(
        time_column=rows.names[windowing.time],
        window=_window(windowing.window),
        lag_us=windowing.lag_us,
    )
    return lowering.follow(rows, rows.columns, reject_late=operator)


@lower_relation.register
def _assign_windows(assign: AssignWindows, lowering: Lowering, rows: Stream) -> Stream:
    windowing = assign.windowing
    operator = pb.AssignWindows(
        time_column=rows.names[windowing.time], window=_window(windowing.window)
    )
    columns = [*rows.columns, windowing.start, windowing.end]
    return lowering.follow(rows, columns, assign_windows=operator)


@lower_relation.register
def _assign_sessions(assign: AssignSessions, lowering: Lowering, rows: Stream) -> Stream:
    partition = assign.windowing.partition or ()
    keys = [*partition, *by_fingerprint(set(assign.passed) - set(partition))]
    fingerprint = (assign.fingerprint, [key.fingerprint for key in keys])
    holds = f"the rows of open sessions, ({rows.listed(keys)})"
    state = lowering.state(fingerprint, [], holds, _UNTIL_SESSION_ENDS)
    identified(state, assign, [keys])
    copies = Accumulator("count", None, Column(digest("copies"), "copies", pa.int64()))
    return _sessions(lowering, rows, assign.windowing, keys, [copies], state, repeats_rows=True)


@lower_relation.register
def _aggregate(aggregate: WindowAggregate, lowering: Lowering, rows: Stream) -> Stream:
    windowing, window = aggregate.windowing, _window(aggregate.windowing.window)
    keys, accumulators = aggregate.keys, aggregate.accumulators
    stored = [stored_accumulator(each, rows) for each in accumulators]
    groups = describe_groups([rows.names[key] for key in keys], stored)
    state = pb.State(name=aggregate.state_name, group_by=aggregate.group_by)
    results = [each.output for each in accumulators]
    if windowing.window.is_session:
        state.description, state.lifetime = f"{groups}, for each open session", _UNTIL_SESSION_ENDS
        keys = tuple(dict.fromkeys([*(windowing.partition or ()), *keys]))
        identified(state, aggregate, [keys], results)
        return _sessions(lowering, rows, windowing, keys, accumulators, state)
    rows.feeds(state.name)
    identified(state, aggregate, [keys], results)
    state.description = f"{groups}, for each pane"
    state.lifetime = (
        f"kept until the pane's last window closes: "
        f"{describe_length(window.size_months, window.size_us)} of event time, "
        "plus the watermark's delay"
    )
    return lowering.emit(
        _panes(lowering, rows, windowing, keys, accumulators).hashed(keys, lag_us=windowing.lag_us),
        _nullable(aggregate.columns),
        state=state,
        window_aggregate=pb.WindowAggregate(
            window=window, key_count=len(keys), functions=[each.function for each in stored]
        ),
    )


def _sessions(
    lowering: Lowering,
    rows: Stream,
    windowing: Windowing,
    keys: Sequence[Column],
    accumulators: Sequence[Accumulator],
    state: pb.State,
    *,
    repeats_rows: bool = False,
) -> Stream:
    """Emit a session aggregate. `keys` begin with the partition's, and a pane is one gap long."""
    rows.feeds(state.name)
    time, partition = windowing.time, windowing.partition or ()
    first, last = (Column(digest(name), name, time.type) for name in ("first_time", "last_time"))
    extent = [Accumulator("min", time, first), Accumulator("max", time, last)]
    fragments = _panes(lowering, rows, windowing, keys, [*accumulators, *extent])
    results = [] if repeats_rows else [each.output for each in accumulators]
    return lowering.emit(
        fragments.hashed(partition, lag_us=windowing.lag_us),
        _nullable([windowing.start, windowing.end, *keys, *results]),
        state=state,
        session_aggregate=pb.SessionAggregate(
            gap_us=windowing.window.size_us,
            key_count=len(keys),
            partition_count=len(partition),
            functions=[each.function.upper() for each in accumulators],
            repeats_rows=repeats_rows,
        ),
    )


def _panes(
    lowering: Lowering,
    rows: Stream,
    windowing: Windowing,
    keys: Sequence[Column],
    accumulators: Sequence[Accumulator],
) -> Stream:
    pane = Column(digest("pane"), "pane_start", TIMESTAMP)
    return lowering.emit(
        rows.forward(),
        _nullable([pane, *keys, *(each.output for each in accumulators)]),
        pane_aggregate=pb.PaneAggregate(
            time_column=rows.names[windowing.time],
            window=_window(windowing.window),
            keys=[rows.names[key] for key in keys],
            accumulators=[stored_accumulator(each, rows) for each in accumulators],
        ),
    )


def _nullable(columns: Sequence[Column]) -> list[Column]:
    """NOT NULL is no part of a state's name, so it must be no part of its schema."""
    return [replace(column, nullable=True) for column in columns]


def _window(window: Window) -> pb.Window:
    return pb.Window(
        size_us=window.size_us,
        slide_us=window.slide_us,
        offset_us=window.offset_us,
        size_months=window.size_months,
        slide_months=window.slide_months,
        offset_months=window.offset_months,
        time_zone=window.zone,
        cumulates=window.cumulates,
    )
