"""Refuses a condition on the clock whose outcome is kept, since nothing tests its row again.

`WHERE ts > now() - INTERVAL '1' HOUR` before a count would count every row that was ever recent.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Flag, auto
from functools import reduce
from operator import or_

import sqlglot
from sqlglot import exp

from tailrace.compiler.bind.expressions.names import reads_clock
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.aggregates import GroupAggregate
from tailrace.compiler.relations.base import Relation, inputs_first, transform
from tailrace.compiler.relations.joins import AsOf, Join
from tailrace.compiler.relations.ranking import Over
from tailrace.compiler.relations.stateless import Project, Scan, Unnest, Write
from tailrace.compiler.relations.windows import WindowAggregate
from tailrace.compiler.scalars import Column, Scalar
from tailrace.compiler.scalars.templates import CALL_MARK
from tailrace.protos import plan_pb2 as pb

_PYTHON_CALL = re.compile(rf"{CALL_MARK}\w+#")
_ADVICE = (
    "For the recent rows, use a window, such as HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE, "
    "INTERVAL '1' HOUR), or write the time to the sink and compare it where that is read. To test "
    "each row once, as it is read, use PROCTIME() on an append-only table, or a fixed time. "
    "That edit keeps a pipeline's state with --keep-state."
)


class _Use(Flag):
    """How a value depends on the clock."""

    NONE = 0
    READS = auto()
    TESTS = auto()
    """It follows from a comparison with the clock."""
    OLD = auto()
    """It may have waited in a join for any time."""


@dataclass
class _Clocked:
    """What the clock has to do with a relation's columns, and with which rows it has."""

    columns: dict[Column, _Use]
    filters: _Use


def refuse_stale_filters(sinks: Sequence[Relation]) -> Sequence[Relation]:
    """Refuse such conditions, or over bounded tables, mark those as not to be read again."""
    found: dict[Relation, _Clocked] = {}
    read_once: set[Relation] = set()
    for sink in sinks:
        assert isinstance(sink, Write)
        for relation in (each for each in inputs_first(sink.inputs) if each not in found):
            found[relation] = clocked = _clocked(relation, found)
            is_kept = relation.updating or _Use.OLD in clocked.filters
            if clocked.filters and is_kept and relation.bounded:
                read_once.update(inputs_first([relation]))
            elif clocked.filters and is_kept:
                raise SqlError(
                    "A condition on now(), current_date or the like is tested once for each row, "
                    "so this query would keep rows that no longer meet it, or miss rows that do.",
                    sink.at,
                    _ADVICE,
                )

    def marked(relation: Relation, original: Relation) -> Relation:
        if not (isinstance(relation, Scan) and original in read_once):
            return relation
        source = pb.Source(is_read_once=True)
        source.MergeFrom(relation.source)
        return replace(relation, source=source)

    return transform(sinks, marked) if read_once else sinks


def _clocked(relation: Relation, found: Mapping[Relation, _Clocked]) -> _Clocked:
    known: defaultdict[Column, _Use] = defaultdict(lambda: _Use.NONE)
    filters = _Use.NONE
    for rows in relation.inputs:
        age = _Use.OLD if rows in _kept_sides(relation) else _Use.NONE
        filters |= found[rows].filters and found[rows].filters | age
        for column, use in found[rows].columns.items():
            known[column] |= use | age
    match relation:
        case Scan(computed=values) | Project(outputs=values):
            if isinstance(relation, Project) and relation.predicate:
                filters |= _use_in(relation.predicate, known)
            known |= {column: _use_in(value, known) for column, value in values.items()}
        case Over(calls=calls):
            known |= {column: _use_in(call, known) for column, call in calls.items()}
            if _Use.TESTS in (use := _use_of(calls, known)):
                filters |= use
        case Unnest(items=items):
            known |= {item: known[listed] for item, listed in items.items()}
        case GroupAggregate() | WindowAggregate():
            totals = {
                each.output: known[each.argument]
                for each in relation.accumulators
                if each.argument
                if each.function != "count" or each.distinct or _Use.TESTS in known[each.argument]
            }
            known |= totals
            if _Use.TESTS in (use := _use_of([*relation.keys, *totals], known)):
                filters |= use
        case Join(keys=keys, condition=condition):
            tested = [column for key in keys for column in (key.left, key.right)]
            filters |= _use_of([*tested, *(condition.reads if condition else ())], known)
    return _Clocked(
        {column: known[column] for column in relation.columns if known[column]}, filters
    )


def _kept_sides(relation: Relation) -> list[Relation]:
    """The sides of a join whose rows wait, for any time, for those of an endless other side."""
    if not isinstance(relation, Join) or not isinstance(relation.timing, AsOf | None):
        return []
    left, right = relation.inputs
    return [right] * (not left.bounded) + [left] * (not (right.bounded or relation.timing))


def _use_of(columns: Iterable[Column], known: Mapping[Column, _Use]) -> _Use:
    return reduce(or_, (known[column] for column in columns), _Use.NONE)


def _use_in(value: Scalar, known: Mapping[Column, _Use]) -> _Use:
    inherited = _use_of(value.reads, known)
    if value.column or not (inherited or value.volatile):
        return inherited
    standing = {c: Scalar("now()" if known[c] else "c", c.type) for c in value.reads}
    sql = _PYTHON_CALL.sub("f", value.inline(standing).template)
    try:
        tree = sqlglot.parse_one(sql, dialect="duckdb")
    except sqlglot.errors.SqlglotError:  # DuckDB takes more than sqlglot does.
        return inherited | _Use.READS | _Use.TESTS
    clocks = [node for node in tree.walk(prune=_ignores_time) if reads_clock(node)]
    if any(map(_is_compared, clocks)):
        return inherited | _Use.READS | _Use.TESTS
    if clocks:
        return inherited | _Use.READS
    return inherited if _Use.TESTS in inherited else _Use.NONE


def _ignores_time(node: exp.Expr) -> bool:
    """Whether it only tests a time for NULL, or orders an aggregate's rows by it, as in arg_max."""
    if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
        return reads_clock(node.this.unnest())
    if isinstance(node, exp.PropertyEQ) and isinstance(row := node.parent, exp.Struct):
        is_order = node.name == f"m{node.index}" and node is not row.expressions[-1]
        return is_order and reads_clock(node.expression.unnest())
    return False


def _is_compared(node: exp.Expr) -> bool:
    while parent := node.parent:
        is_subject = isinstance(parent, exp.Case) and node.arg_key == "this"
        is_when = isinstance(parent, exp.If) and node.arg_key == "this"
        if is_subject or is_when or isinstance(parent, exp.Predicate | exp.Nullif):
            return True
        node = parent
    return False
