"""Builds the operator for each kind of plan node. A new operator gets a line in `_OPERATORS`."""

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.plan.queries import fields_of
from tailrace.dataflow.plan.state_specs import EARLIER_TIMES, TIMES, Column
from tailrace.protos.plan_pb2 import Node, Over
from tailrace.worker.operators.aggregate.group_aggregate import GroupAggregate, PartialAggregate
from tailrace.worker.operators.base import Build, Context, Operator
from tailrace.worker.operators.changelog.cdc_materializer import CdcMaterializer
from tailrace.worker.operators.changelog.keyless_materializer import KeylessMaterializer
from tailrace.worker.operators.changelog.log_upsert import LogHistory, LogUpsert
from tailrace.worker.operators.changelog.normalize import FinalTable, RetractionFilter, Upsert
from tailrace.worker.operators.changelog.sink_key import SinkKey
from tailrace.worker.operators.correction import Correction
from tailrace.worker.operators.join.interval import IntervalJoin
from tailrace.worker.operators.join.lookup import LookupJoin, LookupMatches
from tailrace.worker.operators.join.regular import Join
from tailrace.worker.operators.join.shared import SharedIntervalJoin, SharedJoin
from tailrace.worker.operators.join.temporal import TemporalJoin, UpdatingTemporalJoin
from tailrace.worker.operators.last_seen import LastSeen
from tailrace.worker.operators.rank.over import OverByArrival, OverByTime, UpdatingOver, WaitingOver
from tailrace.worker.operators.rank.top_n import Limit, LocalTopN, TopN
from tailrace.worker.operators.scalar.memoize import Memoize
from tailrace.worker.operators.scalar.project import Project
from tailrace.worker.operators.scalar.python_call import PythonCall
from tailrace.worker.operators.scalar.row_errors import DeferredErrors, RejectErrors, ScalarOperator
from tailrace.worker.operators.scalar.unnest import Unnest
from tailrace.worker.operators.spool import Spool
from tailrace.worker.operators.window.assign import AssignWindows
from tailrace.worker.operators.window.event_time import RejectLate
from tailrace.worker.operators.window.session_aggregate import SessionAggregate
from tailrace.worker.operators.window.window_aggregate import PaneAggregate, WindowAggregate


def build_operator(node: Node, context: Context) -> Operator:
    """Build a node's operator, with its state tables open."""
    if (build := _OPERATORS.get(node.WhichOneof("operator") or "")) is None:
        raise TailraceError(
            f"This worker cannot run the operator {node.id}. "
            "Give it the same version of Tailrace as its controller. "
            "A new operator needs a line in worker/operators/catalog.py."
        )
    operator = build(node, context)
    if node.HasField("state"):
        _check_tables(node, context)
    return operator


def build_reader(node: Node, context: Context) -> Operator:
    """Build an operator that will only read its state, without loading any of a user's code."""
    return (RetractionFilter if node.HasField("remember") else build_operator)(node, context)


def _check_tables(node: Node, context: Context) -> None:
    """Fail unless the open tables are those of the spec, by which an edit rearranges them."""
    spec, opened = node.state.spec, context.store.tables_of(node.state.name)
    if differing := (opened.keys() - {TIMES, EARLIER_TIMES}) ^ {each.part for each in spec.tables}:
        raise TailraceError(
            f"{node.id} and its state spec differ in the tables {sorted(differing)}."
        )
    results = [field.type for field in fields_of(node)[-len(node.state.results) :]]
    for table in spec.tables:
        layout = opened[table.part].layout
        inputs = context.input_types(table.port)[spec.first_input :]
        kinds = {Column.INPUT: inputs, Column.RESULT: results}
        stored = layout.schema.types[: len(table.columns)]
        is_alike = len(stored) == len(table.columns) and all(
            column.role == Column.INTERNAL or kinds[column.role][column.index] == kind
            for column, kind in zip(table.columns, stored, strict=True)
        )
        if not is_alike or layout.key_count != table.key_count:
            raise TailraceError(
                f"{node.id} and its state spec differ in its table '{table.part or 'main'}'. "
                f"The spec has {len(table.columns)} columns with {table.key_count} keys, and the "
                f"table {', '.join(map(str, layout.schema.types))} with {layout.key_count} keys."
            )


def _scalar(node: Node, context: Context) -> Operator:
    """A projection or a Python call, wrapped in whatever handles the rows that it fails on."""
    inner = _unwrapped(node, context)
    if context.inputs[0].updating:
        return DeferredErrors(inner, context)
    return RejectErrors(inner, context) if context.plan.rejects_failed_rows else inner


def _unwrapped(node: Node, context: Context) -> ScalarOperator:
    if node.HasField("join"):
        return LookupMatches(node, context)
    return PythonCall(node, context.plan) if node.HasField("python_call") else Project(node)


def _join(node: Node, context: Context) -> Operator:
    if node.join.is_shared:
        return (SharedIntervalJoin if node.join.HasField("interval") else SharedJoin)(node, context)
    temporal = UpdatingTemporalJoin if node.updating else TemporalJoin
    by_timing: dict[str, Build] = {
        "interval": IntervalJoin,
        "as_of": temporal,
        "lookup": LookupJoin,
    }
    return by_timing.get(node.join.WhichOneof("timing") or "", Join)(node, context)


_OVER_BY_MODE: dict[int, Build] = {
    Over.UPDATING: UpdatingOver,
    Over.CLOSING: WaitingOver,
    Over.BY_TIME: OverByTime,
    Over.BY_ARRIVAL: OverByArrival,
}

# By the name of the field in the `operator` of plan.proto's Node.
_OPERATORS: dict[str, Build] = {
    "project": _scalar,
    "python_call": _scalar,
    "remember": lambda n, c: Memoize(n, c, _unwrapped(n.remember.body, c)),
    "unnest": lambda n, _: Unnest(n),
    "reject_late": RejectLate,
    "assign_windows": lambda n, _: AssignWindows(n),
    "pane_aggregate": lambda n, _: PaneAggregate(n),
    "window_aggregate": lambda n, c: WindowAggregate(n, c.store),
    "session_aggregate": lambda n, c: SessionAggregate(n, c.store),
    "partial_aggregate": lambda n, _: PartialAggregate(n),
    "group_aggregate": GroupAggregate,
    "join": _join,
    "top_n": lambda n, c: (SinkKey if n.top_n.sink else TopN)(n, c),
    "local_top_n": LocalTopN,
    "limit": Limit,
    "over": lambda n, c: _OVER_BY_MODE[n.over.mode](n, c),
    "upsert": lambda n, c: (LogUpsert if n.upsert.HasField("revising") else Upsert)(n, c),
    "tally": lambda n, c: (LogHistory if n.tally.key_count else KeylessMaterializer)(n, c),
    "mirror": CdcMaterializer,
    "ledger": RetractionFilter,
    "spool": Spool,
    "final_table": FinalTable,
    "correction": lambda n, c: Correction(n, c, build_operator, build_reader),
    "last_seen": lambda n, c: LastSeen(n, c, build_operator),
}
