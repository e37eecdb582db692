"""Matches the sources, states and sinks of an edited plan with those of the earlier plan."""

from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tailrace.controller.edits.plan_graph import PlanGraph, Route, named_types, root_name
from tailrace.dataflow.plan.queries import ARRIVAL, fields_of, python_call_of
from tailrace.protos.plan_pb2 import Node, Plan, State, StateSpec

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Origin:
    """An earlier node, and where in its state each of a new node's columns is, or -1."""

    node: Node
    inputs: list[list[int]] = field(default_factory=list)
    """For each port. This and `results` are empty if every column is where it was."""
    results: list[int] = field(default_factory=list)
    is_carried: bool = False
    """A filter before it has changed."""


class Matching:
    """Pairs the sources, states and sinks of a new plan with those of an earlier one."""

    def __init__(
        self,
        old: Plan,
        new: Plan,
        started: Set[str],
        *,
        keep_state: bool = False,
        ended: Set[str] = frozenset(),
    ) -> None:
        """`started` has the state names of the sources that have given rows.

        `ended` has those of the sources whose end has closed every window.
        """
        self.old, self.new = PlanGraph(old), PlanGraph(Plan.FromString(new.SerializeToString()))
        self.keep_state = keep_state
        self.started, self.ended = started, ended
        self.sinks = match_sinks(self.old, self.new)
        self.earlier_names = {
            node.sink.table.name: self.sinks[node.id].sink.table.name
            for node in self.new.sinks
            if node.id in self.sinks
        }
        """By its name in the new plan, the earlier name of each sink that stays."""
        self.origins: dict[str, Origin] = {}
        """By a new node's id."""
        self.emptied: set[str] = set()
        """The ids of new nodes that start empty because another part of their GROUP BY does."""
        sources = {n.source.state_name: n for n in self.old.sources}
        for node in self.new.sources:
            if node.source.state_name in sources:
                self.origins[node.id] = Origin(sources[node.source.state_name])
        still_read = {node.source.state_name for node in self.new.sources}
        self._named: dict[str, Node] = {}
        self._alike: dict[str, list[Node]] = defaultdict(list)
        for node in self.old.stateful:
            if self.old.sources_of[node.id] <= still_read and node.id not in self.old.keyed_sinks:
                self._named[node.state.name] = node
                self._alike[node.state.unfiltered_fingerprint].append(node)
        self._match_states()
        self._match_passing()

    def spools_of(self, node: Node) -> dict[str, Node]:
        """By the name of their routes' root, the spools that a backfill has filled for a sink."""
        own = (node.sink.table.name, node.sink.fingerprint, node.schema)
        spools = self.old.spools if node.HasField("sink") else []
        return {
            n.spool.root: n for n in spools if (n.spool.sink, n.spool.fingerprint, n.schema) == own
        }

    def unspooled_routes(self, node: Node, port: int) -> list[Route]:
        """A new node's routes, but for those whose earlier rows are in a spool."""
        spools = self.spools_of(node)
        return [each for each in self.new.routes(node, port) if root_name(each) not in spools]

    def from_last_copy(self, route: Route) -> Route:
        """An earlier route, from the step on that holds all its rows if it has such a step."""
        for place, step in enumerate(route.steps):
            if step.state.spec.holds_result and not _operator_of(step).is_partial:
                return Route(step, route.steps[place + 1 :])
        return route

    def is_backfilled(self, node: Node) -> bool:
        """Whether a new node takes its state from a backfill."""
        return node.id in self.origins and self.origins[node.id].node.is_backfilled

    def has_rows(self, graph: PlanGraph, node: Node) -> bool:
        return bool(graph.sources_of[node.id] & self.started)

    def can_replay(self, route: Route) -> bool:
        """Whether an earlier route's root holds every row that it has sent and may yet retract."""
        return self._holds_all(route.root) and not route.reads_incomplete_columns

    def is_whole(self, route: Route) -> bool:
        """Whether a new route can be given all the rows that its root has emitted."""
        origin = self.origins.get(route.root.id)
        return not origin or (self._holds_all(origin.node) and not route.reads_incomplete_columns)

    def _holds_all(self, earlier: Node) -> bool:
        if not self.has_rows(self.old, earlier):
            return True
        # Under a plan's single TTL, a function's results expired before what they went into.
        forgets = python_call_of(earlier) and self.old.plan.state_ttl_us
        return earlier.state.spec.holds_result and not forgets

    def can_rebuild(self, node: Node) -> bool:
        """Whether kept state can fill a new node. An append-only one would repeat its rows."""
        routes = self.new.all_routes(node)
        if node.id in self.emptied:
            return False
        if node.updating:
            return all(map(self.is_whole, routes))
        return not any(
            r.root.id in self.origins and self.has_rows(self.new, r.root) for r in routes
        )

    def has_kept_twin(self, earlier: Node) -> bool:
        """Whether the same step was written twice, and the other's state goes on."""

        def contents(state: State) -> object:
            return state.fingerprint, state.inputs, state.results, state.spec.rows_per_key

        kept = (contents(origin.node.state) for origin in self.origins.values())
        return earlier.HasField("state") and contents(earlier.state) in kept

    def changed_function(self, node: Node) -> str | None:
        """The Python function whose results the node stores, if the UDF files have changed."""
        old = self.old.plan.backfill if self.is_backfilled(node) else self.old.plan
        is_changed = list(old.udf_files) != list(self.new.plan.udf_files)
        return call.function if is_changed and (call := python_call_of(node)) else None

    def alike(self, node: Node) -> list[Node]:
        """Earlier state that differs at most in its columns and in filters on append-only rows."""
        return self._alike[node.state.unfiltered_fingerprint]

    def _match_states(self) -> None:
        ordinary = [node for node in self.new.stateful if node.id not in self.new.keyed_sinks]
        for node in ordinary:
            named = self._named.get(node.state.name)
            self._adopt(node, self._own_first(node, [*filter(None, [named]), *self._same(node)]))
        claimed = {origin.node.id for origin in self.origins.values()}
        waiting = [node for node in ordinary if node.id not in self.origins]
        for node in waiting:
            carried = self._own_first(node, self._with_another_filter(node, claimed, waiting))
            self._adopt(node, carried, is_carried=True)
        for node in (each for each in waiting if each.id not in self.origins):
            self._adopt_with_gaps(node)
        for node in self.new.stateful:
            if self.changed_function(node):
                # State that lacks results would call the new code to retract one of the earlier.
                if self.can_rebuild(node) or self.old.plan.state_ttl_us:
                    self.origins.pop(node.id, None)
            elif node.id in self.new.keyed_sinks:
                self._adopt_sink_key(node)
            self._note_origin(node)
        self._empty_together()

    def _empty_together(self) -> None:
        """Empty all the states of a GROUP BY if one starts empty.

        Otherwise count(*) could restart at 1 while count(DISTINCT user) went on from 4.
        """
        parts: dict[str, list[Node]] = defaultdict(list)
        for node in (each for each in self.new.stateful if each.state.group_by):
            parts[node.state.group_by].append(node)
        for nodes in parts.values():
            if any(each.id not in self.origins and not self.can_rebuild(each) for each in nodes):
                for node in nodes:
                    self.origins.pop(node.id, None)
                    self.emptied.add(node.id)
                    self._note_origin(node)

    def _match_passing(self) -> None:
        """Match the nodes that only check a source's rows. `is_partial` marks a late start."""
        earlier = {node.state.name: node for node in self.old.passing}
        for node in self.new.passing:
            if named := earlier.get(node.state.name):
                self.origins[node.id] = Origin(named)
            is_partial = _operator_of(named).is_partial if named else self.has_rows(self.new, node)
            _operator_of(node).is_partial = is_partial

    def _same(self, node: Node) -> list[Node]:
        fingerprint = node.state.fingerprint
        return [each for each in self.alike(node) if each.state.fingerprint == fingerprint]

    def _own_first(self, node: Node, candidates: list[Node]) -> list[Node]:
        """Put first a backfill's, then those that fed the node's sinks: a twin may be younger."""
        return sorted(
            candidates,
            key=lambda each: (not each.is_backfilled, not self._shared_sinks(each, node)),
        )

    def _shared_sinks(self, earlier: Node, node: Node) -> set[str]:
        """The tables that the node feeds, and that the earlier one fed under any name."""
        theirs = self.old.sinks_of[earlier.id]
        return {
            name
            for name in self.new.sinks_of[node.id]
            if self.earlier_names.get(name, name) in theirs
        }

    def _note_origin(self, node: Node) -> None:
        state, origin = node.state, self.origins.get(node.id)
        del state.incomplete_columns[:]
        if origin is None:
            return
        earlier = origin.node.state
        if origin.is_carried or earlier.fingerprint == state.fingerprint:
            _note_fingerprints(state, _fingerprints(earlier))
        if state.spec.column_edits == StateSpec.ADD and self.has_rows(self.old, origin.node):
            had = earlier.inputs[0].fingerprints
            places = origin.inputs[0] if origin.inputs else range(len(had))
            state.incomplete_columns.extend(
                fingerprint
                for fingerprint, place in zip(state.inputs[0].fingerprints, places, strict=True)
                if place < 0 or had[place] in earlier.incomplete_columns
            )

    def _adopt(self, node: Node, candidates: Iterable[Node], *, is_carried: bool = False) -> None:
        for earlier in candidates:
            if earlier.state.name == node.state.name:
                self.origins[node.id] = Origin(earlier, is_carried=is_carried)
                return
            if self._covers(earlier, node):
                self.origins[node.id] = _rearranged(earlier, node, is_carried=is_carried)
                return

    def _adopt_with_gaps(self, node: Node) -> None:
        """Keep state that lacks some columns, for the sake of an unchanged sink that it feeds.

        Only on append-only input: a retraction would not find a row that lacks one of its values.
        """
        is_append_only = not any(each.updating for each in self.new.feeders(node))
        if not (is_append_only and node.state.spec.column_edits == StateSpec.ADD_IF_APPEND_ONLY):
            return
        for earlier in self._same(node):
            origin = _rearranged(earlier, node)
            if (
                self.has_rows(self.old, earlier)
                and self._has_results(earlier, node)
                and all(column.nullable for column in self.gaps(node, origin))
                and self.unchanged_sinks() & self._shared_sinks(earlier, node)
            ):
                self.origins[node.id] = origin
                return

    def unchanged_sinks(self) -> set[str]:
        """The names of the tables whose query is what it was."""
        return {
            sink.sink.table.name
            for sink in self.new.sinks
            if sink.id in self.sinks and self.takes_the_same(self.sinks[sink.id], sink)
        }

    def gaps(self, node: Node, origin: Origin) -> list["pa.Field"]:
        """The node's columns that are NULL in the rows that it starts from."""
        return [
            column
            for feeder, places in zip(self.new.feeders(node), origin.inputs, strict=False)
            for column, place in zip(fields_of(feeder), places, strict=False)
            if place < 0 and not feeder.updating and column.name != ARRIVAL
        ]

    def _covers(self, earlier: Node, node: Node) -> bool:
        """Whether it has all that the node needs, given that their rows are the same."""
        if (allowed := node.state.spec.column_edits) == StateSpec.ADD:
            return True
        for had, needs in zip(earlier.state.inputs, node.state.inputs, strict=True):
            if allowed == StateSpec.KEEP_ALL and len(needs.fingerprints) != len(had.fingerprints):
                return False
            if not set(needs.fingerprints) <= {*had.fingerprints, ARRIVAL}:
                return False
        return self._has_results(earlier, node)

    def _has_results(self, earlier: Node, node: Node) -> bool:
        has_losers = self.new.feeders(node)[0].updating
        kept = earlier.state.spec.rows_per_key
        has_ranks = has_losers or not kept or kept >= node.state.spec.rows_per_key
        return has_ranks and set(node.state.results) <= set(earlier.state.results)

    def _with_another_filter(
        self, node: Node, claimed: set[str], waiting: list[Node]
    ) -> list[Node]:
        """The one earlier state that this is a later form of. Among several, its sinks tell."""
        allowed = [
            each
            for each in self.alike(node)
            if each.id not in claimed
            and (self.keep_state or _fingerprints(each.state) & _fingerprints(node.state))
            and self._covers(each, node)
        ]
        fingerprint = node.state.unfiltered_fingerprint
        rivals = {
            each.state.fingerprint
            for each in waiting
            if each.state.unfiltered_fingerprint == fingerprint
        }
        if len(rivals) > 1 or len({each.state.fingerprint for each in allowed}) > 1:
            allowed = [each for each in allowed if self._shared_sinks(each, node)]
        return allowed if len({each.state.fingerprint for each in allowed}) == 1 else []

    def _adopt_sink_key(self, node: Node) -> None:
        """Keep the rows by primary key with their sink, which then gets only what differs."""
        if (named := self._named.get(node.state.name)) and named.is_backfilled:
            self.origins[node.id] = Origin(named)
            return
        sink = self.new.keyed_sinks[node.id]
        before = self.sinks.get(sink.id)
        if before is None or not before.updating or key_of(before) != key_of(sink):
            return
        earlier = self.old.routes(before, 0)[0].root
        had, needs = named_types(earlier), named_types(node)
        if sorted(had) != sorted(needs):
            return
        # A row that could not be taken out of it would stand in for its key's later ones.
        routes = [each for each in self.old.routes(earlier, 0) if each.retracts]
        if all(self.can_replay(each) for each in routes) or self.takes_the_same(earlier, node):
            self.origins[node.id] = Origin(earlier, [places_in(had, needs)])

    def takes_the_same(self, earlier: Node, node: Node) -> bool:
        """Whether a node and its origin, or a sink and its match, mean the same by their input."""
        if node.HasField("sink"):
            return earlier.sink.fingerprint == node.sink.fingerprint
        return node.id not in self.new.keyed_sinks or _netted(earlier) == _netted(node)


