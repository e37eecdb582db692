"""Binds UNNEST, in FROM and in the SELECT list."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.bind.expressions.names import bound, is_unnest, refuse_inside, resolve
from tailrace.compiler.bind.expressions.scope import Field, Scope
from tailrace.compiler.bind.expressions.typing import to_scalar
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.stateless import Extension, Unnest
from tailrace.compiler.scalars import Column, Scalar, combine, digest, types
from tailrace.compiler.syntax.nodes import start_of
from tailrace.dataflow.kernels.duck import quote_text


def lift_unnests(scope: Scope, trees: Sequence[exp.Expr]) -> tuple[Scope, list[exp.Expr]]:
    """Compute the UNNESTs, zipping those side by side. Returns the trees with a leaf for each."""
    holders = [exp.Paren(this=tree.copy()) for tree in trees]
    while calls := [
        node
        for holder in holders
        for node in holder.walk()
        if is_unnest(node) and not any(is_unnest(part) for part in node.walk() if part is not node)
    ]:
        for call in calls:
            if len(call.expressions) != 1:
                raise SqlError(
                    "UNNEST takes one array.", start_of(call), "Nest it for more levels."
                )
        scope, items, _ = unnested(scope, [_list(call.expressions[0]) for call in calls])
        for call, item in zip(calls, items, strict=True):
            call.replace(bound(item, call))
    return scope, [holder.this for holder in holders]


def join_unnest(scope: Scope, written: exp.Expr, *, keeps_empty: bool) -> Scope:
    """Bind `UNNEST(...) AS name (columns)` after the tables of `scope`."""
    lists = [_list(resolve(each, scope)) for each in written.expressions]
    scope, items, place = unnested(scope, lists, keeps_empty=keeps_empty)
    alias, numbered = written.args.get("alias"), written.args.get("offset")
    table, names = (alias.name, [each.name for each in alias.columns]) if alias else ("", [])
    computed = Extension(scope.relation)
    if len(names) > len(items) and pa.types.is_struct(items[0].type):  # As Flink does.
        members = [_member(items[0], each) for each in items[0].type]
        items = [computed.column_for(each, "member").value for each in members] + items[1:]
    if len(names) > len(items):
        raise SqlError(
            f"This UNNEST gives {len(items)} columns, not {len(names)}.", start_of(written)
        )
    names += [table or "unnest", *["unnest"] * len(items)][len(names) : len(items)]
    fields = [
        Field(name, item, start_of(written), table) for name, item in zip(names, items, strict=True)
    ]
    if numbered:
        name = numbered.name if isinstance(numbered, exp.Identifier) else "ordinality"
        fields.append(Field(name, place, start_of(written), table))
    return replace(scope, relation=computed.relation, fields=(*scope.fields, *fields))


def unnested(
    scope: Scope, lists: Sequence[Scalar], *, keeps_empty: bool = False
) -> tuple[Scope, list[Scalar], Scalar]:
    """Unnest lists side by side. Returns the new scope, the items and their position."""
    inputs = Extension(scope.relation)
    columns = [inputs.column_for(each, "list") for each in lists]
    tag = digest(scope.relation.fingerprint, [each.fingerprint for each in columns], keeps_empty)
    items = [
        Column(digest("item", tag, c.fingerprint), "item", c.type.value_type, sample=c.sample)
        for c in columns
    ]
    place = Column(digest("place", tag), "place", pa.int64())
    rows = inputs.relation
    relation = Unnest(
        (rows,), rows.columns, dict(zip(items, columns, strict=True)), place, keeps_empty
    )
    scope = replace(scope, relation=relation, window=None, earlier_windows=scope.windows)
    return scope, [item.value for item in items], place.value


def _list(resolved: exp.Expr) -> Scalar:
    refuse_inside(resolved, "UNNEST")
    value = to_scalar(resolved, "UNNEST")
    if pa.types.is_map(value.type):
        entry = pa.struct([("key", value.type.key_type), ("value", value.type.item_type)])
        return combine(f"map_entries({value.template})", types.list_of(entry), value)
    if not pa.types.is_list(value.type):
        raise SqlError(
            f"UNNEST needs an array or a map, but this is {types.sql_name(value.type)}.",
            start_of(resolved),
            "For a JSON array in text, write UNNEST(CAST(text AS TEXT[])).",
        )
    return value


def _member(struct: Scalar, member: pa.Field) -> Scalar:
    return combine(f"{struct.operand}[{quote_text(member.name)}]", member.type, struct)
