"""Migrates a checkpoint's state to an edited plan, and adds the nodes that correct the sinks.

This is done as each attempt starts, from the checkpoint that it restores. So it is right however
many edits, crashes or rewinds lie between that checkpoint and the plan.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tailrace.controller.edits.corrections import CorrectionPlan, after_rewind, plan_corrections
from tailrace.controller.edits.plan_graph import PlanGraph, Route, root_name
from tailrace.controller.edits.state_matching import Matching, Origin, places_in
from tailrace.dataflow.plan.queries import ARRIVAL, fields_of, plan_of_state, state_names
from tailrace.dataflow.plan.state_specs import (
    EARLIER_TIMES,
    RECONCILED,
    TIMES,
    Column,
    Table,
    converted_tables,
    spec_of,
    timer_table,
)
from tailrace.protos.checkpoint_pb2 import Manifest, StateSnapshot
from tailrace.protos.plan_pb2 import Correction, Input, Node, Plan, Project, RetractionFilter, State

SUPERSEDED = "superseded-"
"""Begins the names of the state that a rewind has given up."""


@dataclass(frozen=True)
class StateMigration:
    """The plans and the state with which an attempt starts after an edit."""

    lasting: Plan
    """For checkpoints to store: the plan with its retraction filters."""
    deployed: Plan
    """The same, with the corrections that this attempt makes."""
    states: list[StateSnapshot]


def match_checkpoint(checkpoint: Manifest, plan: Plan, *, keep_state: bool = False) -> Matching:
    """Match a plan against the one whose state a checkpoint holds."""
    old = plan_of_state(checkpoint)
    sources = [node.source for node in old.nodes if node.HasField("source")]
    # Rows were counted under the name as it was then spelt.
    read = {counts.table.lower() for counts in checkpoint.snapshot.counts if counts.read}
    started = {source.state_name for source in sources if source.table.name.lower() in read}
    ended = {part.state_name for part in checkpoint.snapshot.sources if part.has_ended}
    return Matching(old, plan, started, keep_state=keep_state, ended=ended)


def match_superseded(superseded: Plan, plan: Plan) -> Matching:
    """Match a plan against the one whose checkpoint a rewind gave up."""
    return Matching(superseded, plan, set(state_names(superseded)))


def note_earlier_plan(initial: Manifest, restored: Manifest) -> None:
    """Record in an initial checkpoint the plan of the restored state, which it passes on."""
    if (earlier := plan_of_state(restored)) != initial.plan:
        initial.earlier_plan.CopyFrom(earlier)
    placed = state_names(initial.plan)
    for node in initial.earlier_plan.nodes:
        # Its positions are gone. If the table comes back, it is read again into empty state.
        if node.HasField("source") and node.source.state_name not in placed:
            node.source.state_name = _earlier_name(node.source.state_name)


def migrate_state(checkpoint: Manifest, plan: Plan) -> StateMigration:
    """Work out the plans and the state with which `plan` starts from a checkpoint."""
    matching = match_checkpoint(checkpoint, plan)
    builder = _Builder(matching, checkpoint.snapshot.states)
    superseded = match_superseded(plan_of_state(checkpoint).superseded, plan)
    for correction in plan_corrections(matching):
        if rewound := after_rewind(matching, superseded, correction.node):
            builder.add(rewound, superseded, SUPERSEDED)
        else:
            builder.add(correction, matching)
    return builder.migration()


class _Builder:
    def __init__(self, matching: Matching, stored: Sequence[StateSnapshot]) -> None:
        self._matching, self._stored = matching, stored
        self._states = [
            snapshot
            for node in (*matching.new.stateful, *matching.new.passing)
            if node.id in matching.origins
            for snapshot in adopted(node, matching.origins[node.id], stored)
        ]
        self._replayed: set[str] = set()
        self._retraction_filters: dict[str, dict[int, Node]] = defaultdict(dict)
        """By their consumer's id and port."""
        self._corrections: dict[str, list[Node]] = defaultdict(list)
        """By the id of the head of their chain."""
        self._edges: dict[str, list[Input]] = defaultdict(list)
        """From the corrections, by their consumer's id."""
        self._retired: list[Node] = []

    def add(self, correction: CorrectionPlan, earlier: Matching, prefix: str = "") -> None:
        """The retracted routes are of `earlier`, whose state is stored under this prefix."""
        new, node, port = self._matching.new, correction.node, correction.port
        feeder = new.feeders(node)[port]
        direct = node, next(edge for edge in node.inputs if edge.port == port), feeder
        for_new = for_earlier = direct
        if correction.has_retraction_filter:
            retraction_filter = self._retraction_filter(correction, feeder)
            for_new = retraction_filter, retraction_filter.inputs[0], feeder
            for_earlier = for_new if correction.kept_retraction_filter else direct
        if (retired := correction.retired) and correction.retracted:
            for_earlier = self._retire(retired), retired.inputs[0], retired

        # New rows must be ahead of their root's later changes, so they start in its chain. Earlier
        # ones join them there, to be netted, and to pass through the same writer.
        roots = [each.root.id for each in new.routes(node, port)]
        origins = earlier.origins
        heirs = {origins[root].node.id: root for root in roots if root in origins}
        targets = {target[0].id: target for target in (for_earlier, for_new)}
        grouped: dict[tuple[str, str], list[Correction.Route]] = defaultdict(list)
        usual_head = roots[0]
        for name, spool in self._matching.spools_of(node).items():
            route = next(each for each in new.routes(node, port) if root_name(each) == name)
            head = self._head_for(node, route)
            grouped[head, for_new[0].id].append(self._spooled(spool))
            usual_head = head if node.updating else usual_head
        for route in correction.retracted:
            head = heirs.get(route.root.id, usual_head)
            stored = _stored_route(earlier.old, route, correction.places)
            grouped[head, for_earlier[0].id].append(self._earlier(stored, prefix))
        for route in correction.sent:
            places = range(len(fields_of(route.end)))
            grouped[route.root.id, for_new[0].id].append(_stored_route(new, route, places))
        for (head, target), routes in grouped.items():
            _, edge, shape = targets[target]
            emitter = Node(
                id=f"correction_{sum(map(len, self._corrections.values())) + 1}",
                inputs=[Input(node=head)],
                schema=shape.schema,
                updating=shape.updating,
                correction=Correction(routes=routes),
            )
            self._corrections[head].append(emitter)
            is_after_shuffle = head == _receiver_id(node)
            self._edges[target].append(
                Input(node=emitter.id) if is_after_shuffle else _edge_from(emitter, edge)
            )

    def migration(self) -> StateMigration:
        lasting, deployed = self._plan(is_deployed=False), self._plan(is_deployed=True)
        lasting.retired_sinks.extend(node.sink for node in self._retired)
        _ask_for_new_copies(self._matching, deployed)
        earlier = [
            renamed(each, _earlier_name(each.state_name))
            for each in self._stored
            if each.state_name in self._replayed
        ]
        return StateMigration(lasting, deployed, [*self._states, *earlier])

    def _plan(self, *, is_deployed: bool) -> Plan:
        plan = Plan.FromString(self._matching.new.plan.SerializeToString())
        del plan.nodes[:]

        def append(node: Node, edges: Sequence[Input]) -> None:
            plan.nodes.append(node)
            del plan.nodes[-1].inputs[:]
            plan.nodes[-1].inputs.extend([*edges, *(self._edges[node.id] if is_deployed else [])])

        for node in self._matching.new.plan.nodes:
            edges = list(node.inputs)
            for port, retraction_filter in self._retraction_filters[node.id].items():
                append(retraction_filter, retraction_filter.inputs)
                replaced = next(edge for edge in edges if edge.port == port)
                others = [edge for edge in edges if edge.port != port]
                edges = [*others, _edge_from(retraction_filter, replaced)]
            if is_deployed and (spooled := self._corrections[_receiver_id(node)]):
                receiver = _receiver(node, self._matching.new.feeders(node)[0])
                append(receiver, edges)
                plan.nodes.extend(spooled)
                edges = [Input(node=receiver.id)]
            append(node, edges)
            # As the first to be given the node's rows, they are done before any of those go on.
            plan.nodes.extend(self._corrections[node.id] if is_deployed else [])
        for node in self._retired if is_deployed else []:
            append(node, [])
        return plan

    def _retraction_filter(self, correction: CorrectionPlan, feeder: Node) -> Node:
        node, port = correction.node, correction.port
        names = [field.name for field in fields_of(feeder)]
        retraction_filter = self._retraction_filters[node.id][port] = Node(
            id=f"ledger_{node.id}_{port}",
            inputs=[
                Input(node=edge.node, routing=Input.HASH, keys=names)
                for edge in node.inputs
                if edge.port == port
            ],
            schema=feeder.schema,
            updating=True,
            state=State(
                name=f"ledger-{node.id}-{port}",
                description=f"each row of ({', '.join(names)}) that was sent since an edit",
                lifetime="kept until the row is retracted",
            ),
            ledger=RetractionFilter(),
        )
        retraction_filter.state.spec.CopyFrom(spec_of(retraction_filter, [feeder]))
        if correction.kept_retraction_filter:
            origin = Origin(correction.kept_retraction_filter, [list(correction.places)])
            self._states += adopted(retraction_filter, origin, self._stored)
        return retraction_filter

    def _retire(self, sink: Node) -> Node:
        retired = Node(id=f"retired_{sink.id}", schema=sink.schema, updating=True, sink=sink.sink)
        retired.sink.is_retired = True
        self._retired.append(retired)
        return retired

    def _head_for(self, sink: Node, route: Route) -> str:
        """The node in whose chain a spool's rows start, so as to be ahead of the route's next."""
        if not sink.updating and sink.inputs[0].routing == Input.HASH:
            return _receiver_id(sink)
        return next((s.id for s in reversed(route.steps) if s.HasField("state")), route.root.id)

    def _spooled(self, spool: Node) -> Correction.Route:
        self._states += (each for each in self._stored if each.state_name == spool.state.name)
        return _stored_route(self._matching.old, Route(spool), range(len(fields_of(spool))))

    def _earlier(self, route: Correction.Route, prefix: str) -> Correction.Route:
        self._replayed.add(name := prefix + route.root.state.name)
        route.root.state.name, route.is_earlier = _earlier_name(name), True
        return route


