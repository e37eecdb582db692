"""A source that counts. A row and its time depend only on its position, so replays are equal."""

import math
import struct
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, NamedTuple, Self

import numpy as np
import pyarrow as pa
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
    Statistics,
    Table,
    TailraceError,
    batch_of,
    since_1970_us,
)

_COLUMNS = ("counter", "subtask_index")
_TIMESTAMP = pa.field("timestamp", pa.timestamp("us"))
_MICROSECOND = timedelta(microseconds=1)
_CATCH_UP_SECONDS = 2.0
# Rows fall due once a tick. One at a time, they would keep a core busy at any high rate.
_TICK_SECONDS = 0.005


def _with_unit(text: str) -> str:
    """Add the unit to a bare number, which in Arroyo's tables means microseconds."""
    return f"{text}us" if text.strip().isdecimal() else text


class ImpulseOptions(Options):
    """The options of the `impulse` source."""

    event_rate: float | None = Field(
        None, gt=0, allow_inf_nan=False, description="Rows per second. By default, unlimited."
    )
    message_count: int | None = Field(
        None, ge=0, lt=2**63, description="End after this many rows. By default, never."
    )
    event_time_interval: Annotated[Duration, BeforeValidator(_with_unit)] | None = Field(
        None,
        description="Event time between rows: a duration, or a number of microseconds. "
        "The default is 1 / event_rate, or else a microsecond.",
    )
    start_time: Moment | None = Field(
        None, description="The first row's time, in ISO 8601. By default, when first started."
    )


class _Position(NamedTuple):
    start_us: int
    counter: int
    first: int | None = None
    """The counter at which a later split began. Release 0.1 did not store it."""

    @classmethod
    def of(cls, split: Split) -> Self:
        return cls(*(number for (number,) in struct.iter_unpack("<q", split.position)))

    def to_bytes(self) -> bytes:
        return b"".join(struct.pack("<q", number) for number in self if number is not None)


class ImpulseSource(Source[ImpulseOptions]):
    """A counter, read from one split at a time."""

    options_model = ImpulseOptions
    identity_options = ("event_rate", "event_time_interval", "start_time")
    metadata_types: Mapping[str, pa.DataType] = {_TIMESTAMP.name: _TIMESTAMP.type}
    event_time_metadata = _TIMESTAMP.name
    polls_block = False
    can_replay = True
    has_history = True
    longest_rest_seconds = math.inf

    def __init__(self, options: ImpulseOptions, table: Table) -> None:
        super().__init__(options, table)
        for column in table.schema:
            if column.name.lower() not in _COLUMNS:
                raise OptionError(
                    "connector",
                    f"An impulse table has no column '{column.name}'. Its columns are counter and "
                    "subtask_index, and its time is TIMESTAMP METADATA FROM 'timestamp'.",
                )
            if not pa.types.is_integer(column.type):
                raise OptionError(
                    "connector",
                    f"The impulse column '{column.name}' must have an integer type, like BIGINT.",
                )

    @property
    def bounded(self) -> bool:
        return self.options.message_count is not None

    def statistics(self) -> Statistics:
        return Statistics(self.options.message_count)

    def infer_schema(self) -> pa.Schema:
        return pa.schema([(name, pa.int64()) for name in _COLUMNS])

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        if not known:
            start_us = since_1970_us(self.options.start_time or datetime.now(UTC))
            return [Split("0", _Position(start_us, 0).to_bytes())]
        # A finished split is never read again, so a raised message_count needs a new one.
        # After a backfill with a lower count, an empty split may lie beyond the last row.
        positions = (each for each in map(_Position.of, known) if each.counter != each.first)
        reached = max(positions, key=lambda position: position.counter)
        count = self.options.message_count
        if all(split.finished for split in known) and (count is None or reached.counter < count):
            return [Split(str(len(known)), reached._replace(first=reached.counter).to_bytes())]
        return []

    def history_of(self, split: Split) -> History:
        position = _Position.of(split)
        if split.id != "0" and position.first is None:
            missing = (
                "Release 0.1 did not store which rows it added after message_count was raised. "
                f"They come before row {position.counter:,}."
            )
            return History(split.position, missing)
        return History(position._replace(counter=position.first or 0).to_bytes())

    @staticmethod
    def describe_position(split: Split) -> object:
        return {"counter": _Position.of(split).counter}

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        fields = [self.table.schema.field(name) for name in columns]
        schema = pa.schema(fields + [_TIMESTAMP] * len(metadata))
        return ImpulseReader(self.options, schema, _Position.of(split))


