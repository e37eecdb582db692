"""Files an earlier operator's tables under a new node, with the columns that its spec asks for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tailrace.controller.edits.state_matching import Origin, places_in
from tailrace.dataflow.plan.queries import ARRIVAL
from tailrace.dataflow.plan.state_specs import EARLIER_TIMES, TIMES, Column, Table, timer_table
from tailrace.protos.checkpoint_pb2 import StateSnapshot
from tailrace.protos.plan_pb2 import Node, State


def renamed(snapshot: StateSnapshot, name: str) -> StateSnapshot:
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
        if had == needs:
            yield from (renamed(each, node.state.name) for each in own)
            return
        results = list(range(len(node.state.results)))
        origin = replace(origin, inputs=list(map(places_in, had, needs)), results=results)
    for table in _tables(node):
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


def _tables(node: Node) -> list[Table]:
    return [*node.state.spec.tables, timer_table(node, TIMES), timer_table(node, EARLIER_TIMES)]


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
        return stored.index((column.role, index)) if index >= 0 else -1

    places = list(map(place_of, table.columns))
    if places != list(range(len(stored))):
        change = snapshot.rearrangement
        change.width, change.places[:] = len(stored), places
        change.moves_keys = places[: table.key_count] != list(range(earlier.key_count))
