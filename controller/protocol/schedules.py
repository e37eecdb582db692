"""Parses schedules, and says when they fire. Times are seconds since 1970."""

import functools
import re
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from tailrace.dataflow.text import shorten
from tailrace.dataflow.units import parse_duration

MANUAL = "manual"

_EVERY = "every:"
_SHORTEST_INTERVAL_SECONDS, _LONGEST_INTERVAL_SECONDS = 0.1, 366 * 86400
_ZONE_PREFIX = re.compile(r"(?:CRON_)?TZ=(\S+)\s+(.*)", re.DOTALL)
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Manual:
    """A schedule that never fires: only a trigger starts a run."""

    def first(self, now: float) -> None:
        return None

    def following(self, due: float, now: float) -> None:
        return None


@dataclass(frozen=True)
class Interval:
    """A schedule that fires at once, and then at a fixed interval."""

    seconds: float

    def first(self, now: float) -> float:
        return now

    def following(self, due: float, now: float) -> float:
        """Return the next firing, in step with the first one however late this one is."""
        following = due + ((now - due) // self.seconds + 1) * self.seconds
        return following if following > now else following + self.seconds  # By rounding.


@dataclass(frozen=True)
class Cron:
    """A schedule that fires as a cron expression says, in a time zone."""

    expression: str
    zone: ZoneInfo

    def first(self, now: float) -> float | None:
        start = datetime.fromtimestamp(now - 60, self.zone)
        seconds = sorted(CronSim(self.expression, start).seconds)
        # Only with five fields does a time of day fire once when the clocks skip or repeat it.
        minutes = CronSim(" ".join(self.expression.split()[-5:]), start)
        firings = (minute.timestamp() + second for minute in minutes for second in seconds)
        # In an hour that the clocks repeat, the next time of day may have come once already.
        return next((each for each in firings if each > now), None)

    def following(self, due: float, now: float) -> float | None:
        return self.first(now)


Schedule = Manual | Interval | Cron


@functools.lru_cache(maxsize=4096)
def parse(text: str, timezone: str | None = None) -> Schedule:
    """Parse the text of a schedule. Raises ValueError, with the reason."""
    if text == MANUAL:
        return Manual()
    if text.startswith(_EVERY):
        seconds = parse_duration(text.removeprefix(_EVERY)).total_seconds()
        if not _SHORTEST_INTERVAL_SECONDS <= seconds <= _LONGEST_INTERVAL_SECONDS:
            raise ValueError("an interval must be between 100ms and 366 days")
        return Interval(seconds)
    if prefixed := _ZONE_PREFIX.fullmatch(text):
        timezone, text = prefixed.groups()
    cron = Cron(_NICKNAMES.get(text, text), zone_named(timezone or "UTC"))
    try:
        if cron.first(0.0) is None:
            raise CronSimError("it never fires")
    except CronSimError as error:
        raise ValueError(
            f"{shorten(text)!r} is not a usable cron expression ({str(error).lower()}); "
            f"write one like '30 2 * * *', or '{_EVERY}5m', or '{MANUAL}'"
        ) from None
    return cron


def zone_named(name: str) -> ZoneInfo:
    """Look up a time zone. Raises ValueError, with advice."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"{shorten(name)!r} is not a time zone; write one like 'Europe/Berlin'"
        ) from None
