"""Decides whether a pipeline's slots share one process, or have one each.

Some sources make a Python call for each record, so their subtasks take turns within a process.
That matters only on a backlog, while each further process costs memory all the time. So such a
pipeline runs in one process, spreads out when it falls behind, and moves back once it keeps up.
"""

import math
from dataclasses import dataclass, replace

from tailrace.controller.protocol.execution import Execution
from tailrace.dataflow.process.machine import MAX_PARALLELISM
from tailrace.protos.plan_pb2 import Input, Plan, Source

BEHIND_SECONDS = 3.0
FIRST_CALM_SECONDS = 60.0
_GAP_SECONDS = 0.2
# One process may be too few even for its usual rate, so each further try waits longer.
_CALM_GROWTH, _LONGEST_CALM_SECONDS = 4, 6 * 3600.0


@dataclass(frozen=True)
class Placement:
    """How a pipeline's slots are placed, and what its load has been."""

    is_spread: bool = False
    is_moving: bool = False
    """Whether the running attempt still has the other placement."""
    behind_since: float = math.inf
    """Since when several subtasks of a table have had rows waiting."""
    kept_up_since: float = math.inf
    needed_at: float = -math.inf
    """When it last had a backlog, or began an attempt."""
    paused_until: float = -math.inf
    calm_seconds: float = FIRST_CALM_SECONDS

    @property
    def deadline(self) -> float:
        """When a backlog will have lasted long enough. Checkpoints bring the other decisions."""
        return math.inf if self.is_spread else self.behind_since + BEHIND_SECONDS


def slots_per_process(plan: Plan, state: Placement) -> int:
    """How many slots to put in one process. A batch job or a UDF can keep an interpreter busy."""
    if not (endless := _endless_sources(plan)):
        return 1
    if _is_movable(plan):
        return 1 if state.is_spread else MAX_PARALLELISM
    needs_interpreters = any(source.runs_python for source in endless) and not _prints(plan)
    return 1 if plan.udf_files or needs_interpreters else 2


def follow(state: Placement, running: Execution | None, now: float) -> Placement:
    """Update the record of the pipeline's load, and decide whether it should move."""
    if running is None or running.ending:
        return replace(state, behind_since=math.inf, needed_at=now)
    if state.is_moving or now < state.paused_until:
        return state
    is_behind = any(
        table.spec.runs_python
        and not table.spec.rate_limit
        and sum(report.HasField("lowest_busy_us") for report in table.reports if report) > 1
        for table in running.tables.values()
    )
    if now > state.kept_up_since + _GAP_SECONDS:
        state = replace(state, behind_since=math.inf)
    if is_behind:
        state = replace(state, behind_since=min(state.behind_since, now), kept_up_since=math.inf)
    else:
        state = replace(state, kept_up_since=min(state.kept_up_since, now))
    if (
        is_behind
        and now >= state.behind_since + BEHIND_SECONDS
        and _is_movable(running.checkpoints.start.plan)
    ):
        return replace(state, is_spread=True, is_moving=not state.is_spread, needed_at=now)
    if state.is_spread and now >= state.needed_at + state.calm_seconds:
        calm_seconds = min(state.calm_seconds * _CALM_GROWTH, _LONGEST_CALM_SECONDS)
        return Placement(is_moving=True, calm_seconds=calm_seconds)
    return state


def give_up(state: Placement, now: float) -> Placement:
    """Abandon a move whose workers did not start. It is tried again after a pause."""
    return Placement(not state.is_spread, paused_until=now + FIRST_CALM_SECONDS)


def _is_movable(plan: Plan) -> bool:
    """Whether a move, which is a restart, would neither lose records nor print a header again."""
    endless = _endless_sources(plan)
    is_safe = all(source.can_replay for source in endless) and not _prints(plan)
    return is_safe and any(source.runs_python for source in endless) and not plan.udf_files


def _endless_sources(plan: Plan) -> list[Source]:
    return [n.source for n in plan.nodes if n.HasField("source") and not n.source.bounded]


def _prints(plan: Plan) -> bool:
    """Whether all of some sink's rows pass through one writer, as those for a terminal do."""
    edges = (edge for node in plan.nodes if node.HasField("sink") for edge in node.inputs)
    return plan.bare_select or any(edge.routing == Input.HASH and not edge.keys for edge in edges)
