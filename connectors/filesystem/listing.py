"""Lists a table's files with their statuses, by which a change is noticed without reading them."""

import contextlib
import fnmatch
import glob
import math
import os
import re
import stat
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, NamedTuple

from tailrace.connectors import naming_errors

UNSETTLED = 0
"""The stamp of a file written so recently that another write might leave its times the same."""
GONE = 1
"""The stamp of a file that was looked for, and is under no name."""
_MIXER = 0x9E3779B97F4A7C15
HIDDEN = ("_", ".")
"""Files and folders whose names start so are skipped."""
# Dask calls its finished files 0.part and so on.
_TEMPORARY = re.compile(
    r"\.(?:te?mp|partial|filepart|crdownload|inprogress|_copying_|[a-z]+\.part)$", re.IGNORECASE
)

# Looking at an entry takes a few microseconds, so the sweep takes about 0.2% of the time.
SWEPT_PER_SECOND, _MOST_SWEPT_AT_ONCE = 500, 2500
_PAUSE_SECONDS_PER_ENTRY, _LONGEST_PAUSE_SECONDS = 0.0002, 0.9
FEW_ENTRIES = 200  # So many are all looked at, at every refresh.


class Status(NamedTuple):
    """A file's size and version, as a listing or `stat` gives them."""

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
    """A hash of a file's size and times. It is quicker than a stamp, but must not be stored."""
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


def is_temporary(name: str, pattern: str) -> bool:
    """Whether a file is named as one that is renamed when whole, and no glob asks for such."""
    return bool(_TEMPORARY.search(name)) and not pattern.endswith(os.path.splitext(name)[1])


class RemoteListing:
    """The files of an object store as of the last `refresh`, which lists them all each time."""

    def __init__(self, entries: Callable[[], dict[str, Status]]) -> None:
        self.files: dict[str, Status] = {}
        self._entries = entries

    def refresh(self) -> set[str]:
        """Update `files`, and return the names of those that came, changed or went."""
        before, self.files = self.files, self._entries()
        return {name for name, _ in before.items() ^ self.files.items()}


@dataclass(eq=False, slots=True)
class _Folder:
    path: str
    prefix: str
    """What comes before the names of its entries, from the root."""
    places: frozenset[int]
    """The parts of the glob that its entries may match. Past the last, anything does."""
    ancestry: frozenset[tuple[int, int]]
    """Its own device and inode and those of the folders above, by which a loop is noticed."""
    fingerprint: int = UNSETTLED
    entries: set[str] = field(default_factory=set)

    def has_changed(self) -> bool:
        return fingerprint_at(self.path) != self.fingerprint