def _ask_for_new_copies(matching: Matching, deployed: Plan) -> None:
    """A source that goes on while a copy of its rows starts empty must give them all again."""
    new = matching.new
    for node in (n for n in deployed.nodes if n.HasField("source") and n.id in matching.origins):
        name = node.source.state_name
        copies = [
            n for n in new.stateful if n.state.spec.copied_table and name in new.sources_of[n.id]
        ]
        kept = [each.state.spec for each in copies if each.id in matching.origins]
        if len(kept) < len(copies):
            # A copy that cannot give its result is one that feeds a temporal join's history.
            node.source.new_copy.keeps_history = not all(each.holds_result for each in kept)


def _stored_route(graph: PlanGraph, route: Route, places: Sequence[int]) -> Correction.Route:
    feeders = [
        Node(schema=each.schema, updating=each.updating) for each in graph.feeders(route.root)
    ]
    return Correction.Route(root=route.root, root_inputs=feeders, steps=route.steps, places=places)


def _receiver_id(sink: Node) -> str:
    return f"receiver_{sink.id}"


def _receiver(sink: Node, feeder: Node) -> Node:
    """A node that only takes a sink's shuffle, so that a correction can run in the sink's chain."""
    columns = [Project.Column(input=field.name) for field in fields_of(feeder)]
    return Node(id=_receiver_id(sink), schema=feeder.schema, project=Project(columns=columns))


