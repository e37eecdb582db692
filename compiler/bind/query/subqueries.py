"""Binds the subqueries in expressions as joins: EXISTS, IN, ANY, ALL and scalar subqueries."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Protocol

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.bind.aggregates.grouping import Grouping, distinct
from tailrace.compiler.bind.expressions.filters import conjunction, conjuncts, filtered
from tailrace.compiler.bind.expressions.names import (
    Bound,
    Nested,
    UnknownName,
    bound,
    refuse_inside,
    resolve,
)
from tailrace.compiler.bind.expressions.scope import Correlation, Field, Scope, TimeAttributes
from tailrace.compiler.bind.expressions.typing import to_scalar
from tailrace.compiler.bind.joins.from_clause import join_filtered
from tailrace.compiler.bind.joins.join import join
from tailrace.compiler.bind.tables.unions import check_width
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.aggregates import Function, GroupAggregate
from tailrace.compiler.relations.base import by_fingerprint
from tailrace.compiler.relations.joins import Interval, Join, JoinKind
from tailrace.compiler.relations.stateless import Extension, renamed
from tailrace.compiler.scalars import Column, Scalar, combine, digest, storable
from tailrace.compiler.scalars.templates import CALL_MARK
from tailrace.compiler.syntax.nodes import (
    other_parts,
    rewrite_children,
    start_of,
    without_parentheses,
)

_OPPOSITES: dict[type[exp.Expr], type[exp.Expr]] = {
    exp.EQ: exp.NEQ,
    exp.LT: exp.GTE,
    exp.GT: exp.LTE,
}
_OPPOSITES |= {opposite: kind for kind, opposite in _OPPOSITES.items()}
_DECIDING: dict[type[exp.Expr], Function] = {
    exp.GT: "min",
    exp.GTE: "min",
    exp.LT: "max",
    exp.LTE: "max",
}
_TOO_MANY = "error('A subquery that is used as a value has more than one row')"

Conditions = Callable[[Sequence[exp.Expr]], list[exp.Expr]]


class Binder(Protocol):
    """What subqueries need of the query binder."""

    def query(self, node: exp.Expr, outer: Scope | None = None) -> Scope: ...

    def table(self, node: exp.Expr) -> Scope: ...


def outer_values(select: exp.Expr, tables: Sequence[Scope], outer: Scope) -> Scope | None:
    """A table of the outer query's values that a subquery names, if it names any."""
    inner = _side_by_side(tables)
    aliases = {each.alias.lower() for each in select.expressions if isinstance(each, exp.Alias)}
    used: dict[Field, None] = {}
    for clause in select.iter_expressions():
        is_apart = clause.arg_key in ("from_", "with_") and not isinstance(clause.this, exp.Unnest)
        for column in () if is_apart else clause.find_all(exp.Column):
            is_aliased = clause.arg_key != "expressions" and column.parts[0].name.lower() in aliases
            if not (is_aliased or _named(column, inner)):
                used |= dict.fromkeys(_named(column, outer))
    columns = by_fingerprint(column for each in used for column in each.value.reads)
    if not used:
        return None
    tag = digest(
        "outer", outer.relation.fingerprint, [table.relation.fingerprint for table in tables]
    )
    distinct_values = GroupAggregate((outer.relation,), tuple(columns), of_outer_values=True)
    combinations, copies = renamed(distinct_values, tag)
    values = {column: copy.value for column, copy in copies.items()}
    fields = tuple(replace(each, value=each.value.inline(values), is_outer=True) for each in used)
    correlation = Correlation(combinations, {copy: column for column, copy in copies.items()})
    return Scope(combinations, fields, TimeAttributes(is_derived=True), correlation=correlation)


def names_outer(written: exp.Expr, tables: Sequence[Scope], outer: Scope) -> bool:
    """Whether an expression names a column that only the outer query has."""
    inner = _side_by_side(tables)
    columns = written.find_all(exp.Column)
    return any(_named(each, outer) and not _named(each, inner) for each in columns)


@contextmanager
def out_of_reach(tables: Sequence[Scope], problem: str, advice: str) -> Iterator[None]:
    """Say what the `problem` is if an unknown name is a column of these tables."""
    try:
        yield
    except UnknownName as unknown:
        if not any(_named(unknown.column, table) for table in tables):
            raise
        name = ".".join(part.name for part in unknown.column.parts)
        raise SqlError(f"'{name}' {problem}.", start_of(unknown.column), advice) from None


