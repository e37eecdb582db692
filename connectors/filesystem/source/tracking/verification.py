"""Decides when the part of a growing file that was read gets its checksum computed again."""

import time
from collections.abc import Hashable
from dataclasses import dataclass

from tailrace.connectors.filesystem.content import Content

_ALWAYS_VERIFIED_BYTES = 256 << 10
# A stream has to be decoded from its start whenever it grows, which costs as much as a check.
_ALWAYS_VERIFIED_STREAM_BYTES = 16 << 20
_SHARE_OF_TIME = 0.005
_LANDMARK_BYTES = 4096


@dataclass(frozen=True)
class _Check:
    next_due: float
    end: int
    landmark: bytes
    """The last bytes that it covered."""


class VerificationSchedule:
    """Spaces out the full checks of large files, so that together they take 0.5% of the time.

    In between, a few bytes are compared. They show at once that a file was replaced, or that its
    records have moved, which is when reading on would give wrong rows.
    """

    def __init__(self) -> None:
        self._checks: dict[Hashable, _Check] = {}

    def can_wait(self, key: Hashable, content: Content) -> bool:
        """Whether the full check of a range may be put off."""
        check = self._checks.get(key)
        if check is None or time.monotonic() >= check.next_due:
            return False
        return _landmark(content, check.end) == check.landmark

    def note(self, key: Hashable, content: Content, start: int, end: int, seconds: float) -> None:
        """Record that a full check of a range has passed, and how long it took."""
        always = _ALWAYS_VERIFIED_BYTES if content.is_seekable else _ALWAYS_VERIFIED_STREAM_BYTES
        if end - start > always:
            now = time.monotonic()
            waiting = {k: c for k, c in self._checks.items() if c.next_due > now and k != key}
            pause = seconds * (len(waiting) + 1) / _SHARE_OF_TIME
            self._checks = waiting | {key: _Check(now + pause, end, _landmark(content, end))}


def _landmark(content: Content, end: int) -> bytes:
    return content.read(end - _LANDMARK_BYTES, _LANDMARK_BYTES) if content.is_seekable else b""
