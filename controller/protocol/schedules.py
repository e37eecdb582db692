"""When a schedule fires. Times are seconds since 1970."""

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
    def first(self, now: float) -> None:
        return None

    def following(self, due: float, now: float) -> None:
        return None


@dataclass(frozen=True)
class Interval:
    seconds: float

    def first(self, now: float) -> float:
        return now

    def following(self, due: float, now: float) -> float:
        """In step with the first firing, however late this one is."""
        return due + ((now - due) // self.seconds + 1) * self.seconds


@dataclass(frozen=True)
class Cron:
    expression: str
    zone: ZoneInfo

    def first(self, now: float) -> float | None:
        firings = CronSim(self.expression, datetime.fromtimestamp(now, self.zone))
        # In an hour that the clocks repeat, the next time of day may have come once already.
        return next((each.timestamp() for each in firings if each.timestamp() > now), None)

    def following(self, due: float, now: float) -> float | None:
        return self.first(now)


def parse(text: str, timezone: str | None = None) -> Manual | Interval | Cron:
    """Raises ValueError, with the reason."""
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
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"{shorten(name)!r} is not a time zone; write one like 'Europe/Berlin'"
        ) from None
