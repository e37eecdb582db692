"""The limit on what a source that is sent its records holds unread in storage."""

import time


class BacklogLimit:
    """A limit on unread bytes that leaves out those stored while the engine rests the split.

    Records that gather in a rest do not mean that the pipeline is behind, so they must not make the
    source turn others away. One thread may store while another polls.
    """

    def __init__(self, max_bytes: int, rest_seconds: float) -> None:
        self._max_bytes = max_bytes
        self._rest_seconds = rest_seconds
        self._rest_ends_at = 0.0
        self._gathered_bytes = 0

    @property
    def allowed_bytes(self) -> int:
        return self._max_bytes + self._gathered_bytes

    def note_stored(self, size: int) -> None:
        if time.monotonic() < self._rest_ends_at:
            self._gathered_bytes += size

    def note_poll(self, *, caught_up: bool) -> None:
        """A poll ends a rest, and begins another if it has caught up."""
        if caught_up:
            self._gathered_bytes = 0
        self._rest_ends_at = time.monotonic() + self._rest_seconds if caught_up else 0.0
