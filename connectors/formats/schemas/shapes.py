"""Converts the values that a schema describes to a table's declared types.

A format's library gives what is on the wire: numbers, bytes, lists and structs. A shape says what
they mean. Only the members that are declared are ever converted.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.formats.arrays import as_mask, printable, utf8_or_null
from tailrace.connectors.formats.errors import Column, first_error, unreadable
from tailrace.connectors.formats.schemas.fitting import below
from tailrace.connectors.formats.value_text import as_text
from tailrace.connectors.formats.values import ParseOptions
from tailrace.connectors.formats.values.binary_values import decimal_type, decimals_from_bytes
from tailrace.connectors.formats.values.casts import convert, plain_type
from tailrace.connectors.formats.values.columns import fold, note_missing
from tailrace.connectors.formats.values.logical_times import Counted
from tailrace.connectors.formats.values.nested import read_values, rebuild_lists, rebuild_maps
from tailrace.dataflow.kernels import rows as kernels


class Shape(ABC):
    """One type in an Avro, Protobuf or Debezium schema, which can read its values as a SQL type."""

    @property
    @abstractmethod
    def plain(self) -> pa.DataType:
        """The type of a column that is inferred."""

    @abstractmethod
    def read(
        self, stored: pa.Array, target: pa.DataType, name: str, how: ParseOptions
    ) -> Column: ...


@dataclass(frozen=True)
class Leaf(Shape):
    """The shape of a scalar."""

    kind: pa.DataType
    meaning: Callable[[pa.Array], pa.Array] | None = None
    """From stored values to those of `kind`, with NULL for each that is not one."""
    is_number: bool = False
    """Whether an integer column takes the stored number itself."""

    @property
    def plain(self) -> pa.DataType:
        return self.kind if pa.types.is_interval(self.kind) else plain_type(self.kind)

    def read(self, stored: pa.Array, target: pa.DataType, name: str, how: ParseOptions) -> Column:
        if stored.null_count == len(stored):
            return Column(pa.nulls(len(stored), target))
        if self.meaning is None or (self.is_number and pa.types.is_integer(target)):
            return convert(stored, target, name, how)
        values, lost = self.meaning(stored), None
        if values.null_count > stored.null_count:
            bad = as_mask(values.is_null()) & as_mask(stored.is_valid())
            text = printable(stored) if stored.type == pa.binary() else as_text(stored)
            lost = unreadable(text, bad, name, self.plain)
        if pa.types.is_string(target) and self.plain != target and self.kind != pa.binary():
            return Column(as_text(values), lost)
        values, errors = convert(values, target, name, how)
        return Column(values, first_error([lost, errors]))


TEXT = Leaf(pa.string(), utf8_or_null)
"""Stored as bytes."""


def decimal_leaf(precision: int, scale: int) -> Leaf:
    """The shape of a decimal that is stored as unscaled bytes."""
    kind = decimal_type(precision, scale)
    return Leaf(kind, lambda stored: decimals_from_bytes(stored, kind))


def time_leaf(counted: Counted) -> Leaf:
    """The shape of a time that is stored as a count of units."""
    return Leaf(counted.kind, counted.read, is_number=True)


def scaled_decimals(unscaled: pa.Array, scales: pa.Array) -> pa.Array:
    """The text of decimals that each have a scale of their own."""
    text = pa.nulls(len(unscaled), pa.string())
    for scale in pc.unique(scales).drop_null().to_pylist():
        if -38 <= scale <= 76:
            rows = pc.equal(scales, scale).fill_null(False)
            part = decimals_from_bytes(unscaled.filter(rows), pa.decimal256(76, max(scale, 0)))
            part = pc.binary_join_element_wise(part.cast(pa.string()), "0" * -scale, "")
            text = pc.replace_with_mask(text, rows, part)
    return text


class _Nested(Shape):
    """A nested shape. It is read into a column of another kind, such as TEXT, by way of JSON."""

    def read(self, stored: pa.Array, target: pa.DataType, name: str, how: ParseOptions) -> Column:
        if stored.null_count == len(stored):
            return Column(pa.nulls(len(stored), target))
        if target.id == self.plain.id:
            return self._read(stored, target, name, how)
        own = self._read(stored, self.plain, name, how)
        values, errors = read_values(as_text(own.values), target, name, how)
        return Column(values, first_error([own.errors, errors]))

    @abstractmethod
    def _read(
        self, stored: pa.Array, target: pa.DataType, name: str, how: ParseOptions
    ) -> Column: ...


@dataclass(frozen=True)
class Record(_Nested):
    """The shape of a record, which is stored as a struct with these members in this order."""

    members: Mapping[str, Shape]
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The member that each former name stands for."""

    @property
    def plain(self) -> pa.DataType:
        return pa.struct([(name, shape.plain) for name, shape in self.members.items()])

    def find(self, *names: str) -> str | None:
        known = {**self.aliases, **{name: name for name in self.members}}
        folded = {fold(other): member for other, member in known.items()}
        return next(
            filter(None, (known.get(name) or folded.get(fold(name)) for name in names)), None
        )

    def member(
        self, stored: pa.Array, member: str, target: pa.DataType, name: str, how: ParseOptions
    ) -> Column:
        values = pc.struct_field(stored, [list(self.members).index(member)])
        shape = self.members[member]
        if isinstance(shape, Defaulted) and stored.null_count:  # No record has no default either.
            values = pc.if_else(stored.is_valid(), shape.prepare(values), None)
            shape = shape.shape
        return shape.read(values, target, name, how)

    def _read(self, stored: pa.Array, target: pa.DataType, name: str, how: ParseOptions) -> Column:
        columns = []
        for each in target:
            path = below(name, each.name)
            if member := self.find(each.name):
                columns.append(self.member(stored, member, each.type, path, how))
            else:
                note_missing(path, list(self.members), target.names)
                columns.append(Column(pa.nulls(len(stored), each.type)))
        arrays = [column.values for column in columns]
        values = pa.StructArray.from_arrays(arrays, fields=list(target), mask=stored.is_null())
        return Column(values, first_error(column.errors for column in columns))