def _side_by_side(tables: Sequence[Scope]) -> Scope:
    return replace(tables[0], fields=tuple(each for table in tables for each in table.fields))


def _named(column: exp.Column, scope: Scope) -> list[Field]:
    first, second = [*(part.name.lower() for part in column.parts), ""][:2]
    qualified = [f for f in scope.fields if (f.table.lower(), f.name.lower()) == (first, second)]
    return qualified or [each for each in scope.fields if each.name.lower() == first]


def with_own_columns(outer: Scope, inner: Scope) -> tuple[Scope, dict[Column, Column]]:
    """Give a subquery columns of its own, and map the correlated ones to the outer query's."""
    tag = digest("inner", outer.relation.fingerprint, inner.relation.fingerprint)
    _, copies = renamed(inner.relation, tag)
    same = inner.correlation.outer_columns if inner.correlation else {}
    return inner.renamed(tag, may_be_missing=True), {copies[c]: same[c] for c in same}


class Subqueries:
    """Joins a query's rows with its subqueries. That only adds columns, except in `filter`."""

    def __init__(self, scope: Scope, binder: Binder) -> None:
        self.scope = scope
        self._binder = binder
        self._ungrouped: list[Scope] = []

    def regroup(self, groups: Scope) -> None:
        """Go on with the groups of the rows, after GROUP BY."""
        self._ungrouped, self.scope = [self.scope], groups

    def filter(self, parts: Sequence[exp.Expr], place: str) -> None:
        """Keep the rows that meet conditions which may have subqueries."""
        self.scope = filtered(self.scope, [part for part in parts if not part.find(Nested)], place)
        for part in (part for part in parts if part.find(Nested)):
            refuse_inside(part, place)
            is_negated = isinstance(part, exp.Not)
            test = without_parentheses(part.this) if is_negated else part
            if timed := self._timed("anti" if is_negated else "semi", test):
                self.scope = timed
            elif isinstance(test, exp.Exists):
                self._test("anti" if is_negated else "semi", self._inner(test.this), [])
            elif not is_negated and (found := _quantified(test)) and not found[3]:
                operands, comparison, nested, _ = found
                self._any("semi", [self.lift(each) for each in operands], comparison, nested)
            else:
                lifted = self.lift(part)
                self.scope = filtered(self.scope, [lifted], place)

    def _timed(self, kind: JoinKind, test: exp.Expr) -> Scope | None:
        if isinstance(test, exp.Exists):
            return _timed_join(kind, self.scope, test.this.query, [], self._binder.table)
        if isinstance(test, exp.In) and (found := _quantified(test)) and not test.this.find(Nested):
            operands, _, nested, _ = found
            return _timed_join(kind, self.scope, nested.query, operands, self._binder.table)
        return None

    def lift(self, resolved: exp.Expr) -> exp.Expr:
        """Join each subquery of an expression, and return a copy with a leaf in its place."""
        return self._lift(resolved.copy()) if resolved.find(Nested) else resolved

    def _lift(self, node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.Exists):
            return bound(self._test("mark", self._inner(node.this), []), node)
        if found := _quantified(node):
            operands, comparison, nested, is_all = found
            value = self._any("mark", [self._lift(each) for each in operands], comparison, nested)
            return exp.paren(exp.Not(this=bound(value, node))) if is_all else bound(value, node)
        if isinstance(node, Nested):
            _refuse_as_list(node)
            return bound(self._only_value(node), node)
        return rewrite_children(node, self._lift)

    def _inner(self, nested: exp.Expr) -> Scope:
        assert isinstance(nested, Nested)
        advice = "Group by the column itself, or aggregate in a subquery and test outside it."
        with out_of_reach(self._ungrouped, "is not a key of the outer query's GROUP BY", advice):
            return self._binder.query(nested.query, self.scope)

    def _any(
        self, kind: JoinKind, operands: list[exp.Expr], comparison: type[exp.Expr], nested: Nested
    ) -> Scalar:
        """True if some row compares so; else NULL if some comparison is; else false."""
        operands = [self._computed_once(each) for each in operands]
        inner = self._inner(nested)
        check_width(inner, len(operands), "it is compared with")
        values = [storable(each.value) for each in inner.fields]

        def compare(leaves: Sequence[exp.Expr]) -> list[exp.Expr]:
            pairs = zip(operands, leaves, strict=True)
            parts = [comparison(this=exp.paren(ours), expression=theirs) for ours, theirs in pairs]
            return [exp.or_(*parts)] if comparison is exp.NEQ and len(parts) > 1 else parts

        def unknown(leaves: Sequence[exp.Expr]) -> list[exp.Expr]:
            if len(operands) > 1:
                return [exp.Is(this=exp.paren(conjunction(compare(leaves))), expression=exp.Null())]
            return [exp.or_(leaves[0], exp.Is(this=exp.paren(operands[0]), expression=exp.Null()))]

        rows, candidates = inner, values
        is_updating = kind != "semi" or inner.relation.updating or self.scope.relation.updating
        if comparison in _DECIDING and is_updating:
            rows, candidates = _deciding_value(inner, values[0], operands[0], comparison)
        is_found = self._test(kind, rows, candidates, compare, nested)
        if kind != "mark":
            return is_found
        if len(values) == 1:  # Then only whether a value is NULL matters, which leaves two rows.
            values = [combine(f"{values[0].operand} IS NULL", pa.bool_(), values[0])]
        is_unknown = self._test(kind, inner, values, unknown, nested)
        template = (
            f"CASE WHEN {is_found.template} THEN true WHEN NOT {is_unknown.template} THEN false END"
        )
        return combine(template, pa.bool_(), is_found, is_unknown)

    def _computed_once(self, operand: exp.Expr) -> exp.Expr:
        """Compute an operand before the join if it is volatile or calls Python."""
        value = to_scalar(operand, "IN, ANY or ALL")
        if not (value.volatile or CALL_MARK in value.template):
            return operand
        computed = Extension(self.scope.relation)
        column = computed.column_for(value, "operand")
        self.scope = replace(self.scope, relation=computed.relation)
        return bound(column.value, operand)

    def _test(
        self,
        kind: JoinKind,
        inner: Scope,
        values: Sequence[Scalar],
        conditions: Conditions = lambda leaves: [],
        written: exp.Expr | None = None,
    ) -> Scalar:
        """Whether the subquery has a row whose `values` meet the conditions."""
        rows, results = distinct(inner, values)
        fields = tuple(Field("value", each) for each in results)
        right, same = with_own_columns(self.scope, replace(rows, fields=fields))
        leaves = [bound(each.value, written) for each in right.fields if written]
        self.scope = join(kind, self.scope, right, conditions(leaves), same)
        assert isinstance(self.scope.relation, Join)
        return self.scope.relation.mark.value

    def _only_value(self, nested: Nested) -> Scalar:
        inner = self._inner(nested)
        check_width(inner, 1, "a scalar subquery must have")
        value = storable(inner.fields[0].value)
        grouping = Grouping(inner, [Bound(this=each.value) for each in inner.correlated])
        count = grouping.aggregates.count()
        only = grouping.aggregates.add("min", value, value.type)
        fields = (Field("count", count), Field("value", only))
        right, same = with_own_columns(self.scope, replace(grouping.scope(), fields=fields))
        joined = join("left" if inner.correlation else "inner", self.scope, right, [], same)
        self.scope = replace(joined, fields=self.scope.fields)
        count, only = (each.value for each in right.fields)
        template = f"CASE WHEN {count.template} > 1 THEN {_TOO_MANY} ELSE {only.template} END"
        return replace(combine(template, only.type, count, only), passes_on=value.sample)


