"""Plans a backfill: the part of an edited plan that must be computed from the sources' history.

That part runs beside the pipeline, with no sinks. At the switch its nodes and their state are added
to the pipeline's checkpoint. The edit is then an ordinary one, which finds all the state it needs.
"""

import itertools
from collections.abc import Iterator, Sequence, Set

from tailrace.controller.edits.corrections import CorrectionPlan, held_routes, plan_corrections
from tailrace.controller.edits.plan_graph import PlanGraph, Route, root_name
from tailrace.controller.edits.state_matching import Matching
from tailrace.dataflow.plan.queries import (
    fields_of,
    python_call_of,
    sources_awaited,
    sources_behind,
)
from tailrace.dataflow.plan.state_specs import spec_of
from tailrace.dataflow.secrets.spans import masked_option
from tailrace.protos.plan_pb2 import Input, Node, Plan, Source, Spool, State

# At the pipeline's own limit, a backfill would never catch up with it.
_RATE_FACTOR = 2


def plan_backfill(matching: Matching, plan: Plan, *, rebuilds: bool) -> Plan | None:
    """Return the plan of the backfill that an edit needs, or None if it can use none.

    `matching` leads to `plan`. A backfill that `rebuilds` computes all that it can.
    """
    chosen, spools = _Planner(matching, plan, rebuilds=rebuilds).choose()
    if not chosen:
        return None
    backfill = Plan.FromString(plan.SerializeToString())
    del backfill.nodes[:]
    backfill.nodes.extend(node for node in plan.nodes if node.id in chosen)
    for sink, routes in spools:
        for root in dict.fromkeys(route.root.id for route in routes):
            backfill.nodes.extend(_spool_nodes(sink, [r for r in routes if r.root.id == root]))
    appending = (n for n in plan.nodes if n.HasField("sink") and not n.sink.table.changes)
    feeding = {name for sink in appending for name in sources_behind(plan, sink)}
    for node in (each for each in backfill.nodes if each.HasField("source")):
        node.source.feeds_appends = node.source.state_name in feeding
        node.source.is_replayed = node.id in matching.origins
        node.source.rate_limit *= _RATE_FACTOR
    return backfill


def why_no_history(source: Source, plan: Plan) -> str | None:
    """Say why a backfill cannot read a table again, if it cannot."""
    table = source.table
    if not source.has_history:
        return f"The table {table.name} ({table.connector}) cannot give its earlier rows again."
    if source.event_time.follows_clock and source.state_name in sources_awaited(plan):
        return f"The query goes by the time at which each row of {table.name} was read."
    return None


def lost_versions(backfill: Plan) -> Iterator[str]:
    """Name the tables whose earlier versions a backfill needs, although a snapshot has none."""
    graph = PlanGraph(backfill)
    replayed = {node.source.state_name for node in graph.sources if node.source.is_replayed}
    for copy in graph.stateful:
        spec = copy.state.spec
        if spec.copied_table and not spec.holds_result and graph.sources_of[copy.id] <= replayed:
            after = graph.downstream([copy.id])
            # One is the copy and one the join. Any other stores what the join gave.
            if sum(node.id in after for node in (*graph.stateful, *graph.spools)) > 2:
                yield (
                    f"The table {spec.copied_table} keeps no earlier versions of its rows, so the "
                    "temporal join would meet only the present ones."
                )


_Spooled = tuple[Node, list[Route]]
"""A sink, and the routes whose rows are stored for it."""


