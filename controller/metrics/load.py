"""How hard each step of a dataflow worked between two readings of its tasks' meters."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from tailrace.protos.control_pb2 import TaskStatistics
from tailrace.protos.plan_pb2 import Plan

Readings = Mapping[tuple[str, int], TaskStatistics]
"""By step and subtask."""


@dataclass(frozen=True)
class StepLoad:
    """The load of a chain, over all its subtasks.

    Rows count from the attempt's start. `busy` and the fields after it are shares of time.
    """

    name: str
    table: str | None = None
    """The one that it reads, if it is a source."""
    nodes: tuple[str, ...] = ()
    subtasks: int = 1
    rows_in: int = 0
    rows_out: int = 0
    rows_in_per_second: float = 0.0
    rows_out_per_second: float = 0.0
    busy: float = 0.0
    busiest: float = 0.0
    back_pressured: float = 0.0
    behind: float = 0.0
    """Of the subtask that most often had rows waiting to be read."""


def readings_of(tasks: Iterable[TaskStatistics]) -> Readings:
    """Index the statistics of tasks by their chain and subtask."""
    return {(task.nodes[0], task.subtask): task for task in tasks}


def step_loads(plan: Plan, earlier: Readings, later: Readings) -> list[StepLoad]:
    """Return the chains' loads in plan order. A task with no earlier reading counts from zero."""
    spans = defaultdict(list)
    for key, task in later.items():
        before = earlier.get(key, TaskStatistics())
        if task.elapsed_seconds > before.elapsed_seconds:
            spans[key[0]].append((before, task))
    return [
        _load(node.id, node.source.table.name or None, spans[node.id])
        for node in plan.nodes
        if node.id in spans
    ]


def _load(
    name: str, table: str | None, spans: list[tuple[TaskStatistics, TaskStatistics]]
) -> StepLoad:
    def per_second(field: str) -> list[float]:
        return [
            (getattr(end, field) - getattr(start, field))
            / (end.elapsed_seconds - start.elapsed_seconds)
            for start, end in spans
        ]

    def shares(field: str) -> list[float]:
        # A poll is counted when it returns, so a long one may bring time from before the span.
        return [min(share, 1.0) for share in per_second(field)]

    busy = shares("busy_seconds")
    return StepLoad(
        name,
        table,
        nodes=tuple(spans[0][1].nodes),
        subtasks=len(spans),
        rows_in=sum(end.rows_in for _, end in spans),
        rows_out=sum(end.rows_out for _, end in spans),
        rows_in_per_second=sum(per_second("rows_in")),
        rows_out_per_second=sum(per_second("rows_out")),
        busy=fmean(busy),
        busiest=max(busy),
        back_pressured=fmean(shares("blocked_seconds")),
        behind=max(shares("behind_seconds")),
    )
