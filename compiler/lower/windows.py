"""Windows of time."""

from dataclasses import replace

from tailrace.compiler.explain import describe_duration, describe_groups
from tailrace.compiler.lower.aggregates import stored_accumulator
from tailrace.compiler.lower.streams import Lowering, Stream, lower_relation
from tailrace.compiler.relations.windows import AssignWindows, RejectLate, Window, WindowAggregate
from tailrace.compiler.scalars import Column, digest
from tailrace.compiler.types import TIMESTAMP
from tailrace.protos import plan_pb2 as pb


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
def _aggregate(aggregate: WindowAggregate, lowering: Lowering, rows: Stream) -> Stream:
    rows.feeds(aggregate.state_name)
    windowing, window = aggregate.windowing, _window(aggregate.windowing.window)
    keys = [rows.names[key] for key in aggregate.keys]
    accumulators = [stored_accumulator(each, rows) for each in aggregate.accumulators]
    # NOT NULL is no part of a state's name, so it must be no part of its schema.
    columns = [replace(column, nullable=True) for column in aggregate.columns]
    panes = lowering.emit(
        rows.forward(),
        [Column(digest("pane"), "pane_start", TIMESTAMP), *columns[2:]],
        pane_aggregate=pb.PaneAggregate(
            time_column=rows.names[windowing.time],
            window=window,
            keys=keys,
            accumulators=accumulators,
        ),
    )
    state = pb.State(
        name=aggregate.state_name,
        description=f"{describe_groups(keys, accumulators)}, for each pane",
        lifetime="kept until the pane's last window closes: "
        f"{describe_duration(window.size_us)} of event time, plus the watermark's delay",
    )
    return lowering.emit(
        panes.hashed(aggregate.keys, lag_us=windowing.lag_us),
        columns,
        state=state,
        window_aggregate=pb.WindowAggregate(
            window=window, key_count=len(keys), functions=[each.function for each in accumulators]
        ),
    )


def _window(window: Window) -> pb.Window:
    return pb.Window(size_us=window.size_us, slide_us=window.slide_us, offset_us=window.offset_us)
