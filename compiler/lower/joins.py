"""Joins."""

from dataclasses import replace

from tailrace.compiler.explain import describe_duration
from tailrace.compiler.lower.streams import UNBOUNDED, Lowering, Stream, lower_relation
from tailrace.compiler.relations import by_meaning
from tailrace.compiler.relations.joins import Join
from tailrace.protos import plan_pb2 as pb


@lower_relation.register
def _join(join: Join, lowering: Lowering, *inputs: Stream) -> Stream:
    keys = sorted(join.keys, key=lambda key: (key.left.meaning, key.right.meaning))
    tested = join.condition.reads if join.condition else ()
    sides, places = [], {}
    for port, rows in enumerate(inputs):
        leading = [(key.left, key.right)[port] for key in keys] + join.times[port : port + 1]
        others = by_meaning(
            c for c in [*join.outputs, *tested] if c in rows.names and c not in leading
        )
        sides.append(lowering.pick(rows, [*leading, *others]))
        for place, column in enumerate(sides[-1].columns):
            places[column] = pb.Join.Column(port=port, place=place)

    operator = pb.Join(
        kind=join.kind.upper(),
        nulls_match=[key.nulls_match for key in keys],
        outputs=[places[column] for column in join.outputs],
        reads=[places[column] for column in tested],
    )
    if join.condition:
        operator.condition = join.condition.sql({c: f"c{n}" for n, c in enumerate(tested)})
    lags_us, lifetime = [0, 0], UNBOUNDED
    if interval := join.interval:
        operator.interval.lower_us, operator.interval.upper_us = (
            interval.lower_us,
            interval.upper_us,
        )
        lags_us = [interval.left.lag_us, interval.right.lag_us]
        longest_us = max(interval.upper_us, -interval.lower_us, 0)
        span = f" for {describe_duration(longest_us)} of event time, and" if longest_us else ""
        lifetime = f"kept{span} until the watermark passes"
    holds = " and ".join(f"({side.listed(side.columns)})" for side in sides)
    state = lowering.state(join.rows, sides, f"the rows of both sides, {holds}", lifetime)
    edges = []
    for port, side in enumerate(sides):
        if interval:
            side.feeds(state.name)
        edges += side.hashed(side.columns[: len(keys)], port=port, lag_us=lags_us[port])
    columns = [replace(column, nullable=True) for column in join.columns]
    return lowering.emit(edges, columns, updating=join.updating, state=state, join=operator)
