"""A plan as a graph to draw."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import BaseModel, Field

from tailrace.dataflow.plan.queries import chains_of, is_shuffled
from tailrace.protos.plan_pb2 import Node, Plan


class GraphNode(BaseModel):
    """An operator of a pipeline's dataflow."""

    id: str
    operator: str
    table: str | None = Field(description="The one that it reads or writes.")
    connector: str | None
    description: list[str] = Field(description="As `tailrace explain` has it.")
    state: str | None = Field(description="What it keeps, and for how long.")
    updating: bool

    @classmethod
    def of(cls, node: Node, description: list[str]) -> Self:
        table = node.source.table if node.HasField("source") else node.sink.table
        state = node.state
        return cls(
            id=node.id,
            operator=node.WhichOneof("operator") or "",
            table=table.name or None,
            connector=table.connector or None,
            description=description,
            state=f"{state.description}; {state.lifetime}" if node.HasField("state") else None,
            updating=node.updating,
        )


class GraphEdge(BaseModel):
    """The flow of rows from one operator to another."""

    source: str
    target: str
    routing: Literal["forward", "hash"]
    keys: list[str] = Field(description="What is hashed. With none, all rows go to one subtask.")


class GraphStep(BaseModel):
    """A chain: operators that run on one thread."""

    name: str = Field(description="As in the `steps` of the status.")
    nodes: list[str] = Field(description="A node after a UNION ALL is in several steps.")


class Graph(BaseModel):
    """A pipeline's dataflow, as the console draws it."""

    nodes: list[GraphNode]
    edges: list[GraphEdge]
    steps: list[GraphStep]

    @classmethod
    def of(cls, plan: Plan, descriptions: Mapping[str, list[str]]) -> Self:
        edges = [
            GraphEdge(
                source=edge.node,
                target=node.id,
                routing="hash" if is_shuffled(node, edge) else "forward",
                keys=list(edge.keys),
            )
            for node in plan.nodes
            for edge in node.inputs
        ]
        steps = [
            GraphStep(name=head, nodes=[node.id for node in chain])
            for head, chain in chains_of(plan).items()
        ]
        return cls(
            nodes=[GraphNode.of(node, descriptions[node.id]) for node in plan.nodes],
            edges=edges,
            steps=steps,
        )
