"""Which operator runs which kind of plan node."""

from collections.abc import Callable

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.plan.queries import fields_of
from tailrace.dataflow.plan.state_specs import EARLIER_TIMES, TIMES, Column
from tailrace.protos.plan_pb2 import Node, Over
from tailrace.worker.operators.aggregate.group_aggregate import GroupAggregate
from tailrace.worker.operators.aggregate.partial_aggregate import PartialAggregate
from tailrace.worker.operators.base import Context, Operator
from tailrace.worker.operators.changelog.cdc_materializer import CdcMaterializer
from tailrace.worker.operators.changelog.final_table import FinalTable
from tailrace.worker.operators.changelog.keyless_materializer import KeylessMaterializer
from tailrace.worker.operators.changelog.log_history import LogHistory
from tailrace.worker.operators.changelog.log_upsert import LogUpsert
from tailrace.worker.operators.changelog.retraction_filter import RetractionFilter
from tailrace.worker.operators.changelog.sink_key import SinkKey
from tailrace.worker.operators.changelog.upsert import Upsert
from tailrace.worker.operators.computing import build_computing
from tailrace.worker.operators.correction import Correction
from tailrace.worker.operators.join.interval import IntervalJoin
from tailrace.worker.operators.join.lookup import LookupJoin
from tailrace.worker.operators.join.regular import Join
from tailrace.worker.operators.join.temporal import TemporalJoin, UpdatingTemporalJoin
from tailrace.worker.operators.last_seen import LastSeen
from tailrace.worker.operators.rank.limit import Limit
from tailrace.worker.operators.rank.over import UpdatingOver, WaitingOver
from tailrace.worker.operators.rank.running_over import OverByArrival, OverByTime
from tailrace.worker.operators.rank.top_n import LocalTopN, TopN
from tailrace.worker.operators.scalar.unnest import Unnest
from tailrace.worker.operators.window.assign import AssignWindows
from tailrace.worker.operators.window.pane_aggregate import PaneAggregate
from tailrace.worker.operators.window.reject_late import RejectLate
from tailrace.worker.operators.window.session_aggregate import SessionAggregate
from tailrace.worker.operators.window.window_aggregate import WindowAggregate

_JOINS: dict[str | None, Callable[[Node, Context], Operator]] = {
    None: Join,
    "interval": IntervalJoin,
    "as_of": TemporalJoin,
    "lookup": LookupJoin,
}


def build_operator(node: Node, context: Context) -> Operator:
    """The operator for a node, with its state tables open."""
    operator = _operator(node, context)
    if node.HasField("state"):
        _check_tables(node, context)
    return operator


def build_reader(node: Node, context: Context) -> Operator:
    """An operator that will only read its state, and so must load none of a user's code."""
    return (RetractionFilter if node.HasField("remember") else build_operator)(node, context)


def _operator(node: Node, context: Context) -> Operator:
    match node.WhichOneof("operator"):
        case "project" | "python_call" | "remember":
            return build_computing(node, context)
        case "reject_late":
            return RejectLate(node, context)
        case "assign_windows":
            return AssignWindows(node)
        case "pane_aggregate":
            return PaneAggregate(node)
        case "window_aggregate":
            return WindowAggregate(node, context.store)
        case "session_aggregate":
            return SessionAggregate(node, context.store)
        case "partial_aggregate":
            return PartialAggregate(node)
        case "group_aggregate":
            return GroupAggregate(node, context)
        case "join" if node.join.HasField("as_of") and node.updating:
            return UpdatingTemporalJoin(node, context)
        case "join":
            return _JOINS[node.join.WhichOneof("timing")](node, context)
        case "top_n":
            return (SinkKey if node.top_n.sink else TopN)(node, context)
        case "local_top_n":
            return LocalTopN(node, context)
        case "over":
            return _over(node, context)
        case "unnest":
            return Unnest(node)
        case "upsert":
            return (LogUpsert if node.upsert.HasField("revising") else Upsert)(node, context)
        case "tally":
            return (LogHistory if node.tally.key_count else KeylessMaterializer)(node, context)
        case "mirror":
            return CdcMaterializer(node, context)
        case "ledger":
            return RetractionFilter(node, context)
        case "correction":
            return Correction(node, context, build_operator, build_reader)
        case "last_seen":
            return LastSeen(node, context, build_operator)
        case "limit":
            return Limit(node, context)
        case "final_table":
            return FinalTable(node, context)
    raise TailraceError(f"This worker cannot run the plan's node {node.id}; it may be too old.")


def _over(node: Node, context: Context) -> Operator:
    match node.over.mode:
        case Over.CLOSING:
            return WaitingOver(node, context, time_column=0)
        case Over.BY_TIME:
            return OverByTime(node, context)
        case Over.BY_ARRIVAL:
            return OverByArrival(node, context)
    return UpdatingOver(node, context)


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
                f"{node.id} and its state spec differ in the columns of table '{table.part}'."
            )
