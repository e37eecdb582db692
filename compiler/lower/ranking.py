"""Functions with OVER, and the first rows of each key."""

from collections.abc import Set

from tailrace.compiler.explain import describe_duration
from tailrace.compiler.lower.aggregates import stored_accumulator
from tailrace.compiler.lower.streams import (
    UNBOUNDED,
    Lowering,
    Stream,
    identified,
    lower_relation,
    sort_orders,
)
from tailrace.compiler.relations import by_meaning
from tailrace.compiler.relations.ranking import Over, Partitioning, TopN
from tailrace.compiler.scalars import Column
from tailrace.protos import plan_pb2 as pb

_UNTIL_PASSED = "kept until the watermark passes it"


@lower_relation.register
def _top_n(top: TopN, lowering: Lowering, rows: Stream) -> Stream:
    partitioning = top.partitioning
    rows = _arranged(lowering, rows, partitioning, top.reads(set(top.columns)))
    operator = pb.TopN(
        key_count=len(partitioning.keys),
        orders=sort_orders(partitioning.orders),
        ranking=top.ranking.upper(),
        limit=top.limit,
        shows_rank=top.rank is not None,
    )
    if not rows.updating and partitioning.orders:
        rows = lowering.follow(rows, rows.columns, local_top_n=operator)
    if top.is_local:
        return rows
    kept = "all rows" if rows.updating else f"the first {top.limit:,} rows"
    state = lowering.state(top.rows, [rows], _holds(kept, rows, partitioning), UNBOUNDED)
    identified(state, top, [rows.columns])
    if not (rows.updating or partitioning.keys):
        state.lifetime = "no more than that"
    columns = [*rows.columns, *filter(None, [top.rank])]
    edges = rows.hashed(partitioning.keys)
    return lowering.emit(edges, columns, updating=True, state=state, top_n=operator)


@lower_relation.register
def _over(over: Over, lowering: Lowering, rows: Stream) -> Stream:
    partitioning = over.partitioning
    rows = _arranged(lowering, rows, partitioning, over.reads(set(over.columns)))
    read = by_meaning(column for call in over.calls.values() for column in call.reads)
    operator = pb.Over(
        mode=over.mode.upper(),
        key_count=len(partitioning.keys),
        orders=sort_orders(partitioning.orders),
        calls=[call.sql(rows.names) for call in over.calls.values()],
        reads=[rows.names[column] for column in read],
        running=[
            pb.Over.Running(accumulator=stored_accumulator(each, rows), reach=reach.upper())
            for each, reach in over.running
        ],
        history_rows=over.history_rows,
        history_us=over.history_us,
    )
    kept, lifetime = _retention(over)
    meaning = (over.rows, [column.meaning for column in over.results])
    state = lowering.state(meaning, [rows], _holds(kept, rows, partitioning), lifetime)
    identified(state, over, [rows.columns], () if over.mode == "closing" else over.results)
    if over.timing:
        rows.feeds(state.name)
    edges = rows.hashed(partitioning.keys, lag_us=over.timing.lag_us if over.timing else 0)
    columns = [*rows.columns, *over.results]
    return lowering.emit(edges, columns, updating=over.updating, state=state, over=operator)


def _arranged(
    lowering: Lowering, rows: Stream, partitioning: Partitioning, used: Set[Column]
) -> Stream:
    others = by_meaning(used - set(partitioning.columns))
    return lowering.pick(rows, [*partitioning.columns, *others])


def _holds(kept: str, rows: Stream, partitioning: Partitioning) -> str:
    keys = f" for each {rows.listed(partitioning.keys)}" if partitioning.keys else ""
    return f"{kept} of ({rows.listed(rows.columns)}){keys}"


def _retention(over: Over) -> tuple[str, str]:
    """What is kept, and for how long."""
    if over.mode == "closing":
        return "the rows of open windows", _UNTIL_PASSED
    if over.mode == "updating" or (over.calls and over.history_rows is None):
        return "all rows", UNBOUNDED
    kept = ["the rows not yet due"] if over.timing else []
    kept += ["the totals"] if over.running else []
    kept += [f"the last {over.history_rows:,} rows"] if over.history_rows else []
    kept += [f"the last {describe_duration(over.history_us)}"] if over.history_us else []
    grows = over.partitioning.keys and (over.running or over.history_rows)
    return " and ".join(kept), UNBOUNDED if grows else _UNTIL_PASSED