def _operator_of(node: Node) -> Any:
    return getattr(node, node.WhichOneof("operator") or "")


def _rearranged(earlier: Node, node: Node, *, is_carried: bool = False) -> Origin:
    pairs = zip(earlier.state.inputs, node.state.inputs, strict=True)
    inputs = [places_in(had.fingerprints, needs.fingerprints) for had, needs in pairs]
    return Origin(earlier, inputs, places_in(earlier.state.results, node.state.results), is_carried)


def _netted(node: Node) -> object:
    columns = zip(named_types(node), node.state.inputs[0].fingerprints, strict=True)
    return node.state.unfiltered_fingerprint, sorted(columns)


def shape_of(route: Route) -> tuple[bytes, ...]:
    """A value that is equal for routes which do the same to the same state's rows."""
    shapes, nodes = [], (route.root, *route.steps)
    if route.root.HasField("source"):
        from tailrace.dataflow.changes.revisions import REVISION_SQL  # With Arrow.

        # A plan of release 0.1.0 has no node that passes a source's rows through.
        start = max(
            (n for n, node in enumerate(nodes) if node.state.spec.passes_through), default=0
        )
        fields, computed = fields_of(route.root), list(route.root.source.computed)
        values = zip(fields, [""] * (len(fields) - len(computed)) + computed, strict=True)
        columns = sorted((str(column), sql) for column, sql in values if sql != REVISION_SQL)
        shapes, nodes = [repr(columns).encode()], nodes[start + 1 :]
    for node in nodes:
        bare = Node.FromString(node.SerializeToString())
        bare.id, bare.is_backfilled = "", False
        bare.ClearField("inputs")
        bare.ClearField("state")
        shapes.append(bare.SerializeToString(deterministic=True))
    return tuple(shapes)


