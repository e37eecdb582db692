"""Merges a Project into the one that reads it, since each costs a call into DuckDB per batch.

SELECT x + 1 FROM (SELECT a * 2 AS x FROM t WHERE p)    becomes    SELECT (a * 2) + 1 FROM t WHERE p
"""

from collections import Counter
from collections.abc import Sequence

from tailrace.compiler.relations.base import Relation, inputs_first, transform
from tailrace.compiler.relations.stateless import LONGEST_TEMPLATE, Project
from tailrace.compiler.scalars import only_if


def fuse_projects(sinks: Sequence[Relation]) -> list[Relation]:
    """Merge each pair of adjacent Projects, where that changes no result."""
    readers = Counter(upstream for each in inputs_first(sinks) for upstream in each.inputs)

    def fuse(outer: Relation, original: Relation) -> Relation:
        if isinstance(outer, Project) and isinstance(inner := outer.input, Project):
            is_shared = readers[original.input] > 1
            if not is_shared or _only_picks(inner):
                return _fused(outer, inner) or outer
        return outer

    return transform(sinks, fuse)


def _only_picks(project: Project) -> bool:
    return not project.predicate and all(value.column for value in project.outputs.values())


def _fused(outer: Project, inner: Project) -> Project | None:
    picks = Counter(value.column for value in outer.outputs.values())
    if any(value.volatile and picks[column] > 1 for column, value in inner.outputs.items()):
        return None
    computed = [value for value in outer.outputs.values() if not value.column]
    if not all(inner.can_inline(value) for value in filter(None, [outer.predicate, *computed])):
        return None

    predicate = outer.predicate and outer.predicate.inline(inner.outputs)
    if predicate and inner.predicate:
        # DuckDB may test the two sides of an AND in either order.
        predicate = only_if(inner.predicate, predicate)
        if len(predicate.template) > LONGEST_TEMPLATE:
            return None
    outputs = {column: value.inline(inner.outputs) for column, value in outer.outputs.items()}
    return Project(inner.inputs, outputs, predicate or inner.predicate)
