"""How a plan is cut into chains, and the chains into tasks."""

from collections import defaultdict
from dataclasses import dataclass

from tailrace.protos.plan_pb2 import Input, Node, Plan


@dataclass(frozen=True)
class TaskId:
    head: str
    subtask: int

    def __str__(self) -> str:
        return f"{self.head}.{self.subtask}"


class Topology:
    """A chain is a source or a shuffle's receiver, with all that forward edges reach from it.

    A node after a UNION ALL is in each chain that reaches it. That is sound because only the
    receiver of a shuffle keeps state, and it keeps a source's rows in the source's thread.
    """

    def __init__(self, plan: Plan, parallelism: int) -> None:
        self.nodes = {node.id: node for node in plan.nodes}
        self.chains: dict[str, list[Node]] = {}
        self.consumers: dict[str, list[tuple[Node, Input]]] = defaultdict(list)
        self._parallelism = parallelism
        self._heads_of: dict[str, list[str]] = {}
        for node in plan.nodes:
            for edge in node.inputs:
                self.consumers[edge.node].append((node, edge))
            fused = node.inputs and node.inputs[0].routing == Input.FORWARD
            self._heads_of[node.id] = self._heads_before(node) if fused else [node.id]
            for head in self._heads_of[node.id]:
                self.chains.setdefault(head, []).append(node)

    def tasks(self) -> list[TaskId]:
        return [task for head in self.chains for task in self.tasks_of(head)]

    def tasks_of(self, head: str) -> list[TaskId]:
        inputs = self.nodes[head].inputs
        gathers = bool(inputs) and not inputs[0].keys
        return [TaskId(head, subtask) for subtask in range(1 if gathers else self._parallelism)]

    def senders_to(self, head: str) -> list[TaskId]:
        heads = self._heads_before(self.nodes[head])
        return [task for sending_head in heads for task in self.tasks_of(sending_head)]

    def _heads_before(self, node: Node) -> list[str]:
        heads = (head for edge in node.inputs for head in self._heads_of[edge.node])
        return list(dict.fromkeys(heads))
