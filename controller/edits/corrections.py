"""What each sink and each node with state must be sent, to hold what the edited SQL gives.

A consumer holds what its earlier routes gave it. Those that differ from the new ones are replayed
from the state at their roots: the earlier ones as retractions, the new ones as rows. Where a root
retracts rows that it does not hold, as a changelog table with no key does, a retraction filter
is put before the consumer.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from tailrace.controller.edits.plan_graph import PlanGraph, Route, named_types
from tailrace.controller.edits.state_matching import Matching, key_of, places_in, shape_of
from tailrace.dataflow.plan.queries import fields_of
from tailrace.protos.plan_pb2 import Node


@dataclass(frozen=True)
class CorrectionPlan:
    """The routes to retract from one port of a node, and those to send to it."""

    node: Node
    port: int
    places: Sequence[int]
    """Of each of the port's columns in the earlier rows, or -1."""
    retracted: Sequence[Route] = field(default_factory=list)
    sent: Sequence[Route] = field(default_factory=list)
    has_retraction_filter: bool = False
    kept_retraction_filter: Node | None = None
    """The earlier one, if the new one goes on from it. The retractions then pass through it."""
    retired: Node | None = None
    """The sink that takes the retractions, if they have other columns than this one's."""
    is_stale: bool = False
    """It keeps earlier rows that can no longer be retracted."""
    has_new_key: bool = False
    is_partial: bool = False
    """It had rows, and gets only those that change from now on."""


def plan_corrections(matching: Matching) -> Iterator[CorrectionPlan]:
    """Yield the correction of each sink, and of each input of a node with an updating result."""
    for node in matching.new.stateful:
        if node.updating and not node.state.spec.retracts_by_key:
            origin = matching.origins.get(node.id)
            for port, feeder in enumerate(matching.new.feeders(node)):
                places: Sequence[int] = range(len(fields_of(feeder)))
                if origin is None:
                    yield _from_nothing(matching, CorrectionPlan(node, port, places))
                elif feeder.updating:
                    places = origin.inputs[port] if origin.inputs else places
                    yield _from(matching, origin.node, CorrectionPlan(node, port, places))
    for node in matching.new.sinks:
        yield _of_sink(matching, node)


def after_rewind(matching: Matching, superseded: Matching, sink: Node) -> CorrectionPlan | None:
    """The correction that takes a sink back to the restored state, if both sides are stored."""
    held, key = superseded.sinks.get(sink.id), key_of(sink)
    if held is None or not (held.updating and sink.updating) or key_of(held) != key:
        return None
    retracted = held_routes(superseded.old, held)
    routes = [each for each in matching.new.routes(sink, 0) if each.retracts]
    if not (all(map(superseded.can_replay, retracted)) and all(map(matching.is_whole, routes))):
        return None
    had, columns = named_types(held), named_types(sink)
    correction = CorrectionPlan(
        sink, 0, places_in(had, columns), retracted, _restored(matching, routes)
    )
    if key or sorted(had) == sorted(columns):
        return correction
    return replace(correction, retired=held, places=range(len(had)))


def held_routes(graph: PlanGraph, node: Node, port: int = 0) -> list[Route]:
    """Return the routes whose rows a port has been given, and may yet have retracted."""
    if retraction_filter := graph.retraction_filter_before(node, port):
        return [Route(retraction_filter)]
    return [each for each in graph.routes(node, port) if each.retracts]


def _of_sink(matching: Matching, sink: Node) -> CorrectionPlan:
    earlier, columns = matching.sinks.get(sink.id), named_types(sink)
    correction = CorrectionPlan(sink, 0, range(len(columns)))
    if earlier is None or not earlier.updating:
        return _from_nothing(matching, correction)
    had, key = named_types(earlier), key_of(sink)
    places = places_in(had, columns)
    if sink.updating and key == key_of(earlier) and (key or sorted(had) == sorted(columns)):
        return _from(matching, earlier, replace(correction, places=places))
    if key or key_of(earlier):  # A key's deletion by one writer could follow its row by another.
        is_stale = matching.has_rows(matching.old, earlier)
        return replace(_from_nothing(matching, correction), is_stale=is_stale, has_new_key=True)
    return _replacing(
        matching, earlier, replace(correction, retired=earlier, places=range(len(had)))
    )