class LocalListing:
    """A listing of a local tree that reads only the folders whose times have changed.

    Those times do not show a change inside a file, and some filesystems do not keep them. So a
    slow sweep goes over every entry, a few at each refresh. fsspec's walk would not do, since it
    enters hidden folders and does not follow links.
    """

    def __init__(self, url: str, root: str, pattern: str) -> None:
        """`pattern` is a glob below `root`, or empty. A folder that it matches is read whole."""
        self.files: dict[str, Status] = {}
        self._url, self._root, self._pattern = url, root, pattern
        self._parts = [part for part in pattern.split("/") if part]
        if self._parts[-1:] == ["**"]:
            self._parts[-1] = "*"
        self._folders: dict[str, _Folder] = {}
        self._changed: set[str] = set()
        self._entries_seen = 0
        self._unswept: list[str] = []
        self._looked_at = self._next_look = 0.0

    def refresh(self) -> set[str]:
        """Update `files`, and return the names of those that came, changed or went."""
        now = time.monotonic()
        if now < self._next_look:
            return set()
        self._entries_seen = len(self._folders)
        is_small = sum(len(folder.entries) for folder in self._folders.values()) <= FEW_ENTRIES
        with naming_errors("list", self._url):
            if is_small or "" not in self._folders:
                self._visit("", None, is_full=True)
            else:
                self._revisit([n for n, folder in self._folders.items() if folder.has_changed()])
                self._sweep(math.ceil((now - self._looked_at) * SWEPT_PER_SECOND))
        self._looked_at = now
        pause = (self._entries_seen - FEW_ENTRIES) * _PAUSE_SECONDS_PER_ENTRY
        self._next_look = now + min(pause, _LONGEST_PAUSE_SECONDS)
        changed, self._changed = self._changed, set()
        return changed

    def _sweep(self, count: int) -> None:
        if not self._unswept:
            below = [
                each.prefix + entry for each in self._folders.values() for entry in each.entries
            ]
            self._unswept = ["", *below]
        first = max(len(self._unswept) - min(count, _MOST_SWEPT_AT_ONCE), 0)
        names, self._unswept[first:] = self._unswept[first:], []
        self._revisit(name for name in names if not self._is_same_file(name))

    def _revisit(self, names: Iterable[str]) -> None:
        for name in names:
            start, _, entry = name.rpartition("/")
            above = self._folders.get(start)
            if not name:
                self._visit(name, None, is_full=False)
            elif above and entry in above.entries and not entry.startswith(HIDDEN):
                self._visit(name, above, is_full=False)

    def _is_same_file(self, name: str) -> bool:
        old = self.files.get(name)
        return old is not None and old.fingerprint == fingerprint_at(self._path_of(name))

    def _path_of(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}" if name else self._root

    def _visit(self, name: str, above: _Folder | None, *, is_full: bool) -> None:
        """Bring one entry up to date, with what is below it."""
        places, whole = self._places_of(name, above), len(self._parts)
        if not places:
            return
        try:
            found = os.stat(self._path_of(name))
        except OSError as error:
            if whole in places and not isinstance(error, FileNotFoundError):
                raise
            self._remove(name)
            return
        is_wanted = stat.S_ISREG(found.st_mode) and whole in places
        if stat.S_ISDIR(found.st_mode):
            self._visit_folder(name, above, found, is_full=is_full)
        elif not is_wanted or is_temporary(name, self._pattern):
            self._remove(name)
        elif (old := self.files.get(name)) is None or old.fingerprint != fingerprint_of(found):
            if old is None:
                self._remove(name)
            self.files[name] = local_status(found)
            self._changed.add(name)

    def _visit_folder(
        self, name: str, above: _Folder | None, found: os.stat_result, *, is_full: bool
    ) -> None:
        identity, higher = (found.st_dev, found.st_ino), above.ancestry if above else frozenset()
        if identity in higher:
            self._remove(name)
            return
        folder = self._folders.get(name)
        if folder is None:
            self._remove(name)
            prefix, places = f"{name}/" if name else "", self._places_of(name, above)
            folder = self._folders[name] = _Folder(self._path_of(name), prefix, places, higher)
        if identity not in folder.ancestry:  # It is new, or another has taken its place.
            folder.ancestry, is_full = higher | {identity}, True
        # Judged before the folder is read, so that no later change can have these times.
        fingerprint = fingerprint_of(found) if is_settled(found) else UNSETTLED
        entries = self._entries_of(folder)
        self._entries_seen += len(entries)
        added = entries - folder.entries
        if len(folder.entries) + len(added) > len(entries):
            for entry in folder.entries - entries:
                self._remove(folder.prefix + entry)
        folder.entries = entries
        for entry in entries if is_full else added:
            child = folder.prefix + entry
            if not (entry.startswith(HIDDEN) or self._is_same_file(child)):
                self._visit(child, folder, is_full=is_full)
        folder.fingerprint = fingerprint

    def _entries_of(self, folder: _Folder) -> set[str]:
        is_matched = len(self._parts) in folder.places
        if not is_matched:
            parts = {self._parts[place] for place in folder.places}
            if not any(map(glob.has_magic, parts)):
                return {part for part in parts if os.path.lexists(f"{folder.path}/{part}")}
        # A glob passes over the folders that it may not search.
        with contextlib.suppress(FileNotFoundError if is_matched else OSError):
            return set(os.listdir(folder.path))
        return set()

    def _places_of(self, name: str, above: _Folder | None) -> frozenset[int]:
        """How many parts of the glob a name can have matched."""
        if above is None:
            return self._past_any_depth([0])
        if len(self._parts) in above.places:
            return above.places
        entry = name.rpartition("/")[2]
        return self._past_any_depth(
            place + (self._parts[place] != "**")
            for place in above.places
            if fnmatch.fnmatchcase(entry, self._parts[place])
        )

    def _past_any_depth(self, places: Iterable[int]) -> frozenset[int]:
        """Add the places after `**`, which may stand for no folder at all."""
        reached = set(places)
        for place, part in enumerate(self._parts):
            if part == "**" and place in reached:
                reached.add(place + 1)
        return frozenset(reached)

    def _remove(self, name: str) -> None:
        if self.files.pop(name, None) is not None:
            self._changed.add(name)
        elif (folder := self._folders.pop(name, None)) is not None:
            for entry in folder.entries:
                self._remove(folder.prefix + entry)


Listing = LocalListing | RemoteListing


def fingerprint_at(path: str) -> int | None:
    """The fingerprint of a local file or folder, or None if it cannot be had."""
    try:
        return fingerprint_of(os.stat(path))
    except OSError:
        return None
