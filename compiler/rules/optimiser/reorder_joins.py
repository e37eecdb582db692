"""Orders inner joins so that they store few rows, and no cross product that has a key.

    (a CROSS JOIN b) JOIN c ON a.x = c.x AND b.y = c.y    becomes    (a JOIN c) JOIN b

Each join stores both its sides, so an order costs the rows of its intermediate results. The search
is greedy: it joins the two connected parts with the smallest result, until one is left. The written
order stays unless it has more cross products, or costs clearly more.
"""

import itertools
import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from tailrace.compiler.relations.base import Relation, inputs_first, transform
from tailrace.compiler.relations.joins import Join, JoinKey
from tailrace.compiler.relations.stateless import Extension, Project, pass_through, renamed, where
from tailrace.compiler.rules.identify import identify
from tailrace.compiler.rules.optimiser.context import Context, is_plain, is_regular
from tailrace.compiler.rules.optimiser.estimates import Estimates, key_count, share_kept
from tailrace.compiler.rules.optimiser.join_conditions import with_conditions
from tailrace.compiler.scalars import Column, Scalar, digest
from tailrace.compiler.scalars.conditions import (
    all_of,
    can_fail,
    conjuncts,
    value_can_fail,
    without_errors,
)

_CLEARLY_MORE = 1.5

_Order = int | tuple["_Order", "_Order"]
"""A table's number, or the two sides of a join."""


def reorder_joins(sinks: Sequence[Relation], context: Context) -> list[Relation]:
    """Reorder each largest tree of inner joins, and note the joins that stay in their order."""
    names = _inner_joins(sinks)
    context.survey(sinks)
    tops = _trees([join for join in names if names[join] not in context.in_order_before], context)
    roots = set(tops.values())
    inside: set[Relation] = set()
    moved: set[Relation] = set()

    def changed(relation: Relation, original: Relation) -> Relation:
        if original in tops:
            inside.add(relation)
        elif original in roots and (better := _reordered(relation, inside, context)):
            moved.add(original)
            return better
        return relation

    sinks = transform(sinks, changed)
    changed_names = {name for join, name in names.items() if tops.get(join, join) in moved}
    context.in_order = set(names.values()) - changed_names
    return sinks


def _inner_joins(sinks: Sequence[Relation]) -> dict[Join, str]:
    """Each inner join, after its inputs, with a fingerprint that no edit of a filter changes."""
    relations = inputs_first(sinks)
    if sum(is_regular(each, "inner") for each in relations) < 2:
        return {}
    return {
        join: twin.identity.stored.unfiltered
        for join, twin in zip(relations, inputs_first(identify(sinks)), strict=True)
        if is_regular(join, "inner") and twin.identity
    }


def _trees(joins: Sequence[Join], context: Context) -> dict[Relation, Join]:
    """For each join or Project inside a tree of these joins, the last join of that tree."""
    tops: dict[Relation, Join] = {}
    before_failing_key: set[Relation] = set()
    for join in reversed(joins):
        for side in join.inputs:
            steps, below = _join_behind(side, context)
            if below is None or below not in joins:
                continue
            # Another order computes a key for rows that `below` takes out. If the key can fail,
            # only a cross product is worth that, and a subquery's joins must still guard it.
            is_risky = any(value_can_fail(v) for step in steps for v in step.outputs.values())
            if is_risky and not _has_product(below, context):
                continue
            if is_risky or join in before_failing_key:
                if any(_is_select_list(step, join) for step in steps):
                    continue
                before_failing_key.add(below)
            tops |= dict.fromkeys([*steps, below], tops.get(join, join))
    return tops


def _join_behind(rows: Relation, context: Context) -> tuple[list[Project], Join | None]:
    """The projections that end in these rows, and the open inner join that they read, if any."""
    steps: list[Project] = []
    while is_plain(rows) and context.is_open(rows):
        has_constant = not all(value.reads for value in rows.outputs.values())
        if has_constant or (rows.predicate and can_fail(rows.predicate)):
            return steps, None
        steps.append(rows)
        rows = rows.input
    return steps, rows if is_regular(rows, "inner") and context.is_open(rows) else None


def _has_product(join: Join, context: Context) -> bool:
    below = (_join_behind(side, context)[1] for side in join.inputs)
    return not join.keys or any(_has_product(each, context) for each in below if each)


