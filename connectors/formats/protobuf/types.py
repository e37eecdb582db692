"""Converts between SQL values and Protobuf's well-known messages, such as Timestamp."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices
from tailrace.connectors.formats.arrays import Mask, as_mask, only
from tailrace.connectors.formats.schemas.shapes import scaled_decimals
from tailrace.connectors.formats.values.binary_values import decimals_to_bytes, octets_of
from tailrace.dataflow.times import EARLIEST, LATEST

WRAPPERS = {
    f"google.protobuf.{name}Value"
    for name in ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
}
_UTC, _INTERVAL = pa.timestamp("us", "UTC"), pa.month_day_nano_interval()
_INTERVAL_PARTS = np.dtype([("months", "<i4"), ("days", "<i4"), ("nanoseconds", "<i8")])
_MICROS, _NANOS, _DAY_SECONDS = 10**6, 10**9, 86_400


class Known(NamedTuple):
    """The SQL type of one well-known message, and the conversions each way."""

    kind: pa.DataType
    join: Callable[[pa.Array], pa.Array]
    """From a struct of the fields to values, with NULL for each that is not valid."""
    split: Callable[[pa.Array], Sequence[pa.Array]]
    """From values to the fields, with NULL in the first for each that cannot be written."""


def _numbers(stored: pa.Array) -> list[Indices]:
    return [np.asarray(each.fill_null(0), np.int64) for each in stored.flatten()]


def _values(numbers: Indices, kind: pa.DataType, stored: pa.Array, valid: Mask) -> pa.Array:
    return pa.array(numbers, mask=~(valid & as_mask(stored.is_valid()))).view(kind)


def _ticks(values: pa.Array) -> Indices:
    return np.asarray(values.view(pa.int64()).fill_null(0))


def _join_timestamps(stored: pa.Array) -> pa.Array:
    seconds, nanos = _numbers(stored)
    valid = (seconds >= EARLIEST // _MICROS) & (seconds <= LATEST // _MICROS)
    valid &= (nanos >= 0) & (nanos < _NANOS)
    return _values(seconds * _MICROS + nanos // 1000, _UTC, stored, valid)


def _split_timestamps(values: pa.Array) -> list[pa.Array]:
    ticks = _ticks(values)
    seconds, micros = np.divmod(ticks, _MICROS)
    return [pa.array(seconds, mask=(ticks < EARLIEST) | (ticks > LATEST)), pa.array(micros * 1000)]


def _join_durations(stored: pa.Array) -> pa.Array:
    seconds, nanos = _numbers(stored)
    parts = np.zeros(len(stored), _INTERVAL_PARTS)
    rest = np.fmod(seconds, _DAY_SECONDS)
    parts["days"] = (seconds - rest) // _DAY_SECONDS
    parts["nanoseconds"] = rest * _NANOS + nanos - np.fmod(nanos, 1000)
    values = pa.Array.from_buffers(_INTERVAL, len(stored), [None, pa.py_buffer(parts.tobytes())])
    valid = (np.abs(seconds.astype(float)) <= 315_576_000_000) & (np.abs(nanos) < _NANOS)
    return only(values, valid & as_mask(stored.is_valid()))


def _split_durations(values: pa.Array) -> list[pa.Array]:
    parts = octets_of(values).view(_INTERVAL_PARTS)[:, 0]
    seconds, nanos = np.divmod(parts["nanoseconds"], _NANOS)
    seconds = seconds + parts["days"].astype(np.int64) * _DAY_SECONDS
    borrows = (seconds < 0) & (nanos > 0)  # Both fields have the same sign.
    return [
        pa.array(seconds + borrows, mask=parts["months"] != 0),
        pa.array(nanos - borrows * _NANOS),
    ]


def _join_dates(stored: pa.Array) -> pa.Array:
    year, month, day = _numbers(stored)
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1)
    valid = (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12)
    valid &= days.astype("M8[M]") == months
    return _values(days.astype(np.int64).astype(np.int32), pa.date32(), stored, valid)


def _split_dates(values: pa.Array) -> list[pa.Array]:
    years = pc.year(values)
    plain = np.asarray(years.fill_null(1))
    return [only(years, (plain >= 1) & (plain <= 9999)), pc.month(values), pc.day(values)]


def _join_times(stored: pa.Array) -> pa.Array:
    parts = hours, minutes, seconds, nanos = _numbers(stored)
    limits = (24, 60, 60, _NANOS)
    valid = np.logical_and.reduce(
        [(n >= 0) & (n < top) for n, top in zip(parts, limits, strict=True)]
    )
    micros = ((hours * 60 + minutes) * 60 + seconds) * _MICROS + nanos // 1000
    return _values(micros, pa.time64("us"), stored, valid)


def _split_times(values: pa.Array) -> list[pa.Array]:
    seconds, micros = np.divmod(_ticks(values), _MICROS)
    return list(map(pa.array, (seconds // 3600, seconds // 60 % 60, seconds % 60, micros * 1000)))


def _join_decimals(stored: pa.Array) -> pa.Array:
    unscaled, _, scales = stored.flatten()
    unscaled = pc.if_else(pc.equal(unscaled.fill_null(b""), b""), b"\0", unscaled)
    return only(scaled_decimals(unscaled, scales.fill_null(0)), as_mask(stored.is_valid()))


def _split_decimals(values: pa.Array) -> list[pa.Array]:
    digits = (values.type.precision, values.type.scale)
    return [decimals_to_bytes(values), *(pa.repeat(each, len(values)) for each in digits)]


DECIMAL = "confluent.type.Decimal"
KNOWN = {
    "google.protobuf.Timestamp": Known(_UTC, _join_timestamps, _split_timestamps),
    "google.protobuf.Duration": Known(_INTERVAL, _join_durations, _split_durations),
    "google.type.Date": Known(pa.date32(), _join_dates, _split_dates),
    "google.type.TimeOfDay": Known(pa.time64("us"), _join_times, _split_times),
    DECIMAL: Known(pa.string(), _join_decimals, _split_decimals),
}
