"""An earlier operator's tables, as those of a node that keeps only some of their columns.

It follows the layouts in worker/operators, which docs/state.md lists.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tailrace.controller.edits.plan_graph import fields_of
from tailrace.controller.edits.state_matching import Origin
from tailrace.dataflow.plan.queries import arrival_place
from tailrace.protos.checkpoint_pb2 import StateSnapshot
from tailrace.protos.plan_pb2 import Node


class _Stretch(NamedTuple):
    """Some neighbouring columns of a table, and the places among them of those to keep."""

    width: int
    places: Sequence[int]


def renamed(snapshot: StateSnapshot, name: str) -> StateSnapshot:
    copy = StateSnapshot.FromString(snapshot.SerializeToString())
    copy.state_name = name
    return copy


def adopted(node: Node, origin: Origin, stored: Sequence[StateSnapshot]) -> Iterator[StateSnapshot]:
    own = [each for each in stored if each.state_name == origin.node.state.name]
    # An aggregate's table of values is called by its accumulator's number.
    valued = {int(each.part) for each in own if each.part.isdigit()}
    for snapshot in own:
        parts = [snapshot.part]
        if origin.inputs and snapshot.part.isdigit():
            parts = [
                str(n) for n, place in enumerate(origin.results) if place == int(snapshot.part)
            ]
        for part in parts:
            copy = renamed(snapshot, node.state.name)
            copy.part = part
            if origin.inputs:
                _rearrange(copy, _stretches(origin, part, valued), _keys(origin, part))
            elif part in ("", "history"):
                _rearrange(copy, _around_arrival(origin.node, node), _fixed(0))
            yield copy


def _around_arrival(earlier: Node, node: Node) -> list[_Stretch]:
    """Rankings of one name may differ in whether they have an arrival column."""
    had, has = (arrival_place(n.over if n.HasField("over") else n.top_n) for n in (earlier, node))
    if had == has:
        return []
    return [_fixed(had or has or 0), _Stretch(0, [-1]) if has else _Stretch(1, [])]


def _rearrange(snapshot: StateSnapshot, stretches: Sequence[_Stretch], keys: _Stretch) -> None:
    width, places = 0, list[int]()
    for stretch in stretches:
        places += [width + place if place >= 0 else place for place in stretch.places]
        width += stretch.width
    if places != list(range(width)):
        change = snapshot.rearrangement
        change.width, change.places[:] = width, places
        change.moves_keys = list(keys.places) != list(range(keys.width))


def _keys(origin: Origin, part: str) -> _Stretch:
    count = len(origin.node.inputs[0].keys)
    return _Stretch(count, origin.inputs[part == "right"][:count])


def _stretches(origin: Origin, part: str, valued: set[int]) -> list[_Stretch]:
    """The table's leading columns. Any that follow stay."""
    earlier = origin.node
    port = int(part == "right")
    state = earlier.state
    width = len(state.inputs[port].fingerprints) if state.inputs else len(fields_of(earlier))
    inputs, results = (
        _Stretch(width, origin.inputs[port]),
        _Stretch(len(state.results), origin.results),
    )
    keys = _keys(origin, part)
    if part in ("seen", "last_seen", "open") or part.isdigit():
        return [keys]
    match earlier.WhichOneof("operator"):
        case "window_aggregate":
            return [inputs, _fixed(1), results]
        case "session_aggregate":
            others = _among(range(keys.width, width), inputs.places[keys.width :])
            if part == "members":
                return [keys, _fixed(1), others, _fixed(1), results]
            return [keys, _fixed(2), others, results]
        case "group_aggregate":
            totalled = [number for number in range(results.width) if number not in valued]
            return [keys, _fixed(1), _among(totalled, results.places)]
        case "over" if part == "totals":
            return [keys, _among(range(len(earlier.over.calls), results.width), results.places)]
        case "over" if not earlier.updating:
            return [inputs]
        case "upsert" if part in ("order", "truncates", "crossings"):
            return []
        case "upsert" if part == "deleted":
            return [_fixed(2), inputs]
        case "mirror":
            return [_fixed(2), inputs]
    return [inputs, results]


def _fixed(width: int) -> _Stretch:
    return _Stretch(width, range(width))


def _among(stored: Sequence[int], wanted: Sequence[int]) -> _Stretch:
    return _Stretch(len(stored), [stored.index(each) for each in wanted if each in stored])
