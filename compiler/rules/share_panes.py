"""Aggregates each row once, into a pane, instead of once for each window that holds it.

    AssignWindows -> WHERE -> aggregate    becomes    WHERE -> RejectLate -> aggregate

A step that reads the window's bounds has to see every copy of a row, so it and AssignWindows stay:

    other steps -> RejectLate -> AssignWindows -> those steps -> aggregate by window end

Sessions are likewise aggregated as their rows come, unless a step needs their bounds.
"""

from collections.abc import Sequence, Set
from dataclasses import replace

from tailrace.compiler.relations.base import Relation, transform_each
from tailrace.compiler.relations.stateless import Extension, Project, pass_through, where
from tailrace.compiler.relations.windows import (
    AssignSessions,
    AssignWindows,
    RejectLate,
    WindowAggregate,
    Windowing,
    group_by_window_end,
)
from tailrace.compiler.scalars import Column, Scalar, only_if

_Step = Scalar | dict[Column, Scalar]
"""A filter, or columns to compute."""


def share_panes(sinks: Sequence[Relation]) -> list[Relation]:
    """Rewrite each WindowAggregate to read rows that have not been copied into windows."""
    return transform_each(sinks, WindowAggregate, _place)


def _place(aggregate: WindowAggregate) -> Relation:
    windowing = aggregate.windowing
    if windowing.window.is_session:
        return _place_sessions(aggregate)
    if windowing.window.is_arithmetic:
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


def _place_sessions(aggregate: WindowAggregate) -> Relation:
    windowing = aggregate.windowing
    if windowing.end not in aggregate.input.columns:  # GROUP BY forms them.
        timing = Windowing.instants(windowing.time, windowing.lag_us)
        return aggregate.over(RejectLate((aggregate.input,), timing))

    arguments, bounds = aggregate.reads(set(aggregate.columns)), {windowing.start, windowing.end}
    assign, steps = _steps_since_assignment(aggregate.input, arguments)
    per_row, per_window = _divide(steps, bounds)
    if per_window or arguments & bounds or not set(windowing.partition or ()) <= {*aggregate.keys}:
        return group_by_window_end(aggregate)
    rows, is_kept = _marked(per_row, assign.input)
    if is_kept is None:
        return aggregate.over(rows)
    keys = tuple(dict.fromkeys([*aggregate.keys, is_kept]))
    return where(replace(aggregate, inputs=(rows,), keys=keys), is_kept.value)


def _marked(steps: list[_Step], relation: Relation) -> tuple[Relation, Column | None]:
    """Apply the steps, but only mark the rows that pass: the others still prolong a session."""
    is_kept: Column | None = None

    def if_kept(value: Scalar) -> Scalar:
        return only_if(is_kept.value, value) if is_kept else value

    for step in steps:
        if isinstance(step, Scalar):
            tested = Extension(relation)
            is_kept = tested.column_for(if_kept(step), "kept")
            relation = tested.relation
        else:
            relation = _apply([{column: if_kept(step[column]) for column in step}], relation)
    return relation, is_kept


def _steps_since_assignment(
    relation: Relation, arguments: Set[Column]
) -> tuple[Relation, list[_Step]]:
    """What gave a relation's rows their bounds, and the steps after it that the arguments need."""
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
    assert isinstance(relation, AssignWindows | AssignSessions)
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