def _deciding_value(
    inner: Scope, value: Scalar, operand: exp.Expr, comparison: type[exp.Expr]
) -> tuple[Scope, list[Scalar]]:
    """A row is above some value if it is above the least, which spares comparing every pair."""
    if value.type == pa.string() != to_scalar(operand, "ANY or ALL").type:
        return inner, [value]  # It is cast to be compared, and has another order then.
    grouping = Grouping(inner, [Bound(this=each.value) for each in inner.correlated])
    extreme = grouping.aggregates.add(_DECIDING[comparison], value, value.type)
    return grouping.scope(), [extreme]


def _refuse_as_list(nested: Nested) -> None:
    """Refuse a subquery where it would stand for all its rows, and not for its only one."""
    if isinstance(nested.parent, exp.Any | exp.All):
        advice = "Write EXISTS (SELECT 1 FROM ... WHERE ...) with the test inside."
        raise SqlError("ANY and ALL follow only =, <>, <, <=, > or >=.", start_of(nested), advice)
    if isinstance(nested.parent, exp.Anonymous) and nested.parent.name.lower() == "array":
        advice = "Write (SELECT list(... ORDER BY ...) FROM ...)."
        raise SqlError("ARRAY(SELECT ...) is not supported.", start_of(nested), advice)


def _quantified(node: exp.Expr) -> tuple[list[exp.Expr], type[exp.Expr], Nested, bool] | None:
    """IN, ANY or ALL as an ANY: its operands, comparison and subquery, and whether to negate it."""
    comparison: type[exp.Expr]
    nested: exp.Expr
    other = node.args.get("query") if isinstance(node, exp.In) else node.args.get("expression")
    if isinstance(node, exp.In) and isinstance(other, Nested):
        comparison, nested, is_all = exp.EQ, other, False
    elif type(node) in _OPPOSITES and isinstance(other, exp.Any | exp.All):
        nested, is_all = without_parentheses(other.this), isinstance(other, exp.All)
        comparison = _OPPOSITES[type(node)] if is_all else type(node)
    else:
        return None
    if not isinstance(nested, Nested):
        return None
    is_row = isinstance(node.this, exp.Tuple) and comparison in (exp.EQ, exp.NEQ)
    return node.this.expressions if is_row else [node.this], comparison, nested, is_all


