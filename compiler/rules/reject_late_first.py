"""Tests lateness before a row is copied into its windows, so that a late row counts in none.

AssignWindows -> UNNEST, lookups, ... -> RejectLate by window end
    becomes    RejectLate by window -> AssignWindows -> UNNEST, lookups, ...
"""

from collections.abc import Sequence

from tailrace.compiler.relations.base import Relation, transform_each
from tailrace.compiler.relations.joins import Join, Lookup
from tailrace.compiler.relations.stateless import Project, Unnest
from tailrace.compiler.relations.windows import AssignWindows, RejectLate
from tailrace.compiler.scalars import Column


def reject_late_first(sinks: Sequence[Relation]) -> list[Relation]:
    """Move each RejectLate on a window's end to before its AssignWindows."""
    return transform_each(sinks, RejectLate, _moved)


def _moved(guard: RejectLate) -> Relation:
    steps: list[Relation] = []
    rows, time = guard.input, guard.windowing.time
    while earlier := _before(rows, time):
        steps.append(rows)
        rows, time = rows.input, earlier
    if not isinstance(rows, AssignWindows):
        return guard
    windowing = rows.windowing
    awaits_the_end = (time, guard.windowing.lag_us) == (windowing.end, windowing.lag_us - 1)
    if not (awaits_the_end and guard.windowing.window.size_us == 1):
        return guard
    rows = rows.over(RejectLate((rows.input,), windowing))
    for step in reversed(steps):
        rows = step.over(rows)
    return rows


def _before(step: Relation, column: Column) -> Column | None:
    """What the column is called before a relation that takes each row by itself."""
    if isinstance(step, Project):
        return step.outputs[column].column
    is_lookup = isinstance(step, Join) and isinstance(step.timing, Lookup)
    return column if is_lookup or isinstance(step, Unnest) else None
