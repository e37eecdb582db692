"""What a listing says of a file, by which a change to it is noticed without reading it."""

import os
import time
import zlib
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

UNSETTLED = 0
"""The stamp of a file written so recently that another write might leave its times the same."""
GONE = 1
"""The stamp of a file that was looked for, and is under no name."""
_MIXER = 0x9E3779B97F4A7C15


class Status(NamedTuple):
    """A file's size and version."""

    size: int
    stamp: int
    """While this stays the same, so does the content."""
    content_tag: int | None = None
    """A checksum that an object store keeps."""
    fingerprint: int = UNSETTLED
    """Of a local file: `fingerprint_of` its facts, if it is settled."""
    changed_at: float = 0.0
    """Of a local file, in seconds since 1970."""
    inode: int = 0
    file_id: int = 0
    """Of a local file. It stays through a rename, but not through a write."""

    def unchanged_since(self, stamp: int) -> bool:
        return self.stamp == stamp != UNSETTLED


def fingerprint_of(found: os.stat_result) -> int:
    """Like a stamp, and much quicker to compute, but not to be stored."""
    return hash((found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns))


def is_settled(found: os.stat_result) -> bool:
    """Whether any further write to this file or folder would change its times."""
    # File times come from a coarse clock, which on some filesystems counts only seconds.
    tick_ns = 20_000_000 if found.st_ctime_ns % 10**9 else 2 * 10**9
    return abs(time.time_ns() - found.st_ctime_ns) >= tick_ns


def local_status(found: os.stat_result) -> Status:
    """The status of a local file, from `os.stat`."""
    changed_at = found.st_ctime_ns / 1e9
    size, inode, written_ns = found.st_size, found.st_ino, found.st_mtime_ns
    # Inodes are used again at once, but not with the same time.
    file_id = (((inode << 32) + size) * _MIXER + written_ns) % 2**64
    if not is_settled(found):
        return Status(size, UNSETTLED, None, UNSETTLED, changed_at, inode, file_id)
    stamp = _stamp(size, inode, written_ns, found.st_ctime_ns)
    return Status(size, stamp, None, fingerprint_of(found), changed_at, inode, file_id)


def remote_status(entry: Mapping[str, Any]) -> Status:
    """The status of an object, from its entry in an fsspec listing."""
    size = int(entry["size"] or 0)
    if tag := entry.get("ETag") or entry.get("md5Hash"):
        return Status(size, _stamp(size, tag), zlib.crc32(tag.encode()))
    keys = ("etag", "mtime", "LastModified", "last_modified", "updated", "created")
    versions = [str(entry[key]) for key in keys if entry.get(key)]
    return Status(size, _stamp(size, *versions) if versions else UNSETTLED)


def _stamp(*facts: object) -> int:
    return int.from_bytes(blake2b(repr(facts).encode(), digest_size=8).digest())
