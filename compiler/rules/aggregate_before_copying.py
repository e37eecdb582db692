"""Aggregates each batch before its rows are copied into their grouping sets.

    sum(v) GROUP BY ROLLUP (a, b)

makes three copies of every row. With `sum(v) GROUP BY a, b` first, it copies only those partial
sums. The state stays the same.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from tailrace.compiler.relations.aggregates import GroupAggregate, PartialAggregate
from tailrace.compiler.relations.base import Relation, inputs_first, transform
from tailrace.compiler.relations.stateless import Project, Union, Unnest, pass_through
from tailrace.compiler.rules.optimiser.context import projections
from tailrace.compiler.scalars import Column, Scalar

# A key that is NULL in the copies whose set lacks it. It cannot fail, so no row needs its origin.
_MASKED_KEY = re.compile(r"CASE WHEN \0\w+\0 IN \([\d, ]+\) THEN \0\w+\0 END")

_Outputs = dict[Column, Scalar]


def aggregate_before_copying(sinks: Sequence[Relation]) -> list[Relation]:
    """Give a partial aggregate to each GroupAggregate's grouping sets, ahead of their copies."""
    readers = Counter(upstream for each in inputs_first(sinks) for upstream in each.inputs)
    shared: set[Relation] = set()

    def changed(relation: Relation, original: Relation) -> Relation:
        if isinstance(relation, GroupAggregate) and relation.can_take_partials:
            relation = _with_partials(relation, lambda each: each not in shared)
        if readers[original] > 1:
            shared.add(relation)
        return relation

    return transform(sinks, changed)


def _with_partials(aggregate: GroupAggregate, is_own: Callable[[Relation], bool]) -> Relation:
    tail, below = projections(aggregate.input, is_own)
    outputs = pass_through(aggregate.columns)
    branches, is_any_early = [], False
    for branch in below.inputs if isinstance(below, Union) and is_own(below) else [below]:
        steps, rows = projections(branch, is_own)
        partials = None
        if isinstance(rows, Unnest) and is_own(rows) and is_own(rows.input):
            partials = _before_copies(aggregate, rows, [*steps, *tail])
            is_any_early |= partials is not None
        if partials is None:
            rows = _through(branch, [dict(step.outputs) for step in tail])
            partials = PartialAggregate((rows,), aggregate.keys, aggregate.accumulators)
        branches.append(Project((partials,), outputs))
    if not is_any_early:
        return aggregate
    rows = Union(tuple(branches)) if branches[1:] else branches[0]
    return replace(aggregate, inputs=(rows,), fingerprint_as_written=aggregate.fingerprint)


def _before_copies(
    aggregate: GroupAggregate, copies: Unnest, steps: Sequence[Project]
) -> Relation | None:
    """The aggregate's keys and partial results, unless `copies` and `steps` do anything else."""
    rows = copies.input
    if not isinstance(rows, Project):
        return None
    lists = {each: rows.outputs[each] for each in copies.items.values()}
    if any(value.reads or value.volatile for value in lists.values()):
        return None

    # Each step is split into what is the same in all of a row's copies, and what is not.
    early: list[_Outputs] = []
    late: list[_Outputs] = []
    varying: set[Column] = set(copies.columns) - set(copies.passed)
    carried: _Outputs = {}
    for step in steps:
        late.append({c: v for c, v in step.outputs.items() if varying.intersection(v.reads)})
        if not all(v.column or _MASKED_KEY.fullmatch(v.template) for v in late[-1].values()):
            return None
        carried |= pass_through(c for v in late[-1].values() for c in v.reads if c not in varying)
        if any(step.outputs.get(column, value) != value for column, value in carried.items()):
            return None
        varying = set(late[-1])
        early.append({c: v for c, v in step.outputs.items() if c not in varying} | carried)
    if varying.intersection(each.argument for each in aggregate.accumulators):
        return None
    carried |= pass_through(key for key in aggregate.keys if key not in varying)

    before = _through(rows.narrowed(set(copies.passed)), early)
    partials = PartialAggregate((before,), tuple(carried), aggregate.accumulators)
    passed = pass_through(partials.columns)
    copied = replace(copies, inputs=(Project((partials,), passed | lists),), passed=tuple(passed))
    return _through(copied, [passed | outputs for outputs in late])


def _through(rows: Relation, steps: Sequence[_Outputs]) -> Relation:
    for outputs in steps:
        rows = Project((rows,), outputs)
    return rows
