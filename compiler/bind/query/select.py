"""Binds one SELECT over the scope of its FROM clause."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.bind.aggregates.grouping import (
    Grouping,
    GroupingSets,
    Keys,
    SelectItem,
    distinct,
    has_aggregate,
    key_sets,
)
from tailrace.compiler.bind.aggregates.over import OverSpec, lift_windows
from tailrace.compiler.bind.expressions.filters import conjuncts, filtered
from tailrace.compiler.bind.expressions.names import (
    Aliases,
    Nested,
    UnknownName,
    bound,
    refuse_inside,
    resolve,
)
from tailrace.compiler.bind.expressions.sampled_uses import note_in_star, with_sample
from tailrace.compiler.bind.expressions.scope import Field, Scope
from tailrace.compiler.bind.expressions.typing import is_aggregate, to_scalar
from tailrace.compiler.bind.expressions.unnest import lift_unnests
from tailrace.compiler.bind.query.ordering import (
    item_or_value,
    numbered_between,
    ordered,
    sort_keys,
)
from tailrace.compiler.bind.query.subqueries import Binder, Subqueries
from tailrace.compiler.bind.windows.assignment import apply_window_calls
from tailrace.compiler.errors import SqlError, unknown_name
from tailrace.compiler.relations.stateless import Extension
from tailrace.compiler.scalars import NULL, Scalar, storable
from tailrace.compiler.syntax.nodes import SPAN, other_parts, start_of, without_parentheses


def bind_select(
    select: exp.Expr,
    scope: Scope,
    where: Sequence[exp.Expr],
    script: str,
    binder: Binder,
) -> Scope:
    """Bind the clauses after FROM. `where` has the conditions that FROM has left untested."""
    group, having, qualify, unique = map(
        select.args.get, ("group", "having", "qualify", "distinct")
    )
    scope = apply_window_calls(filter(None, [*select.expressions, group]), scope)
    items, aliases = _items(select, scope, script)
    sort = sort_keys(select, items, scope, aliases)
    unique_on = unique.args["on"].expressions if unique and unique.args.get("on") else []
    extras = [key for key, _ in sort] + [item_or_value(k, items, scope, aliases) for k in unique_on]

    def condition(clause: exp.Expr | None) -> exp.Expr:
        return resolve(clause.this, scope, aliases, in_select=True) if clause else exp.true()

    other_keys = [key for key in extras if not isinstance(key, int)]
    # All that is computed for each result row.
    computed = [*(item.tree for item in items), *other_keys, condition(qualify)]

    rows = Subqueries(scope, binder)
    rows.filter([resolve(part, scope, aliases, in_select=True) for part in where], "WHERE")
    if group or having or any(map(has_aggregate, computed)):
        sets = key_sets(group, items, scope, aliases)
        computed, kept = _aggregate(rows, sets, computed, condition(having), aliases)
        rows.filter(conjuncts(kept) if having else [], "HAVING")
    computed = [rows.lift(tree) for tree in computed]
    scope, (*trees, kept) = lift_windows(rows.scope, computed)
    scope, trees = lift_unnests(
        filtered(scope, conjuncts(kept) if qualify else [], "QUALIFY"), trees
    )

    names = [item.name for item in items] + ["order"] * (len(trees) - len(items))
    scope, values = _compute(scope, trees, names)
    if unique and not unique_on:
        if not set(values[len(items) :]) <= set(values[: len(items)]):
            raise SqlError(
                "With DISTINCT, ORDER BY can use only what is selected.",
                start_of(select.args["order"]),
            )
        scope, values = distinct(scope, values)
    others = iter(values[len(items) :])
    extra_values = [values[key] if isinstance(key, int) else next(others) for key in extras]
    order = tuple(zip(extra_values, (order for _, order in sort), strict=False))
    if unique_on:
        spec = OverSpec(tuple(map(storable, extra_values[len(sort) :])), order)
        scope = numbered_between(scope, spec, "row_number", 1, 1, select)
    fields = (Field(item.name, value, item.at) for item, value in zip(items, values, strict=False))
    return ordered(select, replace(scope, fields=tuple(fields)), order)


def _aggregate(
    rows: Subqueries,
    sets: list[Keys],
    computed: list[exp.Expr],
    having: exp.Expr,
    aliases: Aliases,
) -> tuple[list[exp.Expr], exp.Expr]:
    """Turn the rows into groups, and these expressions and HAVING into ones over them."""
    lifted = {key: rows.lift(key) for key in dict.fromkeys(chain(*sets))}
    for key in lifted:
        refuse_inside(key, "GROUP BY")

    def before_grouping(node: exp.Expr) -> exp.Expr:
        if node in lifted:
            return lifted[node].copy()
        return rows.lift(node) if is_aggregate(node) else node

    def without_subqueries(tree: exp.Expr) -> exp.Expr:
        return tree.transform(before_grouping) if tree.find(Nested) else tree

    computed, having = [*map(without_subqueries, computed)], without_subqueries(having)
    copies = GroupingSets(rows.scope, [[lifted[key] for key in each] for each in sets])
    computed, having = [*map(copies.rewrite, computed)], copies.rewrite(having)
    aliases = Aliases({name: copies.rewrite(tree) for name, tree in aliases.items()})
    grouping = Grouping(copies.scope, copies.keys)
    computed = [*map(grouping.over_groups, computed)]
    having = grouping.over_groups(having, aliases)
    rows.regroup(grouping.scope())
    return computed, having


def _items(select: exp.Expr, scope: Scope, script: str) -> tuple[list[SelectItem], Aliases]:
    """The SELECT list, and what its aliases stand for. An entry may use those before it."""
    items: list[SelectItem] = []
    aliases = Aliases()
    for entry in select.expressions:
        if isinstance(entry.this if isinstance(entry, exp.Column) else entry, exp.Star):
            items += _expand_star(entry, scope)
            continue
        written = entry.this if isinstance(entry, exp.Alias) else entry
        tree = resolve(written, scope, aliases, in_select=True)
        if isinstance(entry, exp.Alias):
            aliases[entry.alias.lower()] = tree
        items.append(SelectItem(_output_name(entry, script), tree, start_of(entry)))
    if not items:
        raise SqlError("This SELECT has no columns.", start_of(select), "List some, or write *.")
    return items, aliases


def _output_name(entry: exp.Expr, script: str) -> str:
    inner = without_parentheses(entry)
    if isinstance(inner, exp.Alias | exp.Column | exp.Dot):
        if isinstance(inner, exp.Alias) and not inner.alias:
            raise SqlError("A column's name cannot be empty.", start_of(entry))
        return inner.alias_or_name
    start, end = entry.meta[SPAN]
    return " ".join(script[start:end].split())


def _expand_star(entry: exp.Expr, scope: Scope) -> Iterator[SelectItem]:
    star, table = (entry.this, entry.table) if isinstance(entry, exp.Column) else (entry, "")
    at = start_of(entry)
    if table and (table.lower() not in scope.tables or entry.args.get("db")):
        if members := _members(entry, scope):
            yield from members
            return
        raise unknown_name("table", table, at, scope.tables)
    for name, part_at in other_parts(star, ("except_", "replace")):
        raise SqlError(f"* {name.upper()} is not supported.", part_at, "List the columns.")

    def field_name(written: exp.Expr, name: str) -> str:
        qualifier = written.table if isinstance(written, exp.Column) else ""
        if not scope.find(name, start_of(written), qualifier):
            raise unknown_name("column", name, start_of(written), (f.name for f in scope.fields))
        return name.lower()

    excluded = {field_name(each, each.name) for each in star.args.get("except_") or []}
    replaced = {
        field_name(each, each.alias): resolve(each.this, scope)
        for each in star.args.get("replace") or []
    }
    for field in scope.fields:
        key = field.name.lower()
        is_shown = field.table.lower() == table.lower() if table else not field.needs_table
        if is_shown and not field.is_outer and key not in excluded:
            note_in_star(field.value)
            leaf = bound(field.value, entry)
            leaf.meta["written"] = field.name
            yield SelectItem(field.name, replaced.get(key, leaf), at)


def _members(entry: exp.Expr, scope: Scope) -> list[SelectItem]:
    """What `name.*` stands for, if the name is a struct's."""
    path = zip(
        ("this", "table", "db"), map(entry.args.get, ("table", "db", "catalog")), strict=True
    )
    written = exp.Column(**{place: name.copy() for place, name in path if name})
    try:
        kind = to_scalar(resolve(written, scope), "SELECT").type
    except UnknownName:
        return []
    if not pa.types.is_struct(kind):
        return []
    for _, at in other_parts(entry.this, ()):
        raise SqlError("A struct's * takes no EXCLUDE or REPLACE.", at, "List the members.")
    members = (exp.Dot(this=written.copy(), expression=exp.to_identifier(n)) for n in kind.names)
    return [SelectItem(each.name, resolve(each, scope), start_of(entry)) for each in members]


def _compute(scope: Scope, trees: list[exp.Expr], names: list[str]) -> tuple[Scope, list[Scalar]]:
    computed, values = Extension(scope.relation), []
    for tree, name in zip(trees, names, strict=True):
        value = to_scalar(tree, "SELECT")
        if value != NULL and not scope.window_of(value):
            value = with_sample(computed.column_for(value, name).value, tree)
        values.append(value)
    return replace(scope, relation=computed.relation), values