def _is_select_list(step: Project, reader: Join) -> bool:
    """Whether it ends a subquery. Within one FROM clause, a Project only filters or adds keys."""
    added = set(step.columns) - set(step.input.columns)
    return not step.predicate and added <= set(reader.outputs)


def _reordered(join: Relation, inside: Set[Relation], context: Context) -> Relation | None:
    """The tree that ends in this join in a better order, if there is one."""
    assert isinstance(join, Join)
    graph = _JoinGraph(inside)
    written, values = graph.add_join(join)
    if graph.has_key_of_several_tables:
        return None
    search = _Search(graph, context.estimates)
    had, best = search.part_for(written), search.best()
    is_cheaper = best.cost * _CLEARLY_MORE < had.cost and not context.has_ttl
    if not (best.products < had.products or (best.products == had.products and is_cheaper)):
        return None
    rows = replace(graph.build(best.order, is_last=True)[0], identity=join.identity)
    outputs = {column: values[column] for column in join.columns}
    for test in graph.last_tests:
        rows = where(rows, test)
    return Project((rows,), outputs)


@dataclass
class _Equal:
    """Columns that must be equal, by the number of their table."""

    columns: dict[int, list[Column]]
    nulls_match: bool

    def among(self, tables: frozenset[int]) -> list[Column]:
        """Those to compare with other tables'. A join among these tables has made them all one."""
        held = [self.columns[number] for number in sorted(tables & self.columns.keys())]
        return held[0][:1] if len(held) > 1 else held[0] if held else []


@dataclass
class _JoinGraph:
    """The tables and conditions of a tree of inner joins, in terms of those tables' columns."""

    inside: Set[Relation]
    """The joins and Projects between the tables and the last join."""
    tables: list[Extension] = field(default_factory=list)
    equals: list[_Equal] = field(default_factory=list)
    tests: list[Scalar] = field(default_factory=list)
    """None of them can fail."""
    last_tests: list[Scalar] = field(default_factory=list)
    """Those that can, in their order. They get only rows that all the joins have passed."""
    has_key_of_several_tables: bool = False
    """As in `a.x + b.y = c.z`, which only some orders can use as a key."""
    _owners: dict[Column, int] = field(default_factory=dict)

    def add_join(self, join: Join) -> tuple[_Order, dict[Column, Scalar]]:
        """Add a join's tables. Returns their written order, and the value of each column."""
        (left, ours), (right, theirs) = map(self._add, join.inputs)
        values = {**ours, **theirs}
        for key in join.keys:
            self._equate(values[key.left], values[key.right], key.nulls_match)
        self._add_tests(join.condition, values)
        return (left, right), values

    def tables_of(self, test: Scalar) -> frozenset[int]:
        return frozenset(self._owners[column] for column in test.reads)

    def build(self, order: _Order, *, is_last: bool = False) -> tuple[Relation, frozenset[int]]:
        """The joins of an order, and the tables in them."""
        if isinstance(order, int):
            rows, own = self.tables[order].relation, frozenset([order])
            test = all_of(each for each in self.tests if self.tables_of(each) == own)
            return where(rows, test) if test else rows, own
        (left, ours), (right, theirs) = map(self.build, order)
        keys = [
            JoinKey(*pair, equal.nulls_match)
            for equal in self.equals
            for pair in itertools.product(equal.among(ours), equal.among(theirs))
        ]
        tests = self.tests_between(ours, theirs, is_last=is_last)
        tests += [each for each in self.tests if is_last and not each.reads]
        join = Join((left, right), "inner", tuple(keys), (*left.columns, *right.columns))
        return with_conditions(join, tests), ours | theirs

    def tests_between(
        self, ours: frozenset[int], theirs: frozenset[int], *, is_last: bool = False
    ) -> list[Scalar]:
        """The tests that the join of two parts is the first to have all the columns of."""
        both = ours | theirs
        return [
            test
            for test, read, is_copy in self._early_tests
            if read <= both and read & ours and read & theirs and not (is_copy and is_last)
        ]

    @cached_property
    def _early_tests(self) -> list[tuple[Scalar, frozenset[int], bool]]:
        """Each test that cannot fail, its tables, and whether it is a copy of one that can."""
        parts = (part for test in self.last_tests for part in conjuncts(test))
        copies = list(filter(None, map(without_errors, parts)))
        return [
            (test, self.tables_of(test), tests is copies)
            for tests in (self.tests, copies)
            for test in tests
        ]

    def _add(self, rows: Relation) -> tuple[_Order, Mapping[Column, Scalar]]:
        if rows not in self.inside:
            return self._add_table(rows)
        if isinstance(rows, Join):
            return self.add_join(rows)
        assert isinstance(rows, Project)
        order, values = self._add(rows.input)
        self._add_tests(rows.predicate, values)
        return order, {column: value.inline(values) for column, value in rows.outputs.items()}

    def _add_table(self, rows: Relation) -> tuple[_Order, Mapping[Column, Scalar]]:
        number, values = len(self.tables), pass_through(rows.columns)
        if not self._owners.keys().isdisjoint(rows.columns):  # A view has read the same table.
            rows, copies = renamed(rows, digest("table", number, rows.fingerprint))
            values = {column: copy.value for column, copy in copies.items()}
        self.tables.append(Extension(rows))
        self._owners |= dict.fromkeys(rows.columns, number)
        return number, values

    def _add_tests(self, condition: Scalar | None, values: Mapping[Column, Scalar]) -> None:
        parts = [part.inline(values) for part in conjuncts(condition)]
        self.tests += [part for part in parts if not can_fail(part)]
        self.last_tests += filter(None, [all_of(filter(can_fail, parts))])

    def _equate(self, left: Scalar, right: Scalar, nulls_match: bool) -> None:
        members = []
        for value in (left, right):
            number, *others = self.tables_of(value)
            if others:
                self.has_key_of_several_tables = True
                return
            members.append((number, self.tables[number].column_for(value, "key")))
        merged = _Equal({}, nulls_match)
        for equal in list(self.equals):
            held = [(number, c) for number, columns in equal.columns.items() for c in columns]
            if equal.nulls_match == nulls_match and set(held) & set(members):
                self.equals.remove(equal)
                members = held + members
        for number, column in dict.fromkeys(members):
            merged.columns.setdefault(number, []).append(column)
        self.equals.append(merged)


