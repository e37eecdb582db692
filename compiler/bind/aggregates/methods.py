"""Expresses a function with OVER in folds of a frame, which need not read all its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from tailrace.compiler.bind.aggregates.frames import FURTHEST, Frame, planned_frame, row_count
from tailrace.compiler.bind.aggregates.functions import FIRST, LAST, RUNNING, Aggregates
from tailrace.compiler.bind.expressions.calls import Call
from tailrace.compiler.bind.expressions.names import bound
from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.base import Relation
from tailrace.compiler.relations.ranking import Fold, Method, Partitioning, counted_frame
from tailrace.compiler.relations.stateless import Extension, Project
from tailrace.compiler.scalars import Scalar, cast, combine
from tailrace.protos import plan_pb2 as pb

_IGNORE_THEIR_FRAME = ("ntile", "percent_rank", "cume_dist", "fill")
_ROWS = Fold.of("accumulator")


@dataclass(frozen=True)
class StoredCall:
    """A call whose arguments and FILTER are constants, or columns that the operator stores."""

    call: Call
    arguments: Sequence[Scalar]
    condition: Scalar | None
    type: pa.DataType


def method_of(stored: StoredCall, frame: Frame, by: Partitioning, rows: Relation) -> Method:
    """How to compute a call over these rows. `Method()` leaves whole partitions to DuckDB."""
    method = _method(stored, frame, by, rows)
    return replace(method, result=cast(method.result, stored.type)) if method.result else method


def _method(stored: StoredCall, frame: Frame, by: Partitioning, rows: Relation) -> Method:
    call = stored.call
    is_positional = call.name in ("row_number", "rank", "dense_rank", "lag", "lead")
    if call.name in _IGNORE_THEIR_FRAME or (is_positional and (call.order or frame.excluded)):
        return Method()
    if call.name in ("lag", "lead"):
        return _shift(stored)
    if call.name == "rank":
        result = combine(f"{_ROWS.output.value.template} + 1", pa.int64(), _ROWS.output.value)
        return Method(counted_frame("GROUPS", None, -1), (_ROWS,), result)
    if is_positional:
        fold = _ROWS if call.name == "row_number" else Fold.of("peer_groups")
        return Method(counted_frame("ROWS", None, 0), (fold,), fold.output.value)

    planned = planned_frame(frame, by)
    # DuckDB orders the ties of such a frame in its own way.
    if planned is None or (frame.unit == "ROWS" and frame.excluded in ("GROUP", "TIES")):
        return Method()
    if call.order or frame.excluded not in ("", "NO OTHERS"):
        return Method(planned)
    if call.name in (*FIRST, *LAST) and not (call.condition or call.distinct):
        kind = "first" if call.name in FIRST else "last"
        fold = Fold.of(kind, cast(stored.arguments[0], stored.type), skips_nulls=call.ignores_nulls)
        return Method(planned, (fold,), fold.output.value)
    if call.name in RUNNING and not (call.distinct and planned.HasField("start")):
        return _aggregate(stored, planned, rows)
    return Method(planned)


def _shift(stored: StoredCall) -> Method:
    call, (value, *others) = stored.call, stored.arguments
    steps = row_count(call.arguments[1]) if others else 1
    if steps is None or steps > FURTHEST or (call.ignores_nulls and steps != 1):
        return Method()
    value, offset = cast(value, stored.type), -steps if call.name == "lag" else steps
    if not call.ignores_nulls:
        frame, fold, found = counted_frame("ROWS", offset, offset), Fold.of("first", value), _ROWS
    else:
        kind, edges = ("last", (None, -1)) if call.name == "lag" else ("first", (1, None))
        frame, fold = counted_frame("ROWS", *edges), Fold.of(kind, value, skips_nulls=True)
        found = Fold.of("accumulator", value)
    if len(others) < 2:
        return Method(frame, (fold,), fold.output.value)
    parts = found.output.value, fold.output.value, cast(others[1], stored.type)
    template = "CASE WHEN {} > 0 THEN {} ELSE {} END".format(*(each.operand for each in parts))
    return Method(frame, (fold, found), combine(template, stored.type, *parts))


def _aggregate(stored: StoredCall, frame: pb.Over.Frame, rows: Relation) -> Method:
    call, arguments = stored.call, Extension(rows)
    pairs = zip(stored.arguments, call.arguments, strict=True)
    leaves = [bound(value, written) if value.reads else written for value, written in pairs]
    condition = (
        bound(stored.condition, call.condition) if call.condition and stored.condition else None
    )
    aggregates = Aggregates(arguments, "frame")
    try:
        result = aggregates.result(replace(call, arguments=leaves, condition=condition))
    except SqlError:  # DuckDB takes more types and arguments than the accumulators do.
        return Method(frame)
    extended = arguments.relation
    definitions = extended.outputs if extended is not rows and isinstance(extended, Project) else {}
    folds = tuple(
        Fold(
            "accumulator",
            each.argument.value.inline(definitions) if each.argument else None,
            each.output,
            each.function,
            each.distinct,
        )
        for each in aggregates.accumulators.values()
    )
    if call.name in ("sum", "count_if") and stored.type == pa.int64():
        # The operator narrows it, several times as fast as DuckDB would.
        (total,) = (each for each in folds if each.function == "sum")
        return Method(frame, (total,), replace(total.output.value, type=stored.type))
    is_listed = any(each.function == "list" for each in folds)
    return Method(frame) if is_listed else Method(frame, folds, result)
