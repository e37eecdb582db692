"""The names that a log takes when it is rotated, such as app.log.1, app-20240304.log or .gz."""

import math
import os
import re
import time
from bisect import bisect

from tailrace.connectors.filesystem.content import codec_of
from tailrace.connectors.filesystem.listing import fingerprint_of, is_settled

_STAMP = r"[._-]\d[\d._:T-]*"
_STAMP_AT_END = re.compile(rf"(.*\.[A-Za-z]\w*){_STAMP}")
_STAMP_ALONE = re.compile(_STAMP)
_SEPARATOR = re.compile(r"[._-](?=\d)")
_COUNTER_AT_END = re.compile(r"(.*[^\d/])\.\d{1,3}")
_COUNTER_INSIDE = re.compile(r"(.*[^/])\.\d{1,3}(\.[A-Za-z]\w*)")


def uncompressed(path: str) -> str:
    """The path without a compression extension such as .gz."""
    return path.rpartition(".")[0] if codec_of(path) else path


def unstamped(path: str) -> str:
    """The path without what compression and rotation add after its extension."""
    path = uncompressed(path)
    found = None if path[-1:].isalpha() else _STAMP_AT_END.fullmatch(path)
    return found[1] if found else path


def log_of(path: str) -> str:
    """The log whose rotation may move the file that was first seen here.

    Only a counter is shifted at each rotation. A file with a date can but be compressed.
    """
    if found := _COUNTER_AT_END.fullmatch(path := uncompressed(path)):
        return found[1]
    found = _COUNTER_INSIDE.fullmatch(path)
    return found[1] + found[2] if found and os.path.exists(found[1] + found[2]) else path


def possible_logs(path: str) -> set[str]:
    """The logs of which this could be a rotated file, and the file itself."""
    path = uncompressed(path)
    logs, (stem, extension) = {path}, os.path.splitext(path)
    for separator in _SEPARATOR.finditer(path, path.rfind("/") + 1):
        if _STAMP_ALONE.fullmatch(path, start := separator.start()):
            logs.add(path[:start])
        elif _STAMP_ALONE.fullmatch(stem, start):
            logs.add(stem[:start] + extension)
    return logs


class RotatedFiles:
    """Lists the files that a log may have been rotated to.

    A folder is read again only once it has changed, since thousands of its files may go at once.
    """

    def __init__(self) -> None:
        self._last: tuple[str, int | None, float, list[str]] = ("", None, 0.0, [])
        """A folder, its fingerprint if that was settled, when it was read, and its entries."""

    def of(self, path: str, as_of: float = math.inf) -> list[str]:
        """The paths of the log's rotated files, uncompressed ones first.

        A cached listing from after the time `as_of` will do.
        """
        log = log_of(path)
        folder, entry = os.path.split(log)
        stem, entries = os.path.splitext(entry)[0], self._entries(folder, as_of)
        # A separator must follow the stem, which passes over part-10 when looking for part-1.
        starts = [(stem + mark, stem + chr(ord(mark) + 1)) for mark in "-._"]
        near = [
            e for low, high in starts for e in entries[bisect(entries, low) : bisect(entries, high)]
        ]
        paths = (os.path.join(folder, each) for each in near)
        found = [each for each in paths if log in possible_logs(each) and os.path.isfile(each)]
        return sorted(found, key=lambda each: codec_of(each) is not None)

    def _entries(self, folder: str, as_of: float) -> list[str]:
        last_folder, fingerprint, read_at, entries = self._last
        try:
            found, now = os.stat(folder), time.monotonic()
            if folder != last_folder or (read_at < as_of and fingerprint != fingerprint_of(found)):
                fingerprint = fingerprint_of(found) if is_settled(found) else None
                self._last = folder, fingerprint, now, (entries := sorted(os.listdir(folder)))
        except OSError:
            return []
        return entries
