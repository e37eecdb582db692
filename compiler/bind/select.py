"""One SELECT over the scope of its FROM clause."""

from collections.abc import Iterator
from dataclasses import replace

from sqlglot import exp

from tailrace.compiler.bind.expressions import to_predicate, to_scalar
from tailrace.compiler.bind.grouping import Grouping, Item, group_keys, has_aggregate
from tailrace.compiler.bind.names import Aliases, Bound, bound, resolve
from tailrace.compiler.bind.scope import Field, Scope
from tailrace.compiler.bind.windows import apply_window_calls
from tailrace.compiler.errors import Mistake
from tailrace.compiler.relations import Extension, where
from tailrace.compiler.scalars import NULL
from tailrace.compiler.syntax.nodes import SPAN, other_parts, start_of, without_parentheses
from tailrace.connectors.registry import suggest


def bind_select(select: exp.Expr, scope: Scope, script: str) -> Scope:
    condition, group, having = map(select.args.get, ("where", "group", "having"))
    scope = apply_window_calls(filter(None, [*select.expressions, group]), scope)
    items, aliases = _items(select, scope, script)
    if condition:
        for part in _window_conditions_last(resolve(condition.this, scope, aliases), scope):
            scope = replace(scope, relation=where(scope.relation, to_predicate(part, "WHERE")))

    aggregated = (item.tree for item in items if has_aggregate(item.tree))
    if cause := group or next(aggregated, having):
        grouping = Grouping(scope, group_keys(group, items, scope, aliases), start_of(cause))
        items = [replace(item, tree=grouping.over_groups(item.tree)) for item in items]
        kept = having and grouping.over_groups(resolve(having.this, scope, aliases), aliases)
        scope = grouping.scope()
        if kept:
            scope = replace(scope, relation=where(scope.relation, to_predicate(kept, "HAVING")))
    return _compute(items, scope)


def _items(select: exp.Expr, scope: Scope, script: str) -> tuple[list[Item], Aliases]:
    """The SELECT list, and what its aliases stand for. An entry may use those before it."""
    items: list[Item] = []
    aliases = Aliases()
    for entry in select.expressions:
        if isinstance(entry.this if isinstance(entry, exp.Column) else entry, exp.Star):
            items += _expand_star(entry, scope)
            continue
        written = entry.this if isinstance(entry, exp.Alias) else entry
        tree = resolve(written, scope, aliases)
        if isinstance(entry, exp.Alias):
            aliases[entry.alias.lower()] = tree
        items.append(Item(_output_name(entry, script), tree, start_of(entry)))
    if not items:
        raise Mistake("This SELECT has no columns.", start_of(select), "List some, or write *.")
    return items, aliases


def _output_name(entry: exp.Expr, script: str) -> str:
    inner = without_parentheses(entry)
    if isinstance(inner, exp.Alias | exp.Column | exp.Dot):
        if isinstance(inner, exp.Alias) and not inner.alias:
            raise Mistake("A column's name cannot be empty.", start_of(entry))
        return inner.alias_or_name
    start, end = entry.meta[SPAN]
    return " ".join(script[start:end].split())


def _expand_star(entry: exp.Expr, scope: Scope) -> Iterator[Item]:
    star, table = (entry.this, entry.table) if isinstance(entry, exp.Column) else (entry, "")
    at = start_of(entry)
    if table and (table.lower() not in scope.tables or entry.args.get("db")):
        raise Mistake(f"There is no table '{table}'.", at, suggest(table, scope.tables, "tables"))
    for name, part_at in other_parts(star, ("except_", "replace")):
        raise Mistake(f"* {name.upper()} is not supported.", part_at, "List the columns.")

    def field_name(written: exp.Expr, name: str) -> str:
        qualifier = written.table if isinstance(written, exp.Column) else ""
        if not scope.find(name, start_of(written), qualifier):
            advice = suggest(name, [field.name for field in scope.fields], "columns")
            raise Mistake(f"There is no column '{name}'.", start_of(written), advice)
        return name.lower()

    excluded = {field_name(each, each.name) for each in star.args.get("except_") or []}
    replaced = {
        field_name(each, each.alias): resolve(each.this, scope)
        for each in star.args.get("replace") or []
    }
    for field in scope.fields:
        key = field.name.lower()
        if key not in excluded and table.lower() in ("", field.table.lower()):
            leaf = bound(field.value, entry)
            leaf.meta["written"] = field.name
            yield Item(field.name, replaced.get(key, leaf), at)


def _window_conditions_last(condition: exp.Expr, scope: Scope) -> list[exp.Expr]:
    """Split off what depends on a hopping window, so that the rest is tested once for a row."""
    if not scope.window or scope.clock.closed or not isinstance(condition, exp.And):
        return [condition]
    windowing = scope.window.windowing
    plain: list[exp.Expr] = []
    windowed: list[exp.Expr] = []
    for part in condition.flatten(unnest=False):
        reads = {column for leaf in part.find_all(Bound) for column in leaf.scalar.reads}
        (windowed if reads & {windowing.start, windowing.end} else plain).append(part)
    if windowing.window.tumbles or not plain or not windowed:
        return [condition]
    return [exp.and_(*plain), exp.and_(*windowed)]


def _compute(items: list[Item], scope: Scope) -> Scope:
    computed = Extension(scope.relation)
    fields = []
    for item in items:
        value = to_scalar(item.tree, "SELECT")
        if value != NULL and not (scope.window and value in scope.window):
            value = computed.column_for(value, item.name).value
        fields.append(Field(item.name, value, item.at))
    return replace(scope, relation=computed.relation, fields=tuple(fields))