def _timed_join(
    kind: JoinKind,
    outer: Scope,
    query: exp.Expr,
    operands: Sequence[exp.Expr],
    bind_table: Callable[[exp.Expr], Scope],
) -> Scope | None:
    """Bind EXISTS or IN as an interval or window join, if its WHERE ties the two queries' times.

    None unless the subquery only filters one table, and a watermark can close the join. `operands`
    are those of IN, and EXISTS has none.
    """
    while isinstance(query, exp.Subquery) and not other_parts(query, ("this",)):
        query = query.this
    clauses = {name for name, _ in other_parts(query, ("distinct",))}
    if outer.relation.updating or clauses != {"expressions", "from_", "where"}:
        return None
    if any(isinstance(each, exp.Alias) for each in query.expressions) or (
        (unique := query.args.get("distinct")) and unique.args.get("on")
    ):
        return None
    table = query.args["from_"].this
    if any(_tests_a_subquery(node) for node in table.walk()):
        return None  # Binding it twice at each level of nesting would take exponential time.
    # Whatever is wrong or unusual here, the general way accepts it or says why not.
    with suppress(SqlError):
        joined = _joined(kind, outer, bind_table(table), query, operands)
        if joined and isinstance(join := joined.relation, Join):
            calls_python = join.condition and CALL_MARK in join.condition.template
            return joined if isinstance(join.timing, Interval) and not calls_python else None
    return None


def _tests_a_subquery(node: exp.Expr) -> bool:
    return isinstance(node, exp.Exists) or (isinstance(node, exp.In) and "query" in node.args)


def _joined(
    kind: JoinKind, outer: Scope, table: Scope, select: exp.Expr, operands: Sequence[exp.Expr]
) -> Scope | None:
    inner = table.renamed(digest("inner", outer.relation.fingerprint, table.relation.fingerprint))
    fields = (*inner.fields, *(replace(each, is_outer=True) for each in outer.fields))
    names = replace(inner, fields=fields, earlier_windows=(*inner.windows, *outer.windows))
    is_star = not operands and select.expressions == [exp.Star()]
    values = [] if is_star else [resolve(each, names) for each in select.expressions]
    for value in values:
        to_scalar(value, "SELECT")  # An aggregate would make a row out of none.
    conditions = [resolve(part, names) for part in conjuncts(select.args["where"].this)]
    if operands:
        if len(values) != len(operands):
            return None
        equalities: list[exp.Expr] = [
            exp.EQ(this=exp.paren(ours), expression=exp.paren(theirs))
            for ours, theirs in zip(operands, values, strict=True)
        ]
        # NOT IN also drops a row that might be equal, for all that NULL says.
        maybe = exp.Anonymous(this="coalesce", expressions=[conjunction(equalities), exp.true()])
        conditions += [maybe] if kind == "anti" else equalities
    return join_filtered(kind, outer, inner, conditions)
