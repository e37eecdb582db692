"""Takes conditions apart and puts them together, and says which expressions can fail on a row.

It cuts a template at its tokens, and never writes a part anew, so each part means what it did.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import duckdb
import pyarrow as pa

from tailrace.compiler.scalars import Scalar, columns_in, combine, types, uncast
from tailrace.compiler.scalars.templates import CALL_MARK, Group, Item, parse, split, text_of
from tailrace.dataflow.kernels import duck

ORDERINGS = ("<", "<=", ">", ">=")
_OPERATORS = {
    *("=", "<>", *ORDERINGS, "IS DISTINCT FROM", "IS NOT DISTINCT FROM", "IS", "IS NOT"),
    *(f"{no}{word}" for no in ("", "NOT ") for word in ("IN", "LIKE", "ILIKE", "BETWEEN AND")),
}
# The tokens of all that binds as loosely as a comparison.
_LOOSE = {"=", "<", ">", "!", "OR", "ESCAPE", "SIMILAR", "GLOB", "ANY", "ALL", "SYMMETRIC"}
_LOOSE |= {word for operator in _OPERATORS for word in operator.split() if word.isalpha()}
# TRY refuses the first two, and does not catch the error for an unknown time zone.
_UNCAUGHT = re.compile(
    r"\b(error|assert_true|timezone|make_timestamptz)\(|\bAT TIME ZONE\b", re.IGNORECASE
)
_TOLERANT = "try(({}) IS TRUE) IS NOT FALSE"
_MOST_DIGITS = 38
_LITERALS = [
    (re.compile("NULL"), pa.null()),
    (re.compile(r"-?\d{1,18}"), pa.int64()),
    (re.compile("('[^']*')+"), pa.string()),
]


@dataclass(frozen=True)
class Comparison:
    """A condition that is one comparison. Its operands, unless they are columns, have no type."""

    operator: str
    """Such as `<=`, `NOT LIKE` or `BETWEEN AND`."""
    operands: tuple[Scalar, ...]
    """With each item of an IN list."""
    is_negated: bool = False
    """Whether NOT stands before it all."""


def conjuncts(condition: Scalar | None) -> list[Scalar]:
    """The parts of a condition that AND joins."""
    return _parts(condition, "AND") if condition else []


def disjuncts(condition: Scalar) -> list[Scalar]:
    """The parts of a condition that OR joins."""
    return _parts(condition, "OR")


def all_of(parts: Iterable[Scalar]) -> Scalar | None:
    """The condition that all the parts hold, or None if there are none."""
    return _joined(list(dict.fromkeys(parts)), "AND")


def any_of(parts: Iterable[Scalar]) -> Scalar | None:
    """The condition that one of the parts holds, or None if there are none."""
    return _joined(list(dict.fromkeys(parts)), "OR")


def comparison_in(condition: Scalar) -> Comparison | None:
    """The comparison that a condition is, if it is one."""
    items = _bare(parse(condition.template))
    if items[0] == "NOT":
        inner = comparison_in(_scalar(items[1:], condition))
        is_whole = inner and not inner.is_negated and len(split(items, "OR", "AND")) == 1
        return Comparison(inner.operator, inner.operands, True) if inner and is_whole else None
    words, operands = [], []
    for is_loose, run in itertools.groupby(items, _is_loose):
        if is_loose:
            words.append("".join(map(str, run)).upper())
        elif bare := _trimmed(list(run)):
            operands.append(bare)
    operator = " ".join(words)
    if operator not in _OPERATORS or len(operands) != 2 + ("BETWEEN" in operator):
        return None
    if operator.endswith("IN"):
        listed, *rest = operands.pop()
        if rest or not isinstance(listed, Group) or listed.opener != "(":
            return None
        operands += [item for _, item in split(listed.items, ",")]
    return Comparison(operator, tuple(_scalar(each, condition, pa.null()) for each in operands))


def is_repeatable(value: Scalar) -> bool:
    """Whether it may be computed more or less often: it is not volatile, and calls no Python."""
    return not value.volatile and CALL_MARK not in value.template


def value_can_fail(value: Scalar) -> bool:
    """Whether computing a value may raise an error. True where that cannot be ruled out."""
    return _type_if_safe(value) is None


def can_fail(condition: Scalar) -> bool:
    """Whether testing a condition may raise an error. True where that cannot be ruled out."""
    if not is_repeatable(condition):
        return True
    for parts in (disjuncts(condition), conjuncts(condition)):
        if len(parts) > 1:
            return any(map(can_fail, parts))
    if not (comparison := comparison_in(condition)):
        items = _bare(parse(condition.template))
        if items[0] == "NOT":
            return can_fail(_scalar(items[1:], condition))
        return bool(_type_if_safe(_scalar(items, condition)) != pa.bool_())
    first, *_ = comparison.operands
    if _TOLERANT.format(first.template[5:-10]) == condition.template:
        return False
    kinds = [_type_if_safe(operand) for operand in comparison.operands]
    # A constant text is cast to the other type, and the binder has tried that.
    pairs = zip(comparison.operands, kinds, strict=True)
    compared = {kind for operand, kind in pairs if operand.reads or kind != pa.string()}
    return None in kinds or not _are_comparable(compared - {pa.null()})


def without_errors(condition: Scalar) -> Scalar | None:
    """A condition that never fails, and keeps each row that this one keeps or fails on."""
    if not can_fail(condition):
        return condition
    if not is_repeatable(condition) or _UNCAUGHT.search(condition.template):
        return None
    return combine(_TOLERANT.format(condition.template), pa.bool_(), condition)


def has_one_form(kind: pa.DataType) -> bool:
    """Whether no expression can tell equal values apart, as one can 0.0 and -0.0."""
    return not (
        pa.types.is_floating(kind) or pa.types.is_interval(kind) or pa.types.is_nested(kind)
    )


@lru_cache(4096)
def constant_of(sql: str) -> pa.Scalar | None:
    """The value of SQL that reads no column and is not volatile. None if it fails."""
    try:
        return duck.connection().sql(f"SELECT {sql}").to_arrow_table().column(0)[0]
    except duckdb.Error:
        return None


def _type_if_safe(value: Scalar) -> pa.DataType | None:
    """The type of a column, a constant, or a column that is cast to a wider type."""
    if value.column or value.members:
        return value.type
    if not is_repeatable(value):
        return None
    if not value.reads:
        for pattern, kind in _LITERALS:  # An IN list may have thousands.
            if pattern.fullmatch(value.template):
                return kind
        constant = constant_of(value.template)
        if constant is not None and constant.type == pa.string():
            # Arrow has a UUID or JSON as text too, but text is cast to be compared with one.
            name = constant_of(f"typeof({value.template})")
            return pa.string() if name is not None and name.as_py() == "VARCHAR" else None
        return None if constant is None else constant.type
    for kind in (value.type, pa.int64()):
        column = uncast(Scalar(value.template, kind, value.reads))
        if column and _are_comparable({column.type, kind}):
            return kind if types.common_type([column.type, kind]) == kind else None
    return None


def _are_comparable(kinds: set[pa.DataType]) -> bool:
    """Whether any values of these types can be cast to their common type."""
    if len(kinds) <= 1 or all(map(types.is_time, kinds)):
        return True
    exact = [kind for kind in kinds if not pa.types.is_floating(kind)]
    if not all(pa.types.is_integer(kind) or pa.types.is_decimal(kind) for kind in exact):
        return False
    sizes = [(k.precision - k.scale, k.scale) if pa.types.is_decimal(k) else (20, 0) for k in exact]
    return len(exact) < len(kinds) or sum(map(max, zip(*sizes, strict=True))) <= _MOST_DIGITS


def _parts(condition: Scalar, word: str) -> list[Scalar]:
    items = _bare(parse(condition.template))
    pieces = split(items, word)
    if len(pieces) == 1 or (word == "AND" and len(split(items, "OR")) > 1):
        return [_scalar(items, condition)]
    return [part for _, piece in pieces for part in _parts(_scalar(piece, condition), word)]


def _joined(parts: Sequence[Scalar], word: str) -> Scalar | None:
    if len(parts) <= 1:
        return parts[0] if parts else None
    return combine(f" {word} ".join(part.operand for part in parts), pa.bool_(), *parts)


def _scalar(items: Sequence[Item], whole: Scalar, kind: pa.DataType | None = None) -> Scalar:
    text = text_of(_bare(items))
    part = Scalar(text, kind or pa.bool_(), columns_in(text, whole.reads), whole.volatile)
    return part.column.value if part.column else part


def _is_loose(item: Item) -> bool:
    return isinstance(item, str) and item.upper() in _LOOSE


def _trimmed(items: Sequence[Item]) -> list[Item]:
    places = [n for n, item in enumerate(items) if not (isinstance(item, str) and item.isspace())]
    return list(items[places[0] : places[-1] + 1]) if places else []


def _bare(items: Sequence[Item]) -> list[Item]:
    """The items without the spaces and brackets around them all."""
    items = _trimmed(items)
    while len(items) == 1 and isinstance(only := items[0], Group) and only.opener == "(":
        items = _trimmed(only.items)
    return items
