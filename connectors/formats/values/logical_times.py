"""Converts numbers that stand for times, by Avro's, Kafka Connect's and Debezium's type names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices
from tailrace.connectors.formats.arrays import as_mask, only
from tailrace.connectors.formats.errors import Column, error_where, first_error
from tailrace.connectors.formats.values.times import from_unix

DAY_US = 86_400_000_000
INFINITY_US = 2**63 - 1
"""As DuckDB has it."""
_INFINITY_DAYS = 2**31 - 1
_MOST_US = 9 * 10**18
# Debezium's numbers for the infinities: these in any unit, or beyond them.
_ENDLESS_COUNTS = (-9_223_372_036_832_400_000, 9_223_372_036_825_200_000)
ENDLESS_DAYS = (-2_147_472_691, 2_146_033_979)
_NANOSECONDS = {"millis": 10**6, "micros": 10**3, "nanos": 1}
_NAIVE, _UTC, _TIME = pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.time64("us")


class Counted(NamedTuple):
    """A type of time, and the unit in which it is counted from 1970 or from midnight."""

    kind: pa.DataType
    unit_ns: int
    is_debeziums: bool = False
    """It has a database's whole range: infinities, any year, and the time 24:00."""

    def read(self, counts: pa.Array) -> pa.Array:
        """Convert counts to times, cut to microseconds.

        NULL outside a day, or the years 1 to 9999.
        """
        if self.is_debeziums:
            return self._read_debeziums(counts)
        if self.unit_ns == 1:
            micros = pa.array(
                np.asarray(counts.fill_null(0)) // 1000, mask=as_mask(counts.is_null())
            )
        else:
            micros = from_unix(counts, self.unit_ns // 1000)
        if self.kind == _TIME:
            plain = np.asarray(micros.fill_null(0))
            micros = only(micros, (plain >= 0) & (plain < DAY_US))
        if self.kind == pa.date32():
            return micros.view(_NAIVE).cast(self.kind)
        return micros.view(self.kind)

    def _read_debeziums(self, counts: pa.Array) -> pa.Array:
        plain, unit_us = np.asarray(counts.fill_null(0), np.int64), max(self.unit_ns // 1000, 1)
        micros = plain // 1000 if self.unit_ns == 1 else plain * unit_us
        fits = (np.abs(plain.astype(np.float64)) < _MOST_US // unit_us) | (self.unit_ns == 1)
        if self.kind == _TIME:
            fits &= (micros >= 0) & (micros <= DAY_US)
        else:
            signs = infinity_signs(plain)
            if self.kind == pa.date32():
                signs = (plain == ENDLESS_DAYS[1]).astype(np.int64) - (plain == ENDLESS_DAYS[0])
            micros, fits = np.where(signs, signs * INFINITY_US, micros), fits | (signs != 0)
        return as_kind(pa.array(micros, mask=~fits | as_mask(counts.is_null())), self.kind)

    def counts(self, values: pa.Array) -> pa.Array:
        """Convert times to counts, cut to the unit. NULL where 64 bits cannot hold the count."""
        if self.kind == pa.date32():
            return values.view(pa.int32()).cast(pa.int64())
        micros = values.view(pa.int64())
        plain = np.asarray(micros.fill_null(0))
        if self.unit_ns == 1:
            return pc.multiply(only(micros, np.abs(plain) < 2**63 // 1000), 1000)
        return pa.array(plain // (self.unit_ns // 1000), mask=as_mask(micros.is_null()))


def infinity_signs(counts: Indices) -> Indices:
    """1 or -1 for each of Debezium's timestamps that stands for an infinity, and else 0."""
    return (counts >= _ENDLESS_COUNTS[1]).astype(np.int64) - (counts <= _ENDLESS_COUNTS[0])


def as_kind(micros: pa.Array, kind: pa.DataType) -> pa.Array:
    """Microseconds as a type of time. An infinity stays one."""
    if kind != pa.date32():
        return micros.view(kind)
    days = np.asarray(micros.fill_null(0))
    days = np.where(np.abs(days) == INFINITY_US, np.sign(days) * _INFINITY_DAYS, days // DAY_US)
    return pa.array(days.astype(np.int32), mask=as_mask(micros.is_null())).view(kind)


_DAYS = Counted(pa.date32(), DAY_US * 1000)
BY_AVRO_NAME = {
    "date": _DAYS,
    **{
        f"{name}-{unit}": Counted(kind, unit_ns)
        for name, kind in (("time", _TIME), ("timestamp", _UTC), ("local-timestamp", _NAIVE))
        for unit, unit_ns in _NANOSECONDS.items()
    },
}
BY_CONNECT_NAME = {
    "io.debezium.time.Date": _DAYS._replace(is_debeziums=True),
    "org.apache.kafka.connect.data.Date": _DAYS._replace(is_debeziums=True),
    **{
        f"{prefix}{name}": Counted(kind, _NANOSECONDS[unit], is_debeziums=True)
        for name, kind in (("Time", _TIME), ("Timestamp", _NAIVE))
        for prefix, unit in (
            ("org.apache.kafka.connect.data.", "millis"),
            ("io.debezium.time.", "millis"),
            ("io.debezium.time.Micro", "micros"),
            ("io.debezium.time.Nano", "nanos"),
        )
    },
}


def counted_by(spec: Mapping[str, Any]) -> Counted | None:
    """What an Avro int or long with these attributes counts."""
    found = BY_AVRO_NAME.get(str(spec.get("logicalType")))
    if found and found.kind == _UTC and spec.get("adjust-to-utc") is False:
        return found._replace(kind=_NAIVE)
    return found or BY_CONNECT_NAME.get(str(spec.get("connect.name")))


def millis_taken_for_micros(column: Column, name: str) -> Column:
    """Where no schema gives the unit, refuse the weeks of 1970 that this century's
    milliseconds would be read as."""
    if not pa.types.is_timestamp(column.values.type):
        return column
    micros = np.asarray(column.values.view(pa.int64()).fill_null(0))
    reason = (
        f'column "{name}": the time is early in 1970 as microseconds, so it may be in '
        "milliseconds; give the schema, or the unit in timestamp_format"
    )
    doubts = error_where((micros >= 946_684_800_000) & (micros < 4_102_444_800_000), reason)
    return Column(column.values, first_error([column.errors, doubts]))