class ImpulseReader(Reader):
    """Gives the counter's rows as they fall due."""

    def __init__(self, options: ImpulseOptions, schema: pa.Schema, position: _Position) -> None:
        self._options = options
        self._schema = schema
        self._opened_at = position
        self._start_us, self._next = position.start_us, position.counter
        self._count, self._rate = options.message_count, options.event_rate
        # The pace is kept from here, so a pipeline that was stopped resumes without a burst.
        self._opened_s = time.monotonic()
        if not (position.counter or options.start_time):  # Each row is then due at its own time.
            self._opened_s -= min(max(time.time() - position.start_us / 1e6, 0), _CATCH_UP_SECONDS)

    def poll(self, max_records: int) -> Chunk | NoRows:
        first, end = self._next, self._next + max_records
        if (count := self._count) is not None:
            if first >= count:
                return NoRows.ENDED
            end = min(end, count)
        if rate := self._rate:
            ticks = (time.monotonic() - self._opened_s) // _TICK_SECONDS
            due = min(ticks * _TICK_SECONDS * rate, end)
            end = min(end, self._opened_at.counter + 1 + math.floor(due))
        if end <= first:
            return NoRows.CAUGHT_UP

        counters = np.arange(first, end, dtype=np.int64)
        columns = [self._column(field, counters) for field in self._schema]
        self._next = end
        batch = batch_of(columns, self._schema, len(counters))
        caught_up = end not in (first + max_records, count)
        return Chunk(batch, lambda records: _describe(counters[records]), caught_up=caught_up)

    def position(self) -> bytes:
        return self._opened_at._replace(counter=self._next).to_bytes()

    def stop_at(self, end: Split) -> None:
        stop, count = _Position.of(end).counter, self._options.message_count
        self._count, self._rate = stop if count is None else min(stop, count), None

    def _column(self, field: pa.Field, counters: Indices) -> pa.Array:
        if field == _TIMESTAMP:
            return pa.array(self._times_us(counters), field.type)
        values = counters if field.name.lower() == "counter" else np.zeros_like(counters)
        try:
            return pa.array(values).cast(field.type)
        except pa.ArrowInvalid:
            raise TailraceError(
                f"The impulse column '{field.name}' is too narrow for {counters[-1]}. "
                "Declare it as BIGINT, or lower message_count."
            ) from None

    def _times_us(self, counters: Indices) -> Indices:
        interval, rate = self._options.event_time_interval, self._options.event_rate
        step_us: float = 1
        if interval is not None:
            step_us = interval // _MICROSECOND
        elif rate:
            step_us = 1_000_000 / rate
        if self._start_us + max(int(counters[-1]), 1) * step_us > since_1970_us(datetime.max):
            raise TailraceError(
                f"The time of impulse row {counters[-1]} is past the year 9999. "
                "Lower event_time_interval or message_count."
            )
        offsets_us: Indices = np.round(counters * step_us).astype(np.int64)
        return self._start_us + offsets_us


def _describe(counters: Indices) -> tuple[pa.Array, pa.Array]:
    digits = counters.astype(np.str_)
    return pa.array("impulse row " + digits), pa.array('{"counter":' + digits + "}")


connector = Connector(source=ImpulseSource, summary="A counter.")
