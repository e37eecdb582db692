"""Which operator runs which kind of plan node."""

from collections.abc import Callable

from tailrace.dataflow.errors import TailraceError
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
            return Correction(node, context, build_operator)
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
