"""Which operator runs which kind of plan node."""

from collections.abc import Callable

from tailrace.dataflow.errors import TailraceError
from tailrace.protos.plan_pb2 import Node, Over
from tailrace.worker.operators.assign_windows import AssignWindows
from tailrace.worker.operators.base import Context, Operator
from tailrace.worker.operators.computing import build_computing
from tailrace.worker.operators.correction import Correction
from tailrace.worker.operators.final_table import FinalTable
from tailrace.worker.operators.group_aggregate import GroupAggregate
from tailrace.worker.operators.interval_join import IntervalJoin
from tailrace.worker.operators.join import Join
from tailrace.worker.operators.last_seen import LastSeen
from tailrace.worker.operators.ledger import Ledger
from tailrace.worker.operators.limit import Limit
from tailrace.worker.operators.log_history import LogHistory
from tailrace.worker.operators.log_upsert import LogUpsert
from tailrace.worker.operators.lookup_join import LookupJoin
from tailrace.worker.operators.mirror import Mirror
from tailrace.worker.operators.over import UpdatingOver, WaitingOver
from tailrace.worker.operators.pane_aggregate import PaneAggregate
from tailrace.worker.operators.partial_aggregate import PartialAggregate
from tailrace.worker.operators.reject_late import RejectLate
from tailrace.worker.operators.running_over import OverByArrival, OverByTime
from tailrace.worker.operators.session_aggregate import SessionAggregate
from tailrace.worker.operators.sink_key import SinkKey
from tailrace.worker.operators.tally import Tally
from tailrace.worker.operators.temporal_join import TemporalJoin, UpdatingTemporalJoin
from tailrace.worker.operators.top_n import LocalTopN, TopN
from tailrace.worker.operators.unnest import Unnest
from tailrace.worker.operators.upsert import Upsert
from tailrace.worker.operators.window_aggregate import WindowAggregate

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
            return (LogHistory if node.tally.key_count else Tally)(node, context)
        case "mirror":
            return Mirror(node, context)
        case "ledger":
            return Ledger(node, context)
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
