"""Columns and the typed DuckDB expressions over them.

A column is identified by a fingerprint of how it is computed, not by its name. So renaming costs
nothing, a value that is written twice is computed once, and state can be named after its columns.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from tailrace.compiler.scalars import types, udfs
from tailrace.compiler.scalars.samples import Sample
from tailrace.dataflow.kernels import duck

# Scripts may hold no NUL, so no string or name can be mistaken for a column's place.
_PLACE = re.compile("\0([0-9a-f]+)\0")
_MEMBER_OF_PLACE = re.compile(rf'\(*{_PLACE.pattern}(\)*\."\w+")+\)*')
LAMBDA_PREFIX = "__lambda_"


def digest(*parts: object) -> str:
    """Hash values to a fingerprint. Changing what goes into one orphans users' state."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Column:
    """A column of a relation. Two are equal if their fingerprints are."""

    fingerprint: str
    name: str = field(compare=False)
    """What to call it in the plan, unless that is taken."""
    type: pa.DataType = field(compare=False)
    nullable: bool = field(default=True, compare=False)
    sample: Sample | None = field(default=None, compare=False)
    """If its values are those of a column that was inferred from a sample."""

    @cached_property
    def value(self) -> "Scalar":
        return Scalar(f"\0{self.fingerprint}\0", self.type, (self,))


@dataclass(frozen=True)
class Scalar:
    """A typed expression over columns."""

    template: str
    """DuckDB SQL with a place for each column."""
    type: pa.DataType = field(compare=False)
    reads: tuple[Column, ...] = field(default=(), compare=False)
    volatile: bool = field(default=False, compare=False)
    """Whether evaluating it twice may give two values."""
    passes_on: Sample | None = field(default=None, compare=False)
    """If it computes nothing but to choose among the values of an inferred column."""

    @property
    def column(self) -> Column | None:
        """The column that this merely names, if it does."""
        return self.reads[0] if _PLACE.fullmatch(self.template) else None

    @property
    def members(self) -> list[str]:
        """The names that lead into a struct column, if this merely names one of its members."""
        if not _MEMBER_OF_PLACE.fullmatch(self.template):
            return []
        kind, names = self.reads[0].type, re.findall(r'"(\w+)"', self.template)
        for name in names:
            if not pa.types.is_struct(kind) or name not in kind.names:
                return []
            kind = kind.field(name).type
        return names if kind == self.type else []

    @property
    def sample(self) -> Sample | None:
        """The sample of the inferred column, or member of one, that this names or passes on."""
        if self.passes_on:
            return self.passes_on
        whole = self.reads[0].sample if len(self.reads) == 1 else None
        return whole.below(self.members) if whole and (self.column or self.members) else None

    @property
    def operand(self) -> str:
        """The template, safe to put beside any operator."""
        return self.template if self.column or self == NULL else f"({self.template})"

    def sql(self, names: Mapping[Column, str]) -> str:
        """The DuckDB SQL, with these names for the columns."""
        udfs.refuse_calls(self.template, "here")
        quoted = {column.fingerprint: duck.quote_name(names[column]) for column in self.reads}
        return _PLACE.sub(lambda place: quoted[place[1]], self.template)

    def inline(self, definitions: Mapping[Column, "Scalar"]) -> "Scalar":
        """Write out the columns that have a definition."""
        parts = {column.fingerprint: definitions.get(column, column.value) for column in self.reads}
        if self.column:
            value = parts[self.column.fingerprint]
            return replace(value, passes_on=self.passes_on) if self.passes_on else value
        template = _PLACE.sub(lambda place: parts[place[1]].operand, self.template)
        return combine(template, self.type, *parts.values(), volatile=self.volatile)

    def uses_of(self, column: Column) -> int:
        return self.template.count(column.value.template)


NULL = Scalar("NULL", pa.null())


def combine(template: str, type: pa.DataType, *parts: Scalar, volatile: bool = False) -> Scalar:
    """A scalar whose template was put together from those of `parts`."""
    reads = tuple(dict.fromkeys(column for part in parts for column in part.reads))
    return Scalar(template, type, reads, volatile or any(part.volatile for part in parts))


def only_if(test: Scalar, value: Scalar) -> Scalar:
    """The value where the test is true, and NULL elsewhere. It is computed only for those rows."""
    return combine(f"CASE WHEN {test.template} THEN {value.template} END", value.type, test, value)


def columns_in(template: str, candidates: Iterable[Column]) -> tuple[Column, ...]:
    """The columns among `candidates` that a template reads."""
    by_fingerprint = {column.fingerprint: column for column in candidates}
    return tuple(
        by_fingerprint[fingerprint] for fingerprint in dict.fromkeys(_PLACE.findall(template))
    )


def cast(value: Scalar, target: pa.DataType) -> Scalar:
    """Cast a value to a type, unless it has that type."""
    if value.type == target:
        return value
    template = value.template
    if types.may_hold_text(value.type) and (zoned := types.with_zones(target)) != target:
        # Cast straight to TIMESTAMP, text would lose its UTC offset.
        template = f"CAST({template} AS {types.sql_name(zoned)})"
    return combine(f"CAST({template} AS {types.sql_name(target)})", target, value)


def uncast(value: Scalar) -> Column | None:
    """The column that a value merely names or casts, if it does."""
    is_cast = len(value.reads) == 1 and value == cast(value.reads[0].value, value.type)
    return value.reads[0] if is_cast else value.column


def storable(value: Scalar) -> Scalar:
    """Give a bare NULL the type INTEGER, as DuckDB does, so that a column can hold it."""
    return cast(value, pa.int32()) if pa.types.is_null(value.type) else value


def unique_names(wanted: Iterable[str]) -> list[str]:
    """The names, with a number after any that an earlier one has taken in any letter case."""
    names = list(wanted)
    reserved = {name.lower() for name in names}
    uses: dict[str, int] = {}
    for index, name in enumerate(names):
        key = name.lower()
        if key in uses:
            while f"{key}_{uses[key]}" in reserved:
                uses[key] += 1
            names[index] = f"{name}_{uses[key]}"
            reserved.add(names[index].lower())
        uses.setdefault(key, 1)
    return names


def name_columns(columns: Iterable[Column]) -> dict[Column, str]:
    """Give each column a name that no other of them has."""
    listed = list(columns)
    return dict(zip(listed, unique_names(column.name for column in listed), strict=True))


def schema_of(names: Mapping[Column, str]) -> pa.Schema:
    """The Arrow schema of named columns."""
    return pa.schema(pa.field(name, column.type, column.nullable) for column, name in names.items())


def computed_type(value: Scalar, *others: tuple[str, pa.DataType]) -> DuckDBPyType:
    """Ask DuckDB for a scalar's type. `others` are more columns that its SQL names."""
    names = name_columns(value.reads)
    return duck.type_of(value.sql(names), pa.schema([*schema_of(names), *others]))
