"""Checks the uses of inferred columns, for what a sample of their values could get wrong."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from tailrace.compiler.bind.expressions.calls import WindowCall
from tailrace.compiler.scalars import Scalar
from tailrace.compiler.scalars.samples import Sample, least_typed
from tailrace.compiler.syntax.nodes import start_of
from tailrace.connectors.formats.sampling import IN_STAR, USED_WHOLE

_CALLS = (exp.Anonymous, WindowCall)
_COMPARISONS = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
_BY_ANY_ARGUMENT = {"min", "max", "least", "greatest", "median", "list_min", "list_max"}
_BY_ANY_ARGUMENT |= {"quantile", "quantile_disc", "list_sort", "array_sort", "list_reverse_sort"}
_BY_SECOND_ARGUMENT = {"arg_min", "arg_max", "argmin", "argmax", "min_by", "max_by"}
_PASSING_ON = {"coalesce", "ifnull", "nullif", "trim", "unnest", "any_value", "first", "last"}
_PASSING_ON |= {"ltrim", "rtrim", "mode", "list", "array_agg", "list_value"}
_PASSING_ON |= {"lag", "lead", "first_value", "last_value", "nth_value", *_BY_SECOND_ARGUMENT}


def check_sampled_uses(resolved: exp.Expr) -> None:
    """Refuse to order values that have no type, and note the structs that are used whole."""
    for node in resolved.walk():
        for operand in _ordered_operands(node):
            if sample := _sample_of(operand):
                sample.refuse_order(start_of(operand))
        is_picked_from = isinstance(node.parent, exp.Dot | exp.Bracket | exp.Paren | exp.Is)
        kind = None if is_picked_from else _type_of(node)
        if kind is not None and pa.types.is_nested(kind) and (sample := _sample_of(node)):
            sample.mark(USED_WHOLE)


def note_in_star(value: Scalar) -> None:
    """Record that a `*` stands for this value."""
    if value.column and value.column.sample:
        value.column.sample.mark(IN_STAR)


def with_sample(value: Scalar, resolved: exp.Expr) -> Scalar:
    """The value of an expression, with the sample of any inferred column that it passes on."""
    sample = _sample_of(resolved)
    if sample is None and value.sample:  # A cast to TEXT computes nothing, but gives it a type.
        return replace(value, passes_on=replace(value.sample, untyped=frozenset()))
    return replace(value, passes_on=sample) if sample and sample.untyped else value


def _ordered_operands(node: exp.Expr) -> Iterator[exp.Expr]:
    if isinstance(node, _COMPARISONS):
        yield from node.iter_expressions()
    elif isinstance(node, exp.Ordered):
        yield node.this
    elif isinstance(node, _CALLS) and node.name in _BY_ANY_ARGUMENT:
        yield from node.expressions
    elif isinstance(node, _CALLS) and node.name in _BY_SECOND_ARGUMENT:
        yield from node.expressions[1:2]


def _sample_of(node: exp.Expr) -> Sample | None:
    """The sample of the inferred column from which a value comes unchanged."""
    if isinstance(node.this, Scalar):
        return node.this.sample
    if isinstance(node, exp.Dot):
        holder = _sample_of(node.this)
        return holder and holder.below([node.name])
    if isinstance(node, exp.Bracket):
        holder, kind = _sample_of(node.this), _type_of(node.this)
        is_member = kind is not None and pa.types.is_struct(kind)
        return holder and holder.below([node.expressions[0].name] if is_member else [])
    if isinstance(node, exp.Paren | exp.Window | exp.Filter | exp.IgnoreNulls | exp.Order):
        return _sample_of(node.this)
    if isinstance(node, exp.Case):
        values = [branch.args["true"] for branch in node.args["ifs"]] + [node.args.get("default")]
        return least_typed(map(_sample_of, filter(None, values)))
    if isinstance(node, exp.Distinct | exp.Array) or (
        isinstance(node, _CALLS) and node.name in _PASSING_ON
    ):
        return least_typed(map(_sample_of, node.expressions))
    return None


def _type_of(node: exp.Expr) -> pa.DataType | None:
    """The type of a column or of a member of one."""
    if isinstance(node.this, Scalar):
        return node.this.type
    if isinstance(node, exp.Paren):
        return _type_of(node.this)
    kind = _type_of(node.this) if isinstance(node, exp.Dot) else None
    if kind is not None and pa.types.is_struct(kind):
        return next((each.type for each in kind if each.name.lower() == node.name.lower()), None)
    return None
