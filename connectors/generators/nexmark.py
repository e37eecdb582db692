"""The Nexmark benchmark's stream of an auction site, whole or one kind of event at a time.

A table's rows are numbered from 0 and dealt to its splits in turn, so all splits move through
event time together. A split's position is the number of its next row, and for a split that
goes on from a finished one, that of its first row too.
"""

import math
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field

from tailrace.connectors import (
    Chunk,
    Connector,
    Duration,
    History,
    Indices,
    Moment,
    NoRows,
    OptionError,
    Options,
    Reader,
    Source,
    Split,
    Table,
    batch_of,
    since_1970_us,
)
from tailrace.connectors.generators.nexmark_events import (
    ATTRIBUTES,
    CYCLE,
    SLOTS,
    TIME,
    Attribute,
    Model,
)

# Events fall due once a tick. A few at a time, they would keep a core busy at any rate.
_TICK_SECONDS = 0.05
_TIMESTAMP = pa.field("timestamp", TIME)
_UNPACED_EVENTS_PER_SECOND = 10_000
_TYPE_NAMES = {pa.int64(): "BIGINT", pa.string(): "TEXT", TIME: "TIMESTAMP"}
# Arroyo spells the time without an underscore.
_MEMBERS = {
    kind: {name.replace("date_time", "datetime"): each for name, each in attributes.items()}
    for kind, attributes in ATTRIBUTES.items()
}


def _with_unit(text: str) -> str:
    """Add the unit to a bare number, which in Arroyo's tables means seconds."""
    return f"{text}s" if text.strip().replace(".", "", 1).isdecimal() else text


class NexmarkOptions(Options):
    """The options of the `nexmark` source."""

    kind: Literal["person", "auction", "bid"] | None = Field(
        None, description="The one kind of event to give, as flat columns. By default, all."
    )
    event_rate: float | None = Field(
        None,
        ge=0.001,
        le=1e12,
        description="Events per second, of all kinds. By default they come as fast as possible, "
        "with 10,000 in each second of event time.",
    )
    event_count: int | None = Field(
        None, ge=0, lt=2**53, description="End after this many events of all kinds."
    )
    runtime: Annotated[Duration, BeforeValidator(_with_unit)] | None = Field(
        None, description="End after this much event time: a duration, or a number of seconds."
    )
    seed: int = Field(0, description="The seed of the random values.")
    start_time: Moment = Field(
        datetime(2025, 1, 1), description="The first event's time, in ISO 8601."
    )
    splits: int = Field(8, ge=1, le=1024, description="How many subtasks can generate at once.")

    @property
    def events_per_second(self) -> float:
        return self.event_rate or _UNPACED_EVENTS_PER_SECOND

    @property
    def slots(self) -> range:
        return SLOTS[self.kind] if self.kind else range(CYCLE)

    @property
    def row_count(self) -> int | None:
        if self.runtime is not None:
            return self.rows_before(round(self.runtime.total_seconds() * self.events_per_second))
        return None if self.event_count is None else self.rows_before(self.event_count)

    def rows_before(self, event: int) -> int:
        cycles, slot = divmod(event, CYCLE)
        return cycles * len(self.slots) + min(max(slot - self.slots.start, 0), len(self.slots))

    def events_of(self, rows: Indices) -> Indices:
        others = CYCLE - len(self.slots)
        return rows + rows // len(self.slots) * others + self.slots.start


class _Position(NamedTuple):
    row: int
    first: int | None = None
    """The row at which a later split began. Release 0.1 did not store it."""

    @classmethod
    def of(cls, split: Split) -> Self:
        return cls(*map(int, split.position.split()))

    def to_bytes(self) -> bytes:
        return b" ".join(b"%d" % number for number in self if number is not None)


class NexmarkSource(Source[NexmarkOptions]):
    """The events of the Nexmark benchmark's auction site."""

    options_model = NexmarkOptions
    polls_block = False
    can_replay = True
    has_history = True
    longest_rest_seconds = math.inf
    identity_options = ("kind", "event_rate", "seed", "start_time", "splits")
    metadata_types: Mapping[str, pa.DataType] = {_TIMESTAMP.name: _TIMESTAMP.type}
    event_time_metadata = _TIMESTAMP.name

    def __init__(self, options: NexmarkOptions, table: Table) -> None:
        super().__init__(options, table)
        if options.runtime is not None and options.event_count is not None:
            raise OptionError("runtime", "Give either runtime or event_count, not both.")
        _check_fields(list(table.schema), list(self.infer_schema()), "")

    @property
    def bounded(self) -> bool:
        return self.options.row_count is not None

    def infer_schema(self) -> pa.Schema:
        if kind := self.options.kind:
            return pa.schema(_fields(ATTRIBUTES[kind]))
        return pa.schema([(name, pa.struct(_fields(each))) for name, each in _MEMBERS.items()])

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        stride, count = self.options.splits, self.options.row_count
        if not known:
            return [Split(str(row), _Position(row).to_bytes()) for row in range(stride)]
        # A finished split is never read again, so a raised count needs a new one after it.
        in_order = sorted(known, key=lambda split: int(split.id))
        latest = {int(split.id) % stride: split for split in in_order}
        # After a backfill with a lower count, an empty split may lie beyond the last row.
        rows = sorted(each.row for each in map(_Position.of, known) if each.row != each.first)
        reached = {row % stride: row for row in rows}
        return [
            Split(str(int(latest[lane].id) + stride), _Position(row, row).to_bytes())
            for lane, row in sorted(reached.items())
            if latest[lane].finished and (count is None or row < count)
        ]

    @staticmethod
    def describe_position(split: Split) -> object:
        return _Position.of(split).row

    def history_of(self, split: Split) -> History:
        position, number = _Position.of(split), int(split.id)
        first = number if number < self.options.splits else position.first
        if first is None:
            missing = (
                "Release 0.1 did not store which rows it added after event_count or runtime was "
                f"raised. They come before row {position.row:,}."
            )
            return History(split.position, missing)
        return History(position._replace(row=first).to_bytes())

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        fields = [self.table.schema.field(name) for name in columns]
        schema = pa.schema(fields + [_TIMESTAMP] * len(metadata))
        return NexmarkReader(self.options, self._model, schema, _Position.of(split))

    @cached_property
    def _model(self) -> Model:
        options = self.options
        return Model(options.seed, since_1970_us(options.start_time), options.events_per_second)


