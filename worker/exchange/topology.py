"""A plan's chains as tasks, where each runs, and which of them send to which."""

from collections import defaultdict
from dataclasses import dataclass

from tailrace.dataflow.plan.placement import slots_of_tasks
from tailrace.dataflow.plan.queries import chains_of, feeders_of
from tailrace.protos.control_pb2 import Deploy
from tailrace.protos.plan_pb2 import Input, Node


@dataclass(frozen=True)
class TaskId:
    """A task, by its chain's first node and its number among that chain's tasks."""

    head: str
    subtask: int

    def __str__(self) -> str:
        return f"{self.head}.{self.subtask}"


class Topology:
    """The tasks of one attempt, on all its workers."""

    def __init__(self, deploy: Deploy) -> None:
        plan = deploy.job.plan
        self.nodes = {node.id: node for node in plan.nodes}
        self.chains = chains_of(plan)
        self.consumers: dict[str, list[tuple[Node, Input]]] = defaultdict(list)
        for node in plan.nodes:
            for edge in node.inputs:
                self.consumers[edge.node].append((node, edge))
        self._slots = {
            head: slots_of_tasks(chain, deploy.slots, deploy.traits)
            for head, chain in self.chains.items()
        }
        self.numbers = {task: number for number, task in enumerate(self.tasks())}

    def tasks(self) -> list[TaskId]:
        return [task for head in self.chains for task in self.tasks_of(head)]

    def tasks_of(self, head: str) -> list[TaskId]:
        return [TaskId(head, subtask) for subtask in range(len(self._slots[head]))]

    def slot_of(self, task: TaskId) -> Deploy.Slot:
        return self._slots[task.head][task.subtask]

    def senders_to(self, head: str) -> list[tuple[TaskId, int]]:
        """The tasks that send to a chain, each with a port. In a self-join, a task has both."""
        edges = self.nodes[head].inputs
        return [
            (task, port)
            for sending_head, chain in self.chains.items()
            for port in sorted({e.port for e in edges if any(n.id == e.node for n in chain)})
            for task in self.tasks_of(sending_head)
        ]

    def state_before(self, node: Node) -> Node:
        """The nearest node with state on the way of a node's first input."""
        feeder = self.nodes[node.inputs[0].node]
        return feeder if feeder.HasField("state") else self.state_before(feeder)

    def inputs_of(self, node: Node) -> list[Node]:
        return feeders_of(node, self.nodes)
