"""A plan's chains as tasks, and which of them send to which."""

from collections import defaultdict
from dataclasses import dataclass

from tailrace.dataflow.plans import chains_of, feeders_of
from tailrace.protos.plan_pb2 import Input, Node, Plan


@dataclass(frozen=True)
class TaskId:
    head: str
    subtask: int

    def __str__(self) -> str:
        return f"{self.head}.{self.subtask}"


class Topology:
    def __init__(self, plan: Plan, parallelism: int) -> None:
        self.nodes = {node.id: node for node in plan.nodes}
        self.chains = chains_of(plan)
        self.consumers: dict[str, list[tuple[Node, Input]]] = defaultdict(list)
        for node in plan.nodes:
            for edge in node.inputs:
                self.consumers[edge.node].append((node, edge))
        self._parallelism = parallelism

    def tasks(self) -> list[TaskId]:
        return [task for head in self.chains for task in self.tasks_of(head)]

    def tasks_of(self, head: str) -> list[TaskId]:
        inputs = self.nodes[head].inputs
        gathers = bool(inputs) and not inputs[0].keys
        return [TaskId(head, subtask) for subtask in range(1 if gathers else self._parallelism)]

    def senders_to(self, head: str) -> list[tuple[TaskId, int]]:
        """Each with the port that it sends to. In a self-join, a task sends to both."""
        edges = self.nodes[head].inputs
        return [
            (task, port)
            for sending_head, chain in self.chains.items()
            for port in sorted({e.port for e in edges if any(n.id == e.node for n in chain)})
            for task in self.tasks_of(sending_head)
        ]

    def inputs_of(self, node: Node) -> list[Node]:
        return feeders_of(node, self.nodes)
