"""Time zones, by DuckDB's rules, so that windows agree with AT TIME ZONE on any machine.

A local time is what the zone's clocks show, in microseconds since they showed 1970.
"""

import re
from functools import cache

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels import duck
from tailrace.dataflow.kernels.buffers import Int64s
from tailrace.dataflow.times import BEGINNING, DAY_US, END

_SECOND_US = 1_000_000
_FIXED_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(0?\d|1[0-8])(?::([0-5]\d))?", re.IGNORECASE)
# No zone changed its clocks before 1840, or twice in three days.
_FIRST_CHANGE_US, _PROBE_US = -130 * 365 * DAY_US, 3 * DAY_US
# From 2100 on the rules are fixed, so they repeat with the calendar every 400 years.
_SETTLED_US, _CYCLE_US, _CYCLES = 131 * 365 * DAY_US, 146_097 * DAY_US, 21


class Zone:
    """A time zone's offsets, for converting between instants and local times."""

    def __init__(self, changes_us: Int64s, offsets_us: Int64s) -> None:
        """There is an offset before the first change, and one after each."""
        self._changes_us, self._offsets_us = changes_us, offsets_us
        self._starts_us = np.append(BEGINNING, changes_us)
        self._local_ends_us = np.append(changes_us + offsets_us[:-1], END)
        self._shown_before_us = np.append(BEGINNING, self._local_ends_us[:-1] - 1)

    @property
    def spread_us(self) -> int:
        """The most that clock changes can add to a span of local time."""
        return int(np.ptp(self._offsets_us))

    def steady_offset_us(self, period_us: int) -> int | None:
        """The zone's offset within a period, if no change since 1970 has altered that."""
        recent_us = self._offsets_us[self._changes_us.searchsorted(0) :] % period_us
        return None if np.ptp(recent_us) else int(recent_us[0])

    def latest_local(self, times_us: Int64s) -> Int64s:
        """The latest local time that clocks have shown. It stands still while an hour repeats."""
        eras = self._changes_us.searchsorted(times_us, "right")
        shown_us = times_us + self._offsets_us[eras]
        return np.asarray(np.maximum(shown_us, self._shown_before_us[eras]))

    def first_instant(self, locals_us: Int64s) -> Int64s:
        """When clocks first show each local time, or jump past it."""
        eras = self._local_ends_us.searchsorted(locals_us, "right")
        instants_us = locals_us - self._offsets_us[eras]
        return np.asarray(np.maximum(instants_us, self._starts_us[eras]))


@cache
def zone_names() -> dict[str, str]:
    """The names of all time zones, keyed by their lower case."""
    listed = duck.connection().sql("SELECT name FROM pg_timezone_names()").fetchall()
    return {name.lower(): name for (name,) in listed}


def canonical_name(written: str) -> str | None:
    """A name from the tz database, or an offset east of UTC as +HH:MM. None if it is neither."""
    if fixed := _FIXED_OFFSET.fullmatch(written):
        return f"{fixed[1]}{int(fixed[2]):02}:{fixed[3] or '00'}"
    return zone_names().get(written.lower())


@cache
def zone_called(name: str) -> Zone:
    """Load the zone with a canonical name."""
    if fixed := _FIXED_OFFSET.fullmatch(name):
        minutes = int(f"{fixed[1]}1") * (int(fixed[2]) * 60 + int(fixed[3]))
        return Zone(np.empty(0, np.int64), np.array([minutes * 60 * _SECOND_US]))
    probes_us = np.arange(_FIRST_CHANGE_US, _SETTLED_US + _CYCLE_US + _PROBE_US, _PROBE_US)
    probed_us = _offsets_at(name, probes_us)
    changed = np.flatnonzero(np.diff(probed_us))
    before, after = probes_us[changed] // _SECOND_US, probes_us[changed + 1] // _SECOND_US
    while (after - before > 1).any():
        middles = (before + after) // 2
        is_before = _offsets_at(name, middles * _SECOND_US) == probed_us[changed]
        before, after = np.where(is_before, middles, before), np.where(is_before, after, middles)
    changes_us, offsets_us = after * _SECOND_US, probed_us[changed + 1]
    is_early = changes_us < _SETTLED_US
    repeats = ~is_early & (changes_us < _SETTLED_US + _CYCLE_US)
    later_us = np.add.outer(np.arange(_CYCLES) * _CYCLE_US, changes_us[repeats]).ravel()
    return Zone(
        np.append(changes_us[is_early], later_us),
        np.concatenate(
            [probed_us[:1], offsets_us[is_early], np.tile(offsets_us[repeats], _CYCLES)]
        ),
    )


def _offsets_at(name: str, times_us: Int64s) -> Int64s:
    local = f"timezone({duck.quote_text(name)}, CAST(make_timestamp(us) AS TIMESTAMPTZ))"
    rows = pa.record_batch({"us": times_us})
    return np.asarray(duck.query(f"SELECT epoch_us({local}) - us FROM input", rows).column(0))