def inherit_fingerprints(plan: Plan, earlier: Plan) -> None:
    """Let the plan's state come from wherever --keep-state has let the earlier plan's come from."""
    for state in (node.state for node in earlier.nodes if node.state.earlier_fingerprints):
        for node in plan.nodes:
            if node.state.fingerprint in _fingerprints(state):
                _note_fingerprints(node.state, _fingerprints(state))


def _fingerprints(state: State) -> set[str]:
    return {state.fingerprint, *state.earlier_fingerprints}


def _note_fingerprints(state: State, fingerprints: Set[str]) -> None:
    earlier = (_fingerprints(state) | fingerprints) - {state.fingerprint}
    state.earlier_fingerprints[:] = sorted(earlier)


def places_in(had: Iterable[str], needs: Iterable[str]) -> list[int]:
    """Return the index in `had` of each item of `needs`, or -1."""
    had, needs = list(had), list(needs)
    if had == needs:
        return list(range(len(had)))
    return [had.index(each) if each in had else -1 for each in needs]


def match_sinks(old: PlanGraph, new: PlanGraph) -> dict[str, Node]:
    """Map each new sink's id to the earlier sink that wrote to the same destination.

    A table that was renamed is still the same sink, if no other has its old name.
    """
    matched: dict[str, Node] = {}
    left = {node.id: node for node in old.sinks}
    for needs_name in (True, False):
        for node in (each for each in new.sinks if each.id not in matched):
            for earlier in left.values():
                is_named = earlier.sink.table.name.lower() == node.sink.table.name.lower()
                if (is_named or not needs_name) and _is_same_place(old, earlier, new, node):
                    matched[node.id] = left.pop(earlier.id)
                    break
    return matched


def key_of(sink: Node) -> list[str]:
    """Return a sink's primary key columns, in the order in which they are hashed."""
    key = sink.sink.table.primary_key
    return [f"{field.name} {field.type}" for field in fields_of(sink) if field.name in key]


def _is_same_place(old: PlanGraph, earlier: Node, new: PlanGraph, sink: Node) -> bool:
    before, after = earlier.sink.table, sink.sink.table
    if before.connector != after.connector:
        return False
    if (before.options, old.plan.base_folder) == (after.options, new.plan.base_folder):
        return True
    from tailrace.connectors.api.destinations import destination_of  # A server may never need one.

    place = destination_of(before, old.plan.base_folder)
    return place == destination_of(after, new.plan.base_folder)
