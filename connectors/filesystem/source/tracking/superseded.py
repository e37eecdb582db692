"""Records which splits later ones have taken over from.

A finished split's position never changes, and a backfill asks about one split at a time. Once the
file has been edited, only this record tells which part of it is that split's.
"""

from hashlib import blake2b
from typing import NamedTuple

from tailrace.connectors import Folder, Split
from tailrace.connectors.filesystem.source.tracking.position import Position

_FILE_NAME = "superseded-splits"
_DIGEST_BYTES = 8


class Takeovers(NamedTuple):
    """The splits that a listing has found to be superseded, and those of renamed files."""

    continued: list[Split]
    """A later split owns what follows their offsets."""
    replaced: list[Split]
    """Another file is read under the names in their ids."""
    renamed: list[Split]
    """They go on from splits that had another file name."""


class SupersededSplits:
    """A set of digests in the table's folder, stored before the later splits are reported."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def add(self, takeovers: Takeovers) -> None:
        continued, replaced, renamed = takeovers
        if new := {*map(_continued, continued), *map(_replaced, replaced), *map(_renamed, renamed)}:
            stored = self._read()
            starts = range(0, len(stored), _DIGEST_BYTES)
            if new := new - {stored[start : start + _DIGEST_BYTES] for start in starts}:
                self._folder.write(_FILE_NAME, [stored + b"".join(new)])

    def is_continued(self, split: Split) -> bool:
        return _continued(split) in self._read()

    def is_replaced(self, split: Split) -> bool:
        return _replaced(split) in self._read()

    def is_renamed(self, split: Split, *, since: int) -> bool:
        """`since` is an earlier result of `size`."""
        return _renamed(split) in self._read()[since:]

    def size(self) -> int:
        return len(self._read())

    def _read(self) -> bytes:
        return self._folder.read(_FILE_NAME) or b""


def _continued(split: Split) -> bytes:
    return _digest(f"continued {Position.of(split).end} {split.id}")


def _replaced(split: Split) -> bytes:
    return _digest(f"replaced {Position.of(split).head_checksum} {split.id}")


def _renamed(split: Split) -> bytes:
    return _digest(f"renamed {split.id}")


def _digest(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=_DIGEST_BYTES).digest()