class _Planner:
    def __init__(self, matching: Matching, plan: Plan, *, rebuilds: bool) -> None:
        self.matching, self.plan, self.graph = matching, plan, PlanGraph(plan)
        changed = [node.id for node in self.graph.sources] if rebuilds else self._changed_inputs()
        self.changed = self.graph.downstream(changed)
        """The nodes whose rows may differ although their fingerprints do not."""
        self.unplaced = self._stateless_sources() if rebuilds else set()
        """The sources that are read only for positions that fit their input as it is now."""
        self.possible = self._possible()
        self.corrections = {each.node.id: each for each in plan_corrections(self.matching)}

    def choose(self) -> tuple[set[str], list[_Spooled]]:
        """The ids of the nodes to run, and what to spool."""
        graph, keeping = self.graph, {node.id for node in self._keeping()}
        wanted = {node.id for node in self._stale()} & self.possible
        for sink in graph.sinks:
            wanted |= {route.root.id for route in self._owed(sink)} & self.possible
        wanted |= self.unplaced & self.possible
        chosen: set[str] = set()
        while not wanted <= chosen:
            # State after rebuilt state is rebuilt too, or the switch would have to correct it.
            later = graph.downstream(wanted & keeping) & keeping & self.possible
            chosen = graph.upstream(wanted | later)
            wanted |= graph.downstream(chosen & self._read_ahead()) & keeping & self.possible
        spools = [(sink, self._spooled(sink, chosen)) for sink in graph.sinks]
        spools = [(sink, routes) for sink, routes in spools if routes]
        for route in (each for _, routes in spools for each in routes):
            chosen.update(step.id for step in _own_steps(route))
        # What would fail on the way to an updating sink is to fail the backfill, not the switch.
        for route in (each for sink in graph.sinks for each in graph.routes(sink, 0)):
            if route.retracts and route.root.id in chosen & keeping:
                chosen.update(step.id for step in _own_steps(route))
        return chosen, spools

    def _keeping(self) -> list[Node]:
        return [*self.graph.stateful, *self.graph.passing]

    def _stateless_sources(self) -> set[str]:
        graph = self.graph
        read = {node.id for node in graph.sources if self.matching.has_rows(graph, node)}
        return read - graph.upstream(node.id for node in self._keeping())

    def _is_new(self, source: Node) -> bool:
        return source.id not in self.matching.origins

    def _read_ahead(self) -> set[str]:
        """The sources that a backfill reads further than the pipeline has: new ones, and copies."""
        graph = self.graph
        copies = [node for node in graph.stateful if node.state.spec.copied_table]
        copied = {name for node in copies for name in graph.sources_of[node.id]}
        return {n.id for n in graph.sources if self._is_new(n) or n.source.state_name in copied}

    def _possible(self) -> set[str]:
        """The nodes all of whose sources a backfill can read."""
        graph, ahead = self.graph, self._read_ahead()
        usable = {n.id for n in graph.sources if not why_no_history(n.source, self.plan)}
        # Such a node would miss the rows that the backfill has read ahead. Others get a correction.
        exposed = {
            node.id
            for node in self._keeping()
            if not all(route.retracts and route.holds_result for route in graph.all_routes(node))
        }
        while True:
            blocked = graph.downstream({node.id for node in graph.sources} - usable)
            if not (lost := graph.upstream(blocked & exposed) & ahead & usable):
                return {node.id for node in self.plan.nodes} - blocked
            usable -= lost

    def _stale(self) -> Iterator[Node]:
        """The nodes that an ordinary edit would leave without all that the new SQL gives them."""
        matching, new = self.matching, self.matching.new
        corrected = {sink.id for sink in new.sinks if self._was_updating(sink)}
        before_corrected = self.graph.upstream(corrected)
        for node in (*new.stateful, *new.passing):
            origin = matching.origins.get(node.id)
            if not matching.has_rows(new, node):
                # It would fill by itself, but the sink would be empty meanwhile.
                is_stale = node.id in before_corrected and origin is None
            elif node.id in self.changed:
                is_stale = True
            elif origin is None:
                is_stale = node.state.spec.passes_through or not matching.can_rebuild(node)
                is_stale |= bool(node.state.spec.copied_table)
            else:
                is_stale = bool(node.state.incomplete_columns or matching.gaps(node, origin))
            if is_stale:
                yield node

    def _changed_inputs(self) -> Iterator[str]:
        """The sources with other options, and the calls of Python code that has changed."""
        old, new = self.matching.old.plan, self.plan
        before_new_ttl = self.graph.upstream(self._with_another_ttl())
        for node in new.nodes:
            origin = self.matching.origins.get(node.id)
            if node.HasField("source") and origin:
                if node.id in before_new_ttl or _reads_otherwise(origin.node.source, node.source):
                    yield node.id
            elif python_call_of(node) and list(old.udf_files) != list(new.udf_files):
                yield node.id

    def _with_another_ttl(self) -> Iterator[str]:
        """The nodes that may have forgotten keys under a TTL which they no longer have."""
        old = self.matching.old.plan
        earlier, ttls = _ttls(old), _ttls(self.plan)
        for node in self.graph.stateful:
            if old.state_ttl_us:
                is_changed = old.state_ttl_us != self.plan.shortest_ttl_us
            else:
                origin = self.matching.origins.get(node.id)
                had = origin and earlier.get(origin.node.state.name)
                is_changed = bool(had) and had != ttls.get(node.state.name)
            if is_changed:
                yield node.id

    def _was_updating(self, sink: Node) -> bool:
        earlier = self.matching.sinks.get(sink.id)
        return bool(
            earlier and earlier.updating and self.matching.has_rows(self.matching.old, earlier)
        )

    def _owed(self, sink: Node) -> list[Route]:
        """The routes whose history a sink is to get, although no state holds it."""
        matching, correction = self.matching, self.corrections[sink.id]
        if (earlier := matching.sinks.get(sink.id)) is None:
            gets_appended = sink.updating or sink.sink.table.wants_history
        else:  # All that it has had, if anything, is retracted.
            gets_appended = earlier.updating and all(
                each.retracts or not matching.has_rows(matching.old, each.root)
                for each in matching.old.routes(earlier, 0)
            )
        held = held_routes(matching.old, earlier) if earlier else []
        can_retract = all(matching.can_replay(matching.from_last_copy(each)) for each in held)

        def is_owed(route: Route) -> bool:
            if not self._has_been_read(route):  # It fills by itself, which is soon enough if new.
                return self._was_updating(sink) and (route.retracts or gets_appended)
            if not route.retracts:
                return gets_appended
            return _lacks_earlier_rows(correction) or (
                route.root.id in self.changed and can_retract
            )

        return [each for each in self._unheld(sink) if is_owed(each)]

    def _spooled(self, sink: Node, chosen: Set[str]) -> list[Route]:
        owed = {route.root.id for route in self._owed(sink)}
        return [
            route
            for route in self._unheld(sink)
            if route.root.id in chosen and (route.root.id in owed or not self._has_been_read(route))
        ]

    def _unheld(self, sink: Node) -> list[Route]:
        return [r for r in self.graph.routes(sink, 0) if not (r.retracts and r.holds_result)]

    def _has_been_read(self, route: Route) -> bool:
        return self.matching.has_rows(self.graph, route.root)