class NexmarkReader(Reader):
    """Generates the events of one split."""

    def __init__(
        self, options: NexmarkOptions, model: Model, schema: pa.Schema, position: _Position
    ) -> None:
        self._options = options
        self._model = model
        self._schema = schema
        self._opened_at = position
        self._next_row = row = position.row
        self._count, self._rate = options.row_count, options.event_rate
        # The pace is kept from here, so a pipeline that was stopped resumes without a burst.
        self._first_event = int(options.events_of(np.array([row - row % options.splits]))[0])
        self._opened_s = time.monotonic()

    def poll(self, max_records: int) -> Chunk | NoRows:
        options, first = self._options, self._next_row
        end = first + max_records * options.splits
        if (count := self._count) is not None:
            if first >= count:
                return NoRows.ENDED
            end = min(end, count)
        if rate := self._rate:
            seconds = (time.monotonic() - self._opened_s) // _TICK_SECONDS * _TICK_SECONDS
            due = self._first_event + 1 + math.floor(seconds * rate)
            end = min(end, options.rows_before(due))
        if end <= first:
            return NoRows.CAUGHT_UP

        events = options.events_of(np.arange(first, end, options.splits, dtype=np.int64))
        columns = [self._column(field, events) for field in self._schema]
        self._next_row += len(events) * options.splits
        batch = batch_of(columns, self._schema, len(events))
        caught_up = end not in (first + max_records * options.splits, count)
        return Chunk(batch, lambda records: _describe(events[records]), caught_up=caught_up)

    def position(self) -> bytes:
        return self._opened_at._replace(row=self._next_row).to_bytes()

    def stop_at(self, end: Split) -> None:
        stop, count = _Position.of(end).row, self._options.row_count
        self._count, self._rate = stop if count is None else min(stop, count), None

    def _column(self, field: pa.Field, events: Indices) -> pa.Array:
        if field == _TIMESTAMP:
            return pa.array(self._model.time_us(events), TIME)
        if kind := self._options.kind:
            return self._values(ATTRIBUTES[kind], field, events)
        slots, members = SLOTS[field.name.lower()], _MEMBERS[field.name.lower()]
        slot = events % CYCLE
        is_mine = (slot >= slots.start) & (slot < slots.stop)
        mine = events[is_mine]
        arrays = [self._values(members, member, mine) for member in field.type]
        structs = pa.StructArray.from_arrays(arrays, fields=list(field.type))
        return structs.take(pa.array(np.cumsum(is_mine) - 1, mask=~is_mine))

    def _values(
        self, attributes: Mapping[str, Attribute], field: pa.Field, events: Indices
    ) -> pa.Array:
        values = attributes[field.name.lower()].values(self._model, events)
        return pa.array(values, field.type) if isinstance(values, np.ndarray) else values


def _fields(attributes: Mapping[str, Attribute]) -> list[pa.Field]:
    return [pa.field(name, attribute.type) for name, attribute in attributes.items()]


def _check_fields(declared: Sequence[pa.Field], offered: Sequence[pa.Field], prefix: str) -> None:
    """Check that the declared columns and struct fields are among those that Nexmark has."""
    types = {field.name: field.type for field in offered}
    for field in declared:
        name, expected = prefix + field.name, types.get(field.name.lower())
        if expected is None:
            raise OptionError(
                "connector",
                f"This nexmark table has no column '{name}'. "
                f"It has: {', '.join(prefix + each for each in types)}.",
            )
        if pa.types.is_struct(expected) and pa.types.is_struct(field.type):
            _check_fields(list(field.type), list(expected), f"{name}.")
        elif field.type != expected and (expected, field.type) != (TIME, pa.timestamp("us", "UTC")):
            wanted = _TYPE_NAMES.get(expected, "STRUCT")
            raise OptionError("connector", f"The nexmark column '{name}' must be a {wanted}.")


def _describe(events: Indices) -> tuple[pa.Array, pa.Array]:
    digits = pa.array(events).cast(pa.string())
    join = pc.binary_join_element_wise
    return join("nexmark event ", digits, ""), join('{"event":', digits, "}", "")


connector = Connector(source=NexmarkSource, summary="An auction site's generated events.")