@dataclass(frozen=True)
class _Part:
    """Some tables, joined in some order."""

    order: _Order
    tables: frozenset[int]
    rows: float
    cost: float = 0
    """The rows that its joins store, other than those of the tables themselves."""
    products: int = 0
    """How many of its joins have no key."""


class _Search:
    def __init__(self, graph: _JoinGraph, estimates: Estimates) -> None:
        self._graph, self._estimates = graph, estimates
        self._tables = tables = [each.relation for each in graph.tables]
        # The table with the fewest values is taken to have all that the others refer to.
        self._value_counts = [
            min(estimates.values(tables[n], columns[0]) for n, columns in equal.columns.items())
            for equal in graph.equals
        ]
        self._joins: dict[tuple[_Order, _Order], _Part] = {}

    def part_for(self, order: _Order) -> _Part:
        if isinstance(order, int):
            return _Part(order, frozenset([order]), self._estimates.rows(self._tables[order]))
        return self._joined(*map(self.part_for, order))

    def best(self) -> _Part:
        def rank(pair: tuple[_Part, _Part]) -> tuple[int, float]:
            joined = self._joined(*pair)
            return joined.products - sum(each.products for each in pair), joined.rows

        parts = [self.part_for(number) for number in range(len(self._tables))]
        while len(parts) > 1:
            left, right = min(itertools.combinations(parts, 2), key=rank)
            parts = [self._joined(left, right) if p is left else p for p in parts if p is not right]
        return parts[0]

    def _joined(self, left: _Part, right: _Part) -> _Part:
        order, sides = (left.order, right.order), (left, right)
        if order not in self._joins:
            keys = [
                (count, equal)
                for count, equal in zip(self._value_counts, self._graph.equals, strict=True)
                if all(side.tables & equal.columns.keys() for side in sides)
            ]
            tables = ([self._table_rows(equal, side) for _, equal in keys] for side in sides)
            rows = left.rows * right.rows / key_count((count for count, _ in keys), *tables)
            rows *= math.prod(map(share_kept, self._graph.tests_between(left.tables, right.tables)))
            cost = sum(side.cost + side.rows * (len(side.tables) > 1) for side in sides)
            products = left.products + right.products + (not keys)
            tables_in_it = left.tables | right.tables
            self._joins[order] = _Part(order, tables_in_it, max(rows, 1), cost, products)
        return self._joins[order]

    def _table_rows(self, equal: _Equal, side: _Part) -> float:
        return min(
            self._estimates.table_rows(self._tables[number], equal.columns[number][0])
            for number in side.tables & equal.columns.keys()
        )