def _ttls(plan: Plan) -> dict[str, list[int]]:
    """By its state's name, the TTL of each port of a node whose keys are timed."""
    own = ((node.state.name, node.state.expiry) for node in plan.nodes)
    timed = ((node.last_seen.state_name, node.last_seen.expiry) for node in plan.nodes)
    return {name: list(expiry.ttl_us) for name, expiry in (*own, *timed) if any(expiry.ttl_us)}


def _lacks_earlier_rows(correction: CorrectionPlan) -> bool:
    return correction.has_retraction_filter and not correction.kept_retraction_filter


def _reads_otherwise(earlier: Source, source: Source) -> bool:
    def options(spec: Source) -> dict[str, str]:
        table = spec.table
        public = (name for name in table.options if name not in table.secret_options)
        return {name: masked_option(name, table.options[name]) for name in public}

    is_timed = earlier.HasField("event_time") and source.HasField("event_time")
    is_later = is_timed and earlier.event_time.delay_us != source.event_time.delay_us
    return is_later or options(earlier) != options(source)


def _own_steps(route: Route) -> Sequence[Node]:
    """A route's steps before any UNION ALL, which no other route's rows pass."""
    return list(itertools.takewhile(lambda step: len(step.inputs) == 1, route.steps))


def _spool_nodes(sink: Node, routes: Sequence[Route]) -> Iterator[Node]:
    """The spool for one root's routes to a sink, after copies of the steps that others share."""
    spool_id = f"spool_{routes[0].root.id}_{sink.id}"
    names = [field.name for field in fields_of(sink)]
    key = [] if sink.updating else [n for n in names if n in sink.sink.table.primary_key]
    plan = Spool(sink=sink.sink.table.name, fingerprint=sink.sink.fingerprint)
    plan.root = root_name(routes[0])
    plan.key.extend(map(names.index, key))
    spool = Node(
        id=spool_id,
        schema=sink.schema,
        updating=sink.updating,
        state=State(
            name=spool_id,
            description=f"the history of {plan.sink}",
            lifetime="kept until the switch",
        ),
        spool=plan,
    )
    for number, route in enumerate(routes):
        own = _own_steps(route)
        last = own[-1].id if own else route.root.id
        for step in route.steps[len(own) :]:
            if not step.HasField("last_seen"):  # It changes no row.
                copy = Node.FromString(step.SerializeToString())
                copy.id = f"{step.id}_{spool_id}_{number}"
                del copy.inputs[:]
                copy.inputs.add(node=last)
                last = copy.id
                yield copy
        spool.inputs.add(node=last, routing=Input.HASH, keys=key or names)
    spool.state.spec.CopyFrom(spec_of(spool, [sink]))
    yield spool