@dataclass(frozen=True)
class Items(_Nested):
    """The shape of an array."""

    item: Shape

    @property
    def plain(self) -> pa.DataType:
        return pa.list_(self.item.plain)

    def _read(self, stored: pa.Array, target: pa.DataType, name: str, how: ParseOptions) -> Column:
        items = self.item.read(stored.flatten(), target.value_type, f"{name}[]", how)
        return rebuild_lists(stored, items, target)


@dataclass(frozen=True)
class Entries(_Nested):
    """The shape of a map, stored as a list of entries. Of a repeated key, the last counts."""

    key: Shape
    item: Shape

    @property
    def plain(self) -> pa.DataType:
        return pa.map_(self.key.plain, self.item.plain)

    def _read(self, stored: pa.Array, target: pa.DataType, name: str, how: ParseOptions) -> Column:
        stored_keys, stored_items = stored.flatten().flatten()
        keys = self.key.read(stored_keys, target.key_type, f"{name} key", how)
        items = self.item.read(stored_items, target.item_type, f"{name}[]", how)
        lengths, count = np.asarray(pc.list_value_length(stored).fill_null(0)), len(stored_keys)
        parents = pa.array(np.repeat(np.arange(len(stored)), lengths))
        alike = kernels.group([parents, keys.values], count)
        if alike.count < count:
            numbers = np.arange(count)
            is_last = alike.reduce(np.maximum, numbers, 0)[alike.labels] == numbers
            keys = keys._replace(values=pc.if_else(is_last, keys.values, None))
        return rebuild_maps(stored, keys, items, target)


@dataclass(frozen=True)
class Choice(Shape):
    """The shape of a union, stored as a struct of its branches. At most one is not NULL."""

    branches: Sequence[Shape]

    @property
    def plain(self) -> pa.DataType:
        kinds = {branch.plain for branch in self.branches}
        for widest, exact in (
            (pa.int64(), {pa.int32(), pa.int64()}),
            (pa.float64(), {pa.int32(), pa.float32(), pa.float64()}),
        ):
            if kinds <= exact:
                return widest
        return kinds.pop() if len(kinds) == 1 else pa.string()

    def read(self, stored: pa.Array, target: pa.DataType, name: str, how: ParseOptions) -> Column:
        pairs = zip(self.branches, stored.flatten(), strict=True)
        columns = [branch.read(values, target, name, how) for branch, values in pairs]
        values = pc.coalesce(*(column.values for column in columns))
        return Column(values, first_error(column.errors for column in columns))


@dataclass(frozen=True)
class Prepared(Shape):
    """A shape whose stored values the format must first transform."""

    prepare: Callable[[pa.Array], pa.Array]
    shape: Shape

    @property
    def plain(self) -> pa.DataType:
        return self.shape.plain

    def read(self, stored: pa.Array, target: pa.DataType, name: str, how: ParseOptions) -> Column:
        return self.shape.read(self.prepare(stored), target, name, how)


class Defaulted(Prepared):
    """The shape of a member whose default value is left out of what is stored."""

    def __init__(self, default: pa.Scalar, shape: Shape) -> None:
        super().__init__(lambda stored: stored.fill_null(default), shape)
