"""Guesses how many rows a relation has, from the statistics of its tables."""

import math
from collections.abc import Iterable, Mapping

from tailrace.compiler.relations.aggregates import GroupAggregate
from tailrace.compiler.relations.base import Relation
from tailrace.compiler.relations.joins import Join
from tailrace.compiler.relations.ranking import TopN
from tailrace.compiler.relations.stateless import Project, Scan, Unnest
from tailrace.compiler.scalars import Column, Scalar
from tailrace.compiler.scalars.conditions import ORDERINGS, comparison_in, conjuncts, disjuncts

_UNKNOWN_ROWS, _ENDLESS_ROWS = 10**6, 10**9
_ITEMS_PER_LIST = 10
# The share of rows that a test keeps. No constant counts, so that editing one moves no join.
_SHARES = {
    **dict.fromkeys(("=", "IS", "IS NOT DISTINCT FROM", "LIKE", "ILIKE"), 0.1),
    **dict.fromkeys(("IN", "BETWEEN AND"), 0.2),
    **dict.fromkeys(ORDERINGS, 0.4),
}
_SHARE_OF_NEGATIONS, _SHARE_OF_OTHERS = 0.9, 0.5


class Estimates:
    """Row counts of relations. A table is asked for its statistics only once they are needed."""

    def __init__(self, earlier: Mapping[str, int]) -> None:
        """`earlier` has the `counts` of an earlier plan, which hold instead of the present ones."""
        self.counts: dict[str, int] = {}
        """The rows of each table and the values of each column that were used, by fingerprint."""
        self._earlier = earlier
        self._rows: dict[Relation, float] = {}
        self._values: dict[tuple[Relation, Column], float] = {}

    def rows(self, relation: Relation) -> float:
        """How many rows it has."""
        if relation not in self._rows:
            self._rows[relation] = max(self._count_rows(relation), 1)
        return self._rows[relation]

    def values(self, relation: Relation, column: Column) -> float:
        """How many different values a column could have, were there no filters."""
        if (relation, column) not in self._values:
            self._values[relation, column] = max(self._count_values(relation, column), 1)
        return self._values[relation, column]

    def table_rows(self, relation: Relation, column: Column) -> float:
        """The rows of the table that a column comes from."""
        while not isinstance(relation, Scan):
            if isinstance(relation, Project):
                column = next(iter(relation.outputs[column].reads), column)
            if not (holders := [each for each in relation.inputs if column in each.columns]):
                break
            relation = holders[0]
        return self.rows(relation)

    def _count_rows(self, relation: Relation) -> float:
        match relation:
            case Scan(bounded=False):
                return _ENDLESS_ROWS
            case Scan():
                if not (count := self._earlier.get(relation.fingerprint)):
                    count = relation.statistics().row_count
                return self._noted(relation.fingerprint, _UNKNOWN_ROWS if count is None else count)
            case Project(predicate=predicate):
                return self.rows(relation.input) * share_kept(predicate)
            case GroupAggregate(keys=keys):
                groups = math.prod(self.values(relation.input, key) for key in keys)
                return min(groups, self.rows(relation.input))
            case TopN(partitioning=partitioning, limit=limit) if not partitioning.keys:
                return limit
            case Unnest():
                return self.rows(relation.input) * _ITEMS_PER_LIST
            case Join(timing=None):
                return self._count_joined(relation)
        return sum(map(self.rows, relation.inputs))

    def _count_joined(self, join: Join) -> float:
        left, right = join.inputs
        pairs = self.rows(left) * self.rows(right) * share_kept(join.condition)
        pairs /= key_count(
            (min(self.values(left, key.left), self.values(right, key.right)) for key in join.keys),
            (self.table_rows(left, key.left) for key in join.keys),
            (self.table_rows(right, key.right) for key in join.keys),
        )
        kept = {"left": [left], "right": [right], "full": [left, right]}.get(join.kind, [])
        if join.kind in ("anti", "mark"):
            return self.rows(left)
        return (
            min(pairs, self.rows(left))
            if join.kind == "semi"
            else max([pairs, *map(self.rows, kept)])
        )

    def _count_values(self, relation: Relation, column: Column) -> float:
        if isinstance(relation, Scan):
            if not relation.bounded or column not in relation.stored:
                return self.rows(relation)
            count = self._earlier.get(column.fingerprint) or min(
                relation.statistics().distinct_counts.get(column.name, _ENDLESS_ROWS),
                int(self.rows(relation)),
            )
            return self._noted(column.fingerprint, count)
        if isinstance(relation, Project):
            reads = relation.outputs[column].reads
            return max((self.values(relation.input, each) for each in reads), default=1)
        holders = [each for each in relation.inputs if column in each.columns]
        return max((self.values(each, column) for each in holders), default=0) or self.rows(
            relation
        )

    def _noted(self, fingerprint: str, count: int) -> int:
        self.counts[fingerprint] = max(count, 1)
        return self.counts[fingerprint]


def key_count(values: Iterable[float], *tables: Iterable[float]) -> float:
    """How many keys a join has, given the values of each key column and each side's tables' rows.

    Several columns are taken to be the key of one table, and so not to be independent.
    """
    counts = list(values)
    smaller_table = min(max(side, default=1) for side in tables)
    return min(math.prod(counts), max([smaller_table, *counts]))


def share_kept(condition: Scalar | None) -> float:
    """The share of rows that meet a condition."""
    return math.prod(map(_share_of_part, conjuncts(condition)))


def _share_of_part(part: Scalar) -> float:
    if len(branches := disjuncts(part)) > 1:
        return 1 - math.prod(1 - share_kept(each) for each in branches)
    if not (comparison := comparison_in(part)):
        return _SHARE_OF_OTHERS
    share = _SHARES.get(comparison.operator, _SHARE_OF_NEGATIONS)
    return 1 - share if comparison.is_negated else share
