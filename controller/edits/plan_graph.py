"""A plan as an edit sees it: the nodes that keep something, and the routes between them."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tailrace.dataflow.plan.queries import feeders_of, fields_of
from tailrace.protos.plan_pb2 import Node, Plan


@dataclass(frozen=True)
class Route:
    """A path from a source or a stateful node, through nodes that take each row by itself."""

    root: Node
    steps: tuple[Node, ...] = ()

    @property
    def end(self) -> Node:
        return self.steps[-1] if self.steps else self.root

    @property
    def retracts(self) -> bool:
        return all(node.updating for node in (self.root, *self.steps))

    @property
    def holds_result(self) -> bool:
        return self.root.state.spec.holds_result

    @property
    def reads_incomplete_columns(self) -> bool:
        state = self.root.state
        if not state.incomplete_columns:
            return False
        needed = {field.name for field in fields_of(self.end)}
        for before, step in reversed(list(itertools.pairwise((self.root, *self.steps)))):
            needed = _needed_before(step, needed, before)
        columns = zip(fields_of(self.root), state.inputs[0].fingerprints, strict=True)
        return any(f.name in needed and each in state.incomplete_columns for f, each in columns)


def _needed_before(step: Node, needed: set[str], before: Node) -> set[str]:
    from tailrace.dataflow.kernels.duck import quote_name

    if not step.HasField("project"):
        return {field.name for field in fields_of(before)}
    project = step.project
    columns = [
        c for f, c in zip(fields_of(step), project.columns, strict=False) if f.name in needed
    ]
    sql = " ".join([project.predicate, *(column.sql for column in columns)])
    return {c.input for c in columns} | {name for name in project.reads if quote_name(name) in sql}


class PlanGraph:
    """An index of a plan's nodes, with the routes that lead to each."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.sources = [node for node in plan.nodes if node.HasField("source")]
        self.sinks = [node for node in plan.nodes if node.HasField("sink")]
        self.passing = [node for node in plan.nodes if node.state.spec.passes_through]
        """The nodes that have state, but are steps of a route rather than its root."""
        self.spools = [node for node in plan.nodes if node.HasField("spool")]
        self.stateful = [
            node
            for node in plan.nodes
            if _is_root(node) and node.WhichOneof("operator") not in ("ledger", "spool")
        ]
        """The other nodes with state, but for those that edits and backfills have added."""
        self.sources_of: dict[str, set[str]] = {}
        """By a node's id: the state names of the sources whose rows reach it."""
        self.sinks_of: dict[str, set[str]] = defaultdict(set)
        """Likewise the names of the tables that its rows reach."""
        self._nodes = {node.id: node for node in plan.nodes}
        self._routes_from: dict[str, list[Route]] = {}
        for node in plan.nodes:
            own = {node.source.state_name} - {""}
            self.sources_of[node.id] = own.union(*(self.sources_of[e.node] for e in node.inputs))
            self._routes_from[node.id] = (
                [Route(node)]
                if own or _is_root(node)
                else [Route(each.root, (*each.steps, node)) for each in self._routes_into(node, 0)]
            )
        for node in reversed(plan.nodes):
            self.sinks_of[node.id] |= {node.sink.table.name} - {""}
            for edge in node.inputs:
                self.sinks_of[edge.node] |= self.sinks_of[node.id]
        self.keyed_sinks = {
            self.routes(node, 0)[0].root.id: node
            for node in self.sinks
            if node.sink.table.changes and node.sink.table.primary_key
        }
        """By the id of the top-N that keeps one row for each of a sink's keys: that sink."""

    def feeders(self, node: Node) -> list[Node]:
        return feeders_of(node, self._nodes)

    def upstream(self, ids: Iterable[str]) -> set[str]:
        """These nodes' ids, and those of all the nodes whose rows reach them."""
        reached = set(ids)
        for node in reversed(self.plan.nodes):
            if node.id in reached:
                reached.update(edge.node for edge in node.inputs)
        return reached

    def downstream(self, ids: Iterable[str]) -> set[str]:
        """These nodes' ids, and those of all the nodes that their rows reach."""
        reached = set(ids)
        for node in self.plan.nodes:
            if any(edge.node in reached for edge in node.inputs):
                reached.add(node.id)
        return reached

    def retraction_filter_before(self, node: Node, port: int) -> Node | None:
        feeder = self.feeders(node)[port]
        return feeder if feeder.HasField("ledger") else None

    def routes(self, node: Node, port: int) -> list[Route]:
        """The routes that end at the port, or at its retraction filter."""
        if retraction_filter := self.retraction_filter_before(node, port):
            return self._routes_into(retraction_filter, 0)
        return self._routes_into(node, port)

    def all_routes(self, node: Node) -> list[Route]:
        return [each for port in range(len(self.feeders(node))) for each in self.routes(node, port)]

    def _routes_into(self, node: Node, port: int) -> list[Route]:
        return [each for e in node.inputs if e.port == port for each in self._routes_from[e.node]]


def root_name(route: Route) -> str:
    """The name under which a route's root keeps its positions or its state."""
    return route.root.source.state_name or route.root.state.name


def _is_root(node: Node) -> bool:
    return node.HasField("state") and not node.state.spec.passes_through


def named_types(node: Node) -> list[str]:
    """A node's columns, each as its name and type."""
    return [f"{field.name} {field.type}" for field in fields_of(node)]
