"""Compares how two queries make rows wait for the watermark on their way to an append-only sink.

At a switch, the sink has what the earlier query gave up to the watermark, and gets what the new one
gives after it. Those meet only if both queries hold back the same rows.
"""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field

from tailrace.controller.edits.plan_graph import PlanGraph
from tailrace.dataflow.plan.queries import fields_of
from tailrace.protos.plan_pb2 import Join, Node, Window

_DAY_US = 86_400_000_000


@dataclass
class Waits:
    """What rows wait for."""

    windows: list[Window] = field(default_factory=list)
    session_gap_us: int = 0
    row_wait_us: int | None = None
    """How long after the watermark has passed it a single row is emitted. None if at once."""
    watermarks: set[tuple[str, str]] = field(default_factory=set)
    """The state name and the event time of each source whose watermark they wait for."""

    @classmethod
    def before(cls, graph: PlanGraph, roots: Iterable[Node], ended: Set[str]) -> "Waits":
        """Those on the way to these nodes. `ended` names the sources whose rows wait no more."""
        waits, upstream = cls(), graph.upstream(each.id for each in roots)
        waiting = [
            n.id for n in graph.stateful if n.id in upstream and n.state.spec.awaits_watermark
        ]
        awaited = graph.upstream(waiting)
        nodes = (n for n in graph.plan.nodes if n.id in awaited and graph.sources_of[n.id] - ended)
        timing = graph.upstream([node.id for node in nodes if waits._add(node)])
        for node in (each for each in graph.sources if each.id in timing):
            if node.source.HasField("event_time") and node.source.state_name not in ended:
                waits.watermarks.add((node.source.state_name, _event_time(node)))
        return waits

    def _add(self, node: Node) -> bool:
        """Returns whether the node makes rows wait."""
        if node.HasField("window_aggregate"):
            self.windows.append(node.window_aggregate.window)
        elif node.HasField("assign_windows"):
            self.windows.append(node.assign_windows.window)
        elif node.HasField("session_aggregate"):
            self.session_gap_us = max(self.session_gap_us, node.session_aggregate.gap_us)
        elif node.state.spec.awaits_watermark and (wait_us := _row_wait_us(node)) is not None:
            self.row_wait_us = (self.row_wait_us or 0) + wait_us
        else:
            return False
        return True

    def holds_groups_beyond(self, other: "Waits") -> bool:
        """Whether a window or session that is open here may have rows that the other has closed."""
        return self.session_gap_us > other.session_gap_us or not all(
            any(_covers(theirs, ours) for theirs in other.windows) for ours in self.windows
        )

    def holds_rows_beyond(self, other: "Waits") -> bool:
        """Whether single rows wait longer here."""
        ours, theirs = self.row_wait_us, other.row_wait_us
        return ours is not None and (theirs is None or ours > theirs)


def _event_time(source: Node) -> str:
    """The SQL of the event time if it is computed, and otherwise its column."""
    names = [each.name for each in fields_of(source)]
    computed = dict(zip(reversed(names), reversed(source.source.computed), strict=False))
    return computed.get(column := source.source.event_time.column, column)


def _row_wait_us(node: Node) -> int | None:
    join = node.join
    if not join.HasField("interval"):
        return 0
    if join.kind in (Join.INNER, Join.SEMI):  # A match is emitted as it is found.
        return None
    left_us, right_us = max(join.interval.upper_us, 0), max(-join.interval.lower_us, 0)
    waits = {Join.RIGHT: right_us, Join.FULL: left_us + right_us}
    return waits.get(join.kind, left_us)


def _covers(new: Window, earlier: Window) -> bool:
    """Whether, at any time, an open new window starts no later than the last earlier one ended."""
    if new == earlier:
        return True
    if not (new.cumulates or earlier.slide_months) and (
        new.size_us - new.slide_us >= earlier.slide_us
    ):
        return True
    if any(
        getattr(new, n) != getattr(earlier, n) for n in ("offset_us", "offset_months", "time_zone")
    ):
        return False
    months = new.size_months if new.cumulates else new.slide_months
    if earlier.slide_months:
        return months > 0 and months % earlier.slide_months == 0
    step_us = _DAY_US if months else new.size_us if new.cumulates else new.slide_us
    return step_us % earlier.slide_us == 0
