"""Decides which watched files go without a reader, and notices when one of those changes."""

import os
import sys
import time
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from tailrace.connectors import Split
from tailrace.connectors.filesystem.files import FileSet
from tailrace.connectors.filesystem.listing import (
    GONE,
    UNSETTLED,
    Status,
    fingerprint_at,
    fingerprint_of,
    is_settled,
)
from tailrace.connectors.filesystem.source.tracking.position import Position, file_name
from tailrace.connectors.filesystem.source.tracking.rotated_names import RotatedFiles

_QUIET_SECONDS = 5.0
# A log with long pauses would otherwise wait its turn among all the quiet files, at each line.
_MOST_LOGS, _LOG_QUIET_SECONDS = 32, 1200.0
_SECONDS_BETWEEN_SEARCHES = 60.0


@dataclass(slots=True)
class _Dormant:
    split: Split
    path: str
    fingerprint: int | None
    """None if the file is gone. `path` is then its folder, in which it would be `entry`."""
    entry: str = ""


class Dormancy:
    """The quiet files of one subtask, each of which costs a `stat` now and then."""

    def __init__(self, files: FileSet, rotated_files: RotatedFiles) -> None:
        self._files, self._rotated_files = files, rotated_files
        self._grown_at: OrderedDict[str, float] = OrderedDict()
        self._dormant: dict[str, _Dormant] = {}
        self._searched: dict[str, int | None] = {}
        """The fingerprint of each folder when it last lacked all its files that are gone."""
        self._next_search = 0.0
        self.rotated_names: dict[tuple[str, int], str] = {}
        """Where rotated files were last found, by their splits' ids and heads."""

    def name_of(self, split: Split, position: Position) -> str:
        """The name that a split's file was last known to have."""
        return self.rotated_names.get((split.id, position.head_checksum)) or file_name(split)

    def note_growth(self, name: str) -> None:
        """Record that a file has more than it had when it was last read to its end."""
        self._grown_at[name] = time.monotonic()
        self._grown_at.move_to_end(name)
        if len(self._grown_at) > _MOST_LOGS:
            self._grown_at.popitem(last=False)

    def is_quiet(self, name: str, status: Status) -> bool:
        """Whether a file that has been read to its end is unlikely to grow soon."""
        # One listing answers for all of an object store's files, so their polls are cheap.
        if not self._files.is_local or status.stamp == UNSETTLED:
            return False
        if name in self._grown_at and time.monotonic() - self._grown_at[name] < _LOG_QUIET_SECONDS:
            return False
        return abs(time.time() - status.changed_at) >= _QUIET_SECONDS

    def awakened(self, dormant: Collection[Split]) -> list[str]:
        """The ids of the splits whose files have changed, or have come back."""
        if not self._files.is_local:
            return [each.id for each in dormant if self._files.recent_status(file_name(each))]
        files, awake = self._dormant, []
        gone: defaultdict[str, list[_Dormant]] = defaultdict(list)
        for split in dormant:
            file = files.get(split.id)
            if (
                file is None
                or file.split.position != split.position
                or (file.fingerprint and file.fingerprint != fingerprint_at(file.path))
            ):
                file = self._compare(split)
            if file is None:
                awake.append(split.id)
            elif file.fingerprint is None:
                gone[file.path].append(file)
        awake += self._returned(gone)
        if len(files) > 2 * len(dormant):
            self._dormant = {each.id: files[each.id] for each in dormant if each.id in files}
        return awake

    def _compare(self, split: Split) -> _Dormant | None:
        """Compare a file with its split's position. None if a reader has to look at it."""
        name = self.name_of(split, position := Position.of(split))
        path, status = self._files.path_of(name), self._files.status(name)
        self._dormant.pop(split.id, None)
        if status is None and position.drained:
            if position.stamp != GONE and self._rotated_files.of(path):
                return None
            folder, entry = os.path.split(path)
            self._dormant[split.id] = _Dormant(split, sys.intern(folder), None, entry)
        elif status is not None and status.unchanged_since(position.stamp) and position.caught_up:
            self._dormant[split.id] = _Dormant(split, path, status.fingerprint)
        return self._dormant.get(split.id)

    def _returned(self, gone: dict[str, list[_Dormant]]) -> Iterator[str]:
        """Files that are gone are looked for by folder, and only once that has changed."""
        searched, self._searched = self._searched, {}
        if (now := time.monotonic()) >= self._next_search:  # Not every filesystem keeps its times.
            searched, self._next_search = {}, now + _SECONDS_BETWEEN_SEARCHES
        for folder, files in gone.items():
            try:
                found = os.stat(folder)
                self._searched[folder] = fingerprint_of(found) if is_settled(found) else None
                if searched.get(folder) == fingerprint_of(found):
                    continue
                entries = set(os.listdir(folder))
            except OSError:
                continue
            for file in files:
                if file.entry in entries and self._compare(file.split) is None:
                    yield file.split.id
