"""Stores the volatile values of updating rows, so that a retraction repeats its row's values.

Project(a, random())    becomes    Memoize(r = random()) -> Project(a, r)
"""

from collections.abc import Mapping, Sequence

from tailrace.compiler.relations.base import Relation, only, transform_each
from tailrace.compiler.relations.changes import Memoize
from tailrace.compiler.relations.stateless import Project, where
from tailrace.compiler.scalars import Column, Scalar, digest


def memoize_volatile(sinks: Sequence[Relation]) -> list[Relation]:
    """Put a Memoize before each Project that computes a volatile value of updating rows."""
    return transform_each(sinks, Project, _memoizing)


def _memoizing(project: Project) -> Relation:
    if not (project.input.updating and any(value.volatile for value in project.scalars)):
        return project
    read = project.reads(set(project.columns))
    rows, passed = project.input, only(project.input.columns, read)
    if predicate := project.predicate:
        if predicate.volatile:
            is_kept = Column(
                digest("kept", rows.fingerprint, predicate.template), "kept", predicate.type
            )
            rows, predicate = Memoize((rows,), passed, {is_kept: predicate}), is_kept.value
        rows = where(rows, predicate)
    volatile: Mapping[Column, Scalar] = {c: v for c, v in project.outputs.items() if v.volatile}
    if volatile:
        rows = Memoize((rows,), passed, volatile)
    outputs = {c: c.value if c in volatile else value for c, value in project.outputs.items()}
    return Project((rows,), outputs)