def _from_nothing(matching: Matching, correction: CorrectionPlan) -> CorrectionPlan:
    routes = matching.unspooled_routes(correction.node, correction.port)
    node = correction.node
    if node.id in matching.emptied:
        kept = (each for each in routes if each.root.id in matching.origins)
        return replace(correction, has_retraction_filter=any(each.retracts for each in kept))
    is_emptied = correction.retired is not None and not node.updating
    is_filled = is_emptied or (node.HasField("state") and node.id not in matching.origins)
    sent = [each for each in routes if each.retracts or is_filled]
    has_retraction_filter = any(each.retracts and not matching.is_whole(each) for each in routes)
    return replace(
        correction, sent=_restored(matching, sent), has_retraction_filter=has_retraction_filter
    )


def _replacing(matching: Matching, earlier: Node, correction: CorrectionPlan) -> CorrectionPlan:
    """Retract all that can be, and send everything anew."""
    routes = held_routes(matching.old, earlier, correction.port)
    if matching.old.plan.HasField("backfill"):  # Only a backfill can send their replacements.
        routes = list(map(matching.from_last_copy, routes))
    correction = _from_nothing(matching, correction)
    return replace(
        correction,
        is_partial=correction.has_retraction_filter,
        retracted=[each for each in routes if each.holds_result],
        is_stale=not all(matching.can_replay(each) for each in routes),
    )


def _from(matching: Matching, earlier: Node, correction: CorrectionPlan) -> CorrectionPlan:
    gone, come = _differences(matching, earlier, correction)
    retraction_filter = matching.old.retraction_filter_before(earlier, correction.port)
    is_exact = all(matching.can_replay(each) for each in gone)
    if not (is_exact and all(map(matching.is_whole, come))):
        return _replacing(matching, earlier, correction)
    return replace(
        correction,
        retracted=[each for each in gone if each.holds_result],
        sent=_restored(matching, come),
        has_retraction_filter=retraction_filter is not None,
        kept_retraction_filter=retraction_filter,
    )


def _differences(
    matching: Matching, earlier: Node, correction: CorrectionPlan
) -> tuple[list[Route], list[Route]]:
    """The retracting routes that are only in the earlier plan, and only in the new one."""
    node, port = correction.node, correction.port
    means_the_same = matching.takes_the_same(earlier, node)
    width = len(fields_of(matching.old.feeders(earlier)[port]))
    is_in_place = list(correction.places) == list(range(width))

    def signature(route: Route, root: Node, *, is_exact: bool, has_moved: bool = False) -> object:
        # Replaying is the surer way: which rows an expression rejects depends on the pruning.
        name = root.source.state_name or root.id  # A backfill has a second node for a source.
        if means_the_same and not is_exact:
            return name
        return object() if has_moved or not is_in_place else (name, shape_of(route))

    def of_new(route: Route) -> object:
        if (origin := matching.origins.get(route.root.id)) is None:
            return object()
        moves = [each != sorted(each) for each in (*origin.inputs, origin.results)]
        return signature(
            route, origin.node, is_exact=matching.is_whole(route), has_moved=any(moves)
        )

    before = [
        (signature(each, each.root, is_exact=matching.can_replay(each)), each)
        for each in matching.old.routes(earlier, port)
        if each.retracts
    ]
    after = [(of_new(r), r) for r in matching.unspooled_routes(node, port) if r.retracts]
    return _without(before, after), _without(after, before)


def _without(ours: list[tuple[object, Route]], theirs: list[tuple[object, Route]]) -> list[Route]:
    spare, left = Counter(signature for signature, _ in theirs), []
    for signature, route in ours:
        spare[signature] -= 1
        if spare[signature] < 0:
            left.append(route)
    return left


def _restored(matching: Matching, routes: Sequence[Route]) -> list[Route]:
    """The routes to replay. A root that starts empty emits its whole result itself, as it fills."""
    restored = [each for each in routes if each.root.id in matching.origins]
    return [r for r in restored if r.holds_result and not r.reads_incomplete_columns]
