"""Aggregate each row once, into a pane, instead of once for each window that holds it.

    AssignWindows -> WHERE -> aggregate    becomes    WHERE -> RejectLate -> aggregate

A step that reads the window's bounds has to see every copy of a row, so it and AssignWindows stay:

    other steps -> RejectLate -> AssignWindows -> those steps -> aggregate by window end
"""

from collections.abc import Sequence, Set
from dataclasses import replace

from tailrace.compiler.relations import Project, Relation, pass_through, transform, where
from tailrace.compiler.relations.windows import AssignWindows, RejectLate, WindowAggregate
from tailrace.compiler.rules.regroup import group_by_window_end
from tailrace.compiler.scalars import Column, Scalar

_Step = Scalar | dict[Column, Scalar]
"""A filter, or columns to compute."""


def share_panes(sinks: Sequence[Relation]) -> list[Relation]:
    return transform(
        sinks, lambda each, _: _place(each) if isinstance(each, WindowAggregate) else each
    )


def _place(aggregate: WindowAggregate) -> Relation:
    windowing = aggregate.windowing
    if windowing.window.tumbles:  # Its bounds are plain expressions.
        return aggregate.over(RejectLate((aggregate.input,), windowing))

    arguments = aggregate.reads(set(aggregate.columns))
    assign, steps = _steps_since_assignment(aggregate.input, arguments)
    per_row, per_window = _divide(steps, {windowing.start, windowing.end})
    on_time = RejectLate((_apply(per_row, assign.input),), windowing)
    if not per_window and arguments <= set(on_time.columns):
        return aggregate.over(on_time)
    return group_by_window_end(
        replace(aggregate, inputs=(_apply(per_window, assign.over(on_time)),)), windowing.lag_us
    )


def _steps_since_assignment(
    relation: Relation, arguments: Set[Column]
) -> tuple[AssignWindows, list[_Step]]:
    """The AssignWindows behind a relation, and the steps after it that the arguments need."""
    needed = set(arguments)
    steps: list[_Step] = []
    while isinstance(relation, Project):
        computed = {
            column: value
            for column, value in relation.outputs.items()
            if column in needed and value.column != column
        }
        steps += filter(None, [computed, relation.predicate])
        needed = set(relation.reads(needed))
        relation = relation.input
    assert isinstance(relation, AssignWindows)
    return relation, steps[::-1]


def _divide(steps: list[_Step], bounds: Set[Column]) -> tuple[list[_Step], list[_Step]]:
    """The steps that can be done once for a row, and those to do for each of its windows."""
    per_row: list[_Step] = []
    per_window: list[_Step] = []
    varying = set(bounds)

    def varies(value: Scalar) -> bool:
        return value.volatile or not varying.isdisjoint(value.reads)

    for index, step in enumerate(steps):
        if isinstance(step, Scalar):
            if varies(step):  # Nothing after this filter may run on the rows that it removes.
                return per_row, per_window + steps[index:]
            per_row.append(step)
        else:
            later = {column: value for column, value in step.items() if varies(value)}
            varying.update(later)
            per_row.append({column: step[column] for column in step if column not in later})
            per_window += filter(None, [later])
    return per_row, per_window


def _apply(steps: list[_Step], relation: Relation) -> Relation:
    for step in steps:
        if isinstance(step, Scalar):
            relation = where(relation, step)
        elif step:
            relation = Project((relation,), pass_through(relation.columns) | step)
    return relation
