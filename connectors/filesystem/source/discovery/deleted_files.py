"""Remembers since when files have been missing, until they may be forgotten."""

import json
import math
import time
import zlib
from collections.abc import Collection, Iterable

from tailrace.connectors import Folder, without_secrets

_FILE_NAME = "deleted-files"
_SHORTEST_SAVING_SECONDS, _SAVING_SECONDS_PER_FILE = 10.0, 0.002
# Files are forgotten together, once the first is overdue by this share of the grace period.
_OVERDUE_SHARE = 0.01


class DeletedFiles:
    """The times at which known files were first missed, kept in the table's folder.

    Losing a time only starts that file's grace period again. So new times are saved now and
    then, but the time of a file that is back is removed at once.
    """

    def __init__(self, folder: Folder, grace_seconds: float, missing: Collection[str]) -> None:
        """`missing` names all the known files that are not there now."""
        self._folder = folder
        self._grace_seconds = grace_seconds
        names = {_storable(name): name for name in missing}
        stored = _parse(folder.read(_FILE_NAME))
        self._since = {names.get(name, name): since for name, since in stored.items()}
        self._earliest = min(self._since.values(), default=math.inf)
        self._saved = set(self._since)
        self._is_saved = True
        self._next_save = 0.0
        self.remove([name for name in self._since if name not in missing])

    def add(self, names: Iterable[str]) -> None:
        """Start the grace period of those that have none."""
        now = time.time()
        for name in names:
            if name not in self._since:
                self._since[name], self._is_saved = now, False
                self._earliest = min(self._earliest, now)
        if time.monotonic() >= self._next_save:
            self.save()

    def remove(self, names: Collection[str]) -> None:
        """End the grace periods of these files, which are back or forgotten."""
        for name in names:
            self._since.pop(name, None)
        if not self._saved.isdisjoint(names):
            self._is_saved = False
            self.save()

    def expired(self) -> list[str]:
        """The files whose grace period is over."""
        limit = time.time() - self._grace_seconds
        if self._earliest > limit - self._grace_seconds * _OVERDUE_SHARE:
            return []
        self._earliest = min(self._since.values(), default=math.inf)
        return [name for name, since in self._since.items() if since <= limit]

    def save(self) -> None:
        """Store the times, if they have changed."""
        if not self._is_saved:
            stored = {_storable(name): since for name, since in self._since.items()}
            self._folder.write(_FILE_NAME, [zlib.compress(json.dumps(stored).encode(), 1)])
            self._saved, self._is_saved = set(self._since), True
            pause = max(_SHORTEST_SAVING_SECONDS, len(self._since) * _SAVING_SECONDS_PER_FILE)
            self._next_save = time.monotonic() + pause


def _storable(name: str) -> str:
    """Over HTTP, a file's name is its whole URL."""
    return without_secrets(name) if "://" in name else name


def _parse(stored: bytes | None) -> dict[str, float]:
    try:
        return dict(json.loads(zlib.decompress(stored or b"")))
    except (zlib.error, ValueError):
        return {}
