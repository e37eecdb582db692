"""Lowers OVER, top-N, LIMIT and the final table of a bare SELECT."""

from collections.abc import Iterable, Set
from dataclasses import replace

import pyarrow as pa

from tailrace.compiler.lower.aggregates import stored_accumulator
from tailrace.compiler.lower.stateless import projection
from tailrace.compiler.lower.streams import UNBOUNDED, Lowering, Stream, identified, lower_relation
from tailrace.compiler.relations.base import by_fingerprint, inputs_first
from tailrace.compiler.relations.ranking import FinalTable, Limit, Method, Over, Partitioning, TopN
from tailrace.compiler.relations.stateless import pass_through
from tailrace.compiler.scalars import NULL, Column, cast, types
from tailrace.dataflow.kernels.rows import Order
from tailrace.dataflow.plan.descriptions import describe_duration
from tailrace.dataflow.plan.queries import ARRIVAL
from tailrace.protos import plan_pb2 as pb

_UNTIL_PASSED = "kept until the watermark passes it"
_ARRIVAL = Column(ARRIVAL, ARRIVAL, pa.int64())


@lower_relation.register
def _top_n(top: TopN, lowering: Lowering, rows: Stream) -> Stream:
    partitioning = top.partitioning
    arrival = _arrival_order(top) if top.ranking == "row_number" else None
    rows = _arranged(lowering, rows, partitioning, top.reads(set(top.columns)), arrival)
    operator = pb.TopN(
        key_count=len(partitioning.keys),
        orders=_sort_orders(partitioning.orders),
        ranking=top.ranking.upper(),
        limit=top.limit,
        shows_rank=top.rank is not None,
        sink=top.sink,
        arrival=arrival,
    )
    if not rows.updating and partitioning.orders:
        rows = lowering.follow(rows, rows.columns, local_top_n=operator)
    if top.is_local:
        return rows
    kept = "all rows" if rows.updating else f"the first {top.limit:,} rows"
    state = _state(lowering, top.fingerprint, rows, partitioning, kept, UNBOUNDED)
    identified(state, top, [rows.columns])
    if not (rows.updating or partitioning.keys):
        state.lifetime = "no more than that"
    columns = [*rows.columns, *filter(None, [top.rank])]
    edges = rows.hashed(partitioning.keys)
    return lowering.emit(edges, columns, updating=True, state=state, top_n=operator)


@lower_relation.register
def _over(over: Over, lowering: Lowering, rows: Stream) -> Stream:
    partitioning = over.partitioning
    if over.limit and over.ranking:
        top = TopN(over.inputs, over.passed, partitioning, over.ranking, over.limit)
        if over.mode == "updating":
            top = replace(top, rank=over.results[0], identity=over.identity)
            return _top_n(top, lowering, rows)
        rows = _top_n(replace(top, is_local=True), lowering, rows)
    arrival = _arrival_order(over) if over.goes_by_position else None
    rows = _arranged(lowering, rows, partitioning, over.reads(set(over.columns)), arrival)
    read = by_fingerprint(column for call in over.calls.values() for column in call.reads)
    operator = pb.Over(
        mode=over.mode.upper(),
        key_count=len(partitioning.keys),
        orders=_sort_orders(partitioning.orders),
        calls=[call.sql(rows.names) for call in over.calls.values()],
        reads=[rows.names[column] for column in read],
        running=[
            pb.Over.Running(accumulator=stored_accumulator(each, rows), reach=reach.upper())
            for each, reach in over.running
        ],
        history_rows=over.history_rows,
        history_us=over.history_us,
        arrival=arrival,
        methods=[_method(n, over.methods[column], rows) for n, column in enumerate(over.calls)],
    )
    kept, lifetime = _retention(over)
    fingerprint = (over.fingerprint, [column.fingerprint for column in over.results])
    state = _state(lowering, fingerprint, rows, partitioning, kept, lifetime)
    identified(state, over, [rows.columns], () if over.mode == "closing" else over.results)
    if over.timing:
        rows.feeds(state.name)
    edges = rows.hashed(partitioning.keys, lag_us=over.timing.lag_us if over.timing else 0)
    columns = [*rows.columns, *over.results]
    return lowering.emit(edges, columns, updating=over.updating, state=state, over=operator)


def _method(number: int, method: Method, rows: Stream) -> pb.Over.Method:
    names = {fold.output: f"__fold_{number}_{n}" for n, fold in enumerate(method.folds)}
    folds = [
        pb.Over.Fold(
            name=names[fold.output],
            kind=fold.kind.upper(),
            function=fold.function.upper(),
            argument=fold.argument.sql(rows.names) if fold.argument else "",
            distinct=fold.distinct,
            skips_nulls=fold.skips_nulls,
        )
        for fold in method.folds
    ]
    result = method.result.sql(rows.names | names) if method.result else ""
    return pb.Over.Method(frame=method.frame, folds=folds, result=result)


@lower_relation.register
def _limit(limit: Limit, lowering: Lowering, rows: Stream) -> Stream:
    return lowering.follow(rows, rows.columns, limit=pb.Limit(count=limit.count))


def _arrival_order(ranking: TopN | Over) -> pb.SortOrder | None:
    """How ties sort by arrival: as the last time in ORDER BY does, if it has one.

    After a shuffle, arrival would depend on timing, so there ties go by the other columns.
    """
    times = [order for column, order in ranking.partitioning.orders if types.is_time(column.type)]
    if not times or not all(each.keeps_order for each in inputs_first(ranking.inputs)):
        return None
    descending = times[-1].descending
    return pb.SortOrder(descending=descending, nulls_first=not descending)  # NULL is the earliest.


def _arranged(
    lowering: Lowering,
    rows: Stream,
    partitioning: Partitioning,
    used: Set[Column],
    arrival: pb.SortOrder | None,
) -> Stream:
    others = by_fingerprint(used - set(partitioning.columns))
    if arrival is None:
        return lowering.pick(rows, [*partitioning.columns, *others])
    unnumbered = {_ARRIVAL: cast(NULL, _ARRIVAL.type)}
    outputs = pass_through(partitioning.columns) | unnumbered | pass_through(others)
    return lowering.follow(rows, outputs, project=projection(rows, outputs, None))


def _state(
    lowering: Lowering,
    fingerprint: object,
    rows: Stream,
    partitioning: Partitioning,
    kept: str,
    lifetime: str,
) -> pb.State:
    """A ranking's state. Its name omits the arrival column, which older state does not have."""
    rows = rows.without(_ARRIVAL)
    keys = f" for each {rows.listed(partitioning.keys)}" if partitioning.keys else ""
    return lowering.state(
        fingerprint, [rows], f"{kept} of ({rows.listed(rows.columns)}){keys}", lifetime
    )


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


@lower_relation.register
def _final_table(table: FinalTable, lowering: Lowering, rows: Stream) -> Stream:
    ordered = [column for column, _ in table.orders]
    rows = lowering.pick(rows, [*ordered, *(each for each in table.passed if each not in ordered)])
    operator = pb.FinalTable(orders=_sort_orders(table.orders))
    return lowering.emit(rows.hashed([]), rows.columns, final_table=operator)


def _sort_orders(orders: Iterable[tuple[Column, Order]]) -> list[pb.SortOrder]:
    return [pb.SortOrder(descending=o.descending, nulls_first=o.nulls_first) for _, o in orders]
