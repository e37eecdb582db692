"""The files that a `path` option stands for, and their bytes. No descriptor is ever kept open."""

import contextlib
import glob
import os
import re
import stat
import time
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any

from tailrace.connectors import naming_errors, open_filesystem

UNSETTLED = 0
"""The stamp of a file written so recently that another write might leave its times the same."""

_REMOTE_LISTING_SECONDS = 0.5


@dataclass(frozen=True)
class Status:
    size: int
    stamp: int
    """While this stays the same, so does the content."""
    content_tag: int | None = None
    """A checksum that an object store keeps."""

    def unchanged_since(self, stamp: int) -> bool:
        return self.stamp == stamp != UNSETTLED


class FileSet:
    """Files are named from the root: the path itself, or the folder where its glob starts."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._recent: tuple[float, Mapping[str, Status]] = (0.0, {})

    @cached_property
    def _location(self) -> tuple[Any, str, str]:
        """The filesystem, the root, and the glob below it."""
        filesystem, path = open_filesystem(self.url)
        parts = path.rstrip("/").split("/")
        for depth, part in enumerate(parts):
            with naming_errors("list", self.url):
                if glob.has_magic(part) and not filesystem.exists("/".join(parts[: depth + 1])):
                    return filesystem, "/".join(parts[:depth]) or "/", "/".join(parts[depth:])
        return filesystem, path.rstrip("/") or "/", ""

    @cached_property
    def is_local(self) -> bool:
        return bool(getattr(self._location[0], "local_file", False))

    @property
    def is_glob(self) -> bool:
        return bool(self._location[2])

    def path_of(self, name: str) -> str:
        root = self._location[1]
        return f"{root.rstrip('/')}/{name}" if name else root

    def url_of(self, name: str) -> str:
        path = self.path_of(name)
        return path if self.is_local else str(self._location[0].unstrip_protocol(path))

    def exists(self) -> bool:
        """Whether files could appear here. An object store has no empty folders, only buckets."""
        filesystem, root, _ = self._location
        with naming_errors("list", self.url):
            return bool(filesystem.exists(root if self.is_local else root.partition("/")[0]))

    def list(self) -> dict[str, Status]:
        """Every visible file, in natural order: part-2 comes before part-10."""
        with naming_errors("list", self.url):
            found = dict(self._list_local() if self.is_local else self._list_remote())
        return {name: found[name] for name in sorted(found, key=natural_key)}

    def status(self, name: str) -> Status | None:
        """None if there is no such file."""
        path = self.path_of(name)
        with naming_errors("read", self.url_of(name)), contextlib.suppress(FileNotFoundError):
            if self.is_local:
                return _local_status(os.stat(path))
            return _remote_status(self._location[0].info(path))
        return None

    def recent_status(self, name: str) -> Status | None:
        """Like `status`, but one listing answers for all the files of an object store."""
        if self.is_local:
            return self.status(name)
        if (started := time.monotonic()) >= self._recent[0]:
            listing = self.list()
            pause = max(_REMOTE_LISTING_SECONDS, 4 * (time.monotonic() - started))
            self._recent = time.monotonic() + pause, listing
        return self._recent[1].get(name)

    def read(self, name: str, offset: int, length: int) -> bytes:
        """These bytes, which must lie within the size that the file was seen to have."""
        if length <= 0:
            return b""
        path = self.path_of(name)
        with naming_errors("read", self.url_of(name)):
            if not self.is_local:
                return bytes(self._location[0].cat_file(path, start=offset, end=offset + length))
            with open(path, "rb") as file:
                file.seek(offset)
                return file.read(length)

    def _list_local(self) -> Iterator[tuple[str, Status]]:
        _, root, pattern = self._location
        names = glob.glob(pattern, root_dir=root, recursive=True) if pattern else [""]
        for name in filter(_is_visible, names):
            yield from self._walk(name.rstrip("/"), frozenset())

    def _walk(self, name: str, above: frozenset[tuple[int, int]]) -> Iterator[tuple[str, Status]]:
        """fsspec's walk would enter hidden folders, and not follow links."""
        path = self.path_of(name)
        with contextlib.suppress(FileNotFoundError):
            found = os.stat(path)
            if stat.S_ISREG(found.st_mode):
                yield name, _local_status(found)
            elif stat.S_ISDIR(found.st_mode) and (found.st_dev, found.st_ino) not in above:
                above |= {(found.st_dev, found.st_ino)}
                for child in filter(_is_visible, os.listdir(path)):
                    yield from self._walk(f"{name}/{child}" if name else child, above)

    def _list_remote(self) -> Iterator[tuple[str, Status]]:
        filesystem, root, pattern = self._location
        entries: dict[str, dict[str, Any]] = {}
        with contextlib.suppress(FileNotFoundError):
            if pattern:
                entries = filesystem.glob(f"{glob.escape(root)}/{pattern}", detail=True)
            else:
                entries = {root: filesystem.info(root)}
        for folder in [path for path, entry in entries.items() if entry["type"] == "directory"]:
            entries |= filesystem.find(folder, detail=True)
        for path, entry in entries.items():
            name = path.removeprefix(root).lstrip("/")
            if entry["type"] == "file" and not path.endswith("/") and _is_visible(name):
                yield name, _remote_status(entry)


def _is_visible(name: str) -> bool:
    return not name.startswith(("_", ".")) and "/_" not in name and "/." not in name


def natural_key(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def _stamp(*facts: object) -> int:
    return int.from_bytes(blake2b(repr(facts).encode(), digest_size=8).digest())


def _local_status(found: os.stat_result) -> Status:
    # File times come from a coarse clock, which on some filesystems counts only seconds.
    tick_ns = 20_000_000 if found.st_ctime_ns % 10**9 else 2 * 10**9
    if abs(time.time_ns() - found.st_ctime_ns) < tick_ns:
        return Status(found.st_size, UNSETTLED)
    facts = found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns
    return Status(found.st_size, _stamp(*facts))


def _remote_status(entry: Mapping[str, Any]) -> Status:
    size = int(entry["size"] or 0)
    if tag := entry.get("ETag") or entry.get("md5Hash"):
        return Status(size, _stamp(size, tag), zlib.crc32(tag.encode()))
    keys = ("etag", "mtime", "LastModified", "last_modified", "updated", "created")
    versions = [str(entry[key]) for key in keys if entry.get(key)]
    return Status(size, _stamp(size, *versions) if versions else UNSETTLED)
