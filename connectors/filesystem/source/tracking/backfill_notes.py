"""What a backfill keeps in the table's folder, in case the pipeline replaces a split meanwhile."""

import json
import time
from functools import cached_property
from typing import NamedTuple

from tailrace.connectors import Runtime, Split
from tailrace.connectors.filesystem.listing import Status
from tailrace.connectors.filesystem.source.tracking.superseded import SupersededSplits

# A file's times may come from another machine's clock.
_CLOCK_SKEW_SECONDS = 600


class _Beginning(NamedTuple):
    seconds: float
    superseded_size: int


class BackfillNotes:
    """When a backfill began to read, and up to which ends it replays a changelog."""

    def __init__(self, runtime: Runtime) -> None:
        self._folder, self._prefix = runtime.folder, f"backfill-{runtime.backfill}-"
        self._superseded = SupersededSplits(runtime.folder)

    def begin(self) -> None:
        """Note that reading has begun, unless another subtask or attempt has."""
        if self._beginning is None:
            self._beginning = self._read_beginning()
        if self._beginning is None:
            self._beginning = _Beginning(time.time(), self._superseded.size())
            self._folder.write(f"{self._prefix}began", [json.dumps(self._beginning).encode()])

    def was_renamed_meanwhile(self, split: Split, status: Status) -> bool:
        """Whether the backfill may have read this split's records under another name."""
        began = self._beginning
        if began is None or status.changed_at < began.seconds - _CLOCK_SKEW_SECONDS:
            return False
        return self._superseded.is_renamed(split, since=began.superseded_size)

    def note_end(self, number: int, position: bytes) -> None:
        """Note the end up to which the changelog's split with this number is replayed."""
        self._folder.write(f"{self._prefix}{number}", [position])

    def end_before(self, number: int) -> bytes | None:
        """The last end of the changelog's splits that this one replaces."""
        earlier = [int(n) for n in self._names() if n.isdecimal() and int(n) < number]
        return self._folder.read(f"{self._prefix}{max(earlier)}") if earlier else None

    def delete(self) -> None:
        for name in self._names():
            self._folder.delete(self._prefix + name)

    @cached_property
    def _beginning(self) -> _Beginning | None:
        return self._read_beginning()

    def _read_beginning(self) -> _Beginning | None:
        stored = self._folder.read(f"{self._prefix}began")
        return _Beginning(*json.loads(stored)) if stored else None

    def _names(self) -> list[str]:
        own = (name for name in self._folder.names() if name.startswith(self._prefix))
        return [name.removeprefix(self._prefix) for name in own]
