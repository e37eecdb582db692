"""The Python functions of the script that is being compiled."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

import pyarrow as pa

from tailrace.compiler.errors import SqlError
from tailrace.compiler.scalars import templates, types
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.protos.udf_pb2 import UdfSignature

# A resolved call has this before its name, so calls that the compiler makes stay DuckDB's.
PREFIX = "python:"
_SYNTAX = (
    *("cast", "try_cast", "try", "if", "ifnull", "nvl", "coalesce", "case", "any", "all", "exists"),
    *("extract", "date_part", "position", "substring", "trim", "overlay", "struct", "row", "map"),
    *("array", "unnest", "tumble", "hop", "session", "cumulate"),
)


@dataclass
class Udf:
    """A Python function that the script may call."""

    signature: UdfSignature
    result_type: pa.DataType
    calls: dict[str, int] = field(default_factory=dict)
    """Where each call was last written, by its template."""

    @property
    def name(self) -> str:
        return self.signature.name


_declared: ContextVar[dict[str, Udf]] = ContextVar("udfs")


@contextlib.contextmanager
def declared(signatures: Sequence[UdfSignature]) -> Iterator[None]:
    """Make these UDFs the ones that a script can call, for the length of the block."""
    token = _declared.set({each.name: _checked(each) for each in signatures})
    try:
        yield
    finally:
        _declared.reset(token)


def by_name() -> dict[str, Udf]:
    """The UDFs of the script that is being compiled."""
    return _declared.get({})


def called(resolved_name: str) -> Udf | None:
    """The UDF that a resolved call names, or None if it names another function."""
    is_marked = resolved_name.startswith(PREFIX)
    return by_name().get(resolved_name.removeprefix(PREFIX)) if is_marked else None


def refuse_calls(template: str, place: str, advice: str = "Call it in a subquery.") -> None:
    """Refuse a template that calls a UDF. `place` says where that is not allowed."""
    if templates.CALL_MARK in template:
        call = next(templates.outermost_calls(templates.parse(template)))
        udf = by_name()[call.function or ""]
        at = udf.calls.get(str(call), max(udf.calls.values()))
        raise SqlError(f"The Python function {udf.name} cannot be called {place}.", at, advice)


def _checked(signature: UdfSignature) -> Udf:
    title = f"{signature.place}: The function {signature.name}"
    if signature.name in _SYNTAX:
        raise UsageError(f"{title} has a name that is part of SQL's syntax. Rename it.")
    try:
        return Udf(signature, types.inferred_type(schema_from_bytes(signature.result).types[0]))
    except types.UnsupportedType as unsupported:
        raise UsageError(f"{title} returns {unsupported}, which no column can hold.") from None
