"""The files that a `path` option stands for, and their bytes. No descriptor is ever kept open."""

import contextlib
import glob
import os
import re
import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from tailrace.connectors import UsageError, naming_errors, open_filesystem
from tailrace.connectors.filesystem.listing import (
    HIDDEN,
    Listing,
    LocalListing,
    RemoteListing,
    Status,
    is_temporary,
    local_status,
    remote_status,
)

_REMOTE_LISTING_SECONDS = 0.5
_BELOW_A_TABLE = re.compile(r"(/data)?(/[^/]*=[^/]*)*$")
_TABLE_LOGS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json"}


class FileSet:
    """The files that a `path` option names: one file, a folder or a glob.

    A file's name is relative to the root, which is the path itself or the folder where its glob
    starts.
    """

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
        if name.startswith("/") and self.is_local:
            return name
        return f"{root.rstrip('/')}/{name}" if name else root

    def name_of(self, path: str) -> str:
        """The name of the file at a path. A local file outside the root is named by its path."""
        root = self._location[1]
        return "" if path == root else path.removeprefix(f"{root.rstrip('/')}/")

    def url_of(self, name: str) -> str:
        path = self.path_of(name)
        return path if self.is_local else str(self._location[0].unstrip_protocol(path))

    def exists(self) -> bool:
        """Whether files could appear here. An object store has no empty folders, only buckets."""
        filesystem, root, _ = self._location
        with naming_errors("list", self.url):
            return bool(filesystem.exists(root if self.is_local else root.partition("/")[0]))

    def refuse_lake_table(self, name: str) -> None:
        """Refuse a data file of a Delta or Iceberg table, whose log alone says if it counts."""
        filesystem, root, _ = self._location
        places = (root, self.path_of(name).rpartition("/")[0])
        for folder in sorted({*places, *(_BELOW_A_TABLE.sub("", place) for place in places)}):
            for kind, log in _TABLE_LOGS.items():
                # The right to read a folder need not reach to the one above it.
                with naming_errors("list", self.url), contextlib.suppress(PermissionError):
                    if folder and filesystem.glob(f"{glob.escape(folder)}/{log}"):
                        raise UsageError(
                            f"The files of {self.url} belong to the {kind} table with the log "
                            f"{folder}/{log}. As plain files they would give deleted and doubled "
                            "rows. Export the table to Parquet files, or read it with its own "
                            "library and give the result to tailrace.query."
                        )

    def list(self) -> dict[str, Status]:
        """Every visible file, in natural order: part-2 comes before part-10."""
        listing = self.listing()
        return {name: listing.files[name] for name in sorted(listing.refresh(), key=natural_key)}

    def listing(self) -> Listing:
        """A new listing of the visible files, which is empty until it is refreshed."""
        if self.is_local:
            return LocalListing(self.url, *self._location[1:])
        return RemoteListing(self._list_remote)

    def status(self, name: str) -> Status | None:
        """The file's status now, or None if there is no such file."""
        path = self.path_of(name)
        try:
            if self.is_local:
                return local_status(os.stat(path))
            return remote_status(self._location[0].info(path))
        except FileNotFoundError:
            return None
        except Exception:
            with naming_errors("read", self.url_of(name)):  # Entering it costs more than a stat.
                raise

    def recent_status(self, name: str) -> Status | None:
        """Like `status`, but one listing answers for all the files of an object store."""
        if self.is_local:
            return self.status(name)
        if (started := time.monotonic()) >= self._recent[0]:
            listing = self._list_remote()
            pause = max(_REMOTE_LISTING_SECONDS, 4 * (time.monotonic() - started))
            self._recent = time.monotonic() + pause, listing
        return self._recent[1].get(name)

    def known_status(self, name: str) -> Status | None:
        """Like `recent_status`, but a file that is newer than the listing is found too."""
        return self.recent_status(name) or self.status(name)

    def read(self, name: str, offset: int, length: int) -> bytes:
        """A range of a file's bytes, which must lie within the size that it was seen to have."""
        if length <= 0:
            return b""
        path = self.path_of(name)
        with naming_errors("read", self.url_of(name)):
            if self.is_local:
                return _read_local(path, offset, length)
            return bytes(self._location[0].cat_file(path, start=offset, end=offset + length))

    def _list_remote(self) -> dict[str, Status]:
        with naming_errors("list", self.url):
            return dict(self._remote_entries())

    def _remote_entries(self) -> Iterator[tuple[str, Status]]:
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
            is_file = entry["type"] == "file" and not path.endswith("/")
            if is_file and _is_visible(name) and not is_temporary(name, pattern):
                yield name, remote_status(entry)


def _read_local(path: str, offset: int, length: int) -> bytes:
    """Read with `pread`. `open` makes twice the system calls, and each releases the GIL."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        data = os.pread(descriptor, length, offset)
        while len(data) < length and (
            more := os.pread(descriptor, length - len(data), offset + len(data))
        ):
            data += more
        return data
    finally:
        os.close(descriptor)


def _is_visible(name: str) -> bool:
    return not name.startswith(HIDDEN) and "/_" not in name and "/." not in name


def natural_key(name: str) -> tuple[list[str | int], str]:
    """A sort key that compares runs of digits as numbers, so part-2 comes before part-10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