def _earlier_name(name: str) -> str:
    return f"earlier-{name}"


def _edge_from(node: Node, like: Input) -> Input:
    return Input(node=node.id, routing=like.routing, keys=like.keys, port=like.port)


def renamed(snapshot: StateSnapshot, name: str) -> StateSnapshot:
    """Copy a state snapshot under another name."""
    copy = StateSnapshot.FromString(snapshot.SerializeToString())
    copy.state_name = name
    return copy


def adopted(node: Node, origin: Origin, stored: Sequence[StateSnapshot]) -> Iterator[StateSnapshot]:
    """The snapshots from which a node starts, given the earlier node whose state it takes over."""
    earlier = origin.node
    own = [each for each in stored if each.state_name == earlier.state.name]
    if not origin.inputs:
        # States of one name have the same columns, but one of them may number its rows as well.
        had, needs = _numbered(earlier.state), _numbered(node.state)
        if had == needs and _parts(earlier) == _parts(node):
            yield from (renamed(each, node.state.name) for each in own)
            return
        results = list(range(len(node.state.results)))
        origin = replace(origin, inputs=list(map(places_in, had, needs)), results=results)
    for table in [*_tables(node), *converted_tables(node)]:
        for source in (each for each in _tables(earlier) if _continues(table, each, origin)):
            for snapshot in (each for each in own if each.part == source.part):
                copy = renamed(snapshot, node.state.name)
                copy.part = table.part
                _rearrange(copy, source, table, origin)
                yield copy


def _numbered(state: State) -> list[list[str]]:
    """For each port, a label for each column that depends only on where the arrival column is."""
    labels = []
    for port in state.inputs:
        numbers = map(str, range(len(port.fingerprints)))
        labels.append([each if each == ARRIVAL else next(numbers) for each in port.fingerprints])
    return labels


def _parts(node: Node) -> list[str]:
    return [table.part for table in node.state.spec.tables]


def _tables(node: Node) -> list[Table]:
    timers = timer_table(node, TIMES), timer_table(node, EARLIER_TIMES)
    return [*node.state.spec.tables, *timers, Table(part=RECONCILED)]


def _continues(table: Table, earlier: Table, origin: Origin) -> bool:
    if table.HasField("result"):
        return earlier.HasField("result") and earlier.result == origin.results[table.result]
    return earlier.part == table.part


def _rearrange(snapshot: StateSnapshot, earlier: Table, table: Table, origin: Origin) -> None:
    """Note where the earlier table has each of this one's columns, unless all are in place."""
    stored = [(column.role, column.index) for column in earlier.columns]
    internal = (place for place, (role, _) in enumerate(stored) if role == Column.INTERNAL)
    indices = {Column.INPUT: origin.inputs[table.port], Column.RESULT: origin.results}

    def place_of(column: Column) -> int:
        if column.role == Column.INTERNAL:
            return next(internal)
        index = indices[column.role][column.index]
        return stored.index((column.role, index)) if (column.role, index) in stored else -1

    places = list(map(place_of, table.columns))
    if places != list(range(len(stored))):
        change = snapshot.rearrangement
        change.width, change.places[:] = len(stored), places
        change.moves_keys = places[: table.key_count] != list(range(earlier.key_count))
