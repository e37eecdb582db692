"""Which operator runs which kind of plan node."""

from collections.abc import Sequence

from tailrace.dataflow.errors import TailraceError
from tailrace.protos.checkpoint_pb2 import StateSnapshot
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.assign_windows import AssignWindows
from tailrace.worker.operators.base import Operator
from tailrace.worker.operators.pane_aggregate import PaneAggregate
from tailrace.worker.operators.project import Project
from tailrace.worker.operators.reject_late import RejectLate
from tailrace.worker.operators.window_aggregate import WindowAggregate
from tailrace.worker.state.store import StateStore


def build_operator(node: Node, store: StateStore, restored: Sequence[StateSnapshot]) -> Operator:
    match node.WhichOneof("operator"):
        case "project":
            return Project(node)
        case "reject_late":
            return RejectLate(node, restored)
        case "assign_windows":
            return AssignWindows(node)
        case "pane_aggregate":
            return PaneAggregate(node)
        case "window_aggregate":
            return WindowAggregate(node, store)
    raise TailraceError(f"This worker cannot run the plan's node {node.id}; it may be too old.")
