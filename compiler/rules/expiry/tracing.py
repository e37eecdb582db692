"""Where a step's key is in the rows of later relations."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

import pyarrow as pa

from tailrace.compiler.relations import Project, Relation
from tailrace.compiler.scalars import Column, Scalar, uncast


@dataclass(frozen=True)
class Trace:
    """What a relation's columns have to do with some earlier keys."""

    copies: Mapping[Column, Column]
    """The columns that hold one of the first step's keys, each with that key."""
    determined: Set[Column] = frozenset()
    """The columns that depend only on the key of the last step."""

    def holders(self, keys: Sequence[Column], among: Sequence[Column]) -> list[Column]:
        """For each key, a column that holds it. Keys that none of them holds are left out."""
        holder = {self.copies[column]: column for column in among if column in self.copies}
        return [holder[key] for key in keys if key in holder]


def through(relation: Relation, inputs: Sequence[Trace]) -> Trace:
    """The trace of a relation, given that of each input."""
    first, *others = inputs
    copies = {c: k for c, k in first.copies.items() if all(t.copies.get(c) == k for t in others)}
    determined = set(first.determined).intersection(*(each.determined for each in others))
    if not isinstance(relation, Project):
        return Trace(copies, determined)
    outputs = relation.outputs.items()
    return Trace(
        {c: copies[v.reads[0]] for c, v in outputs if _hashes_alike(v) and v.reads[0] in copies},
        {c for c, v in outputs if not v.volatile and determined.issuperset(v.reads)},
    )


def _hashes_alike(value: Scalar) -> bool:
    """Whether it is a column, perhaps after a cast that leaves its hash as it is."""
    if not (column := uncast(value)):
        return False
    before, after = column.type, value.type
    is_time = pa.types.is_date(before) or pa.types.is_timestamp(before)
    return bool(
        before == after
        or (pa.types.is_integer(before) and pa.types.is_integer(after))
        or (is_time and pa.types.is_timestamp(after))
    )
