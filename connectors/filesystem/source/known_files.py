"""Remembers the files that have splits: the names they have now, or since when they are gone."""

import json
import math
import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from tailrace.connectors import Folder, Split, TailraceError, without_secrets
from tailrace.connectors.filesystem.listing import Status
from tailrace.connectors.filesystem.source.tracking.inputs import Inputs
from tailrace.connectors.filesystem.source.tracking.position import (
    Position,
    file_name,
    split_id,
    split_number,
)
from tailrace.connectors.filesystem.source.tracking.rotated_names import log_of, possible_logs
from tailrace.connectors.filesystem.source.tracking.rotation import Rotation, Successor

_FILE_NAME = "deleted-files"
_SHORTEST_SAVING_SECONDS, _SAVING_SECONDS_PER_FILE = 10.0, 0.002
# Files are forgotten together, once the first is overdue by this share of the grace period.
_OVERDUE_SHARE = 0.01


@dataclass(eq=False, slots=True)
class KnownFile:
    """One file's splits. Their ids keep the name under which it was first seen."""

    origin: str
    name: str
    """Where it is. For a rotated file that is gone, a name that no file can have."""
    identity: Position
    """The position by which it is recognised, which is that of its first split."""
    splits: list[Split] = field(default_factory=list)
    file_id: int = 0
    """As it was last seen, if that was after its splits were restored."""
    is_short_copy: bool = False
    """Whether it is a copy that ends before what was read of its original."""
    stamp: int = 0
    """Under a watch: the stamp with which it was last found to be in order."""
    guards: dict[str, Position] | None = None
    """Under a watch, once it has been looked at: checksums of the splits that end. Their readers'
    own never reach a running lister."""

    @property
    def stored_ids(self) -> set[int]:
        return {Position.of(split).file_id for split in self.splits}

    @property
    def is_retired(self) -> bool:
        return "\0" in self.name


class KnownFiles:
    """The files that have splits, by their current names. It follows each through rotation."""

    def __init__(self, inputs: Inputs, splits: Sequence[Split]) -> None:
        self._inputs, self._rotation = inputs, Rotation(inputs)
        self.by_name: dict[str, KnownFile] = {}
        self._by_log: defaultdict[str, list[KnownFile]] = defaultdict(list)
        self._log_of: dict[KnownFile, str] = {}
        self._by_id: dict[int, KnownFile] = {}
        self._next_numbers: dict[str, int] = {}
        self._copies: dict[str, tuple[Status, str, Status | None]] = {}
        """For a file that is a copy: its status, and the name and status of its original."""
        groups: defaultdict[tuple[str, int], list[Split]] = defaultdict(list)
        for split in splits:
            groups[file_name(split), Position.of(split).generation].append(split)
        for (origin, _), group in sorted(groups.items()):
            group.sort(key=split_number)
            if earlier := self.by_name.pop(origin, None):
                self._retire(earlier)
            positions = list(map(Position.of, group))
            self._register(file := KnownFile(origin, origin, positions[0], group))
            self._note_ids(file, positions)
            self._next_numbers[origin] = split_number(group[-1]) + 1

    def add(self, name: str, positions: Sequence[Position]) -> list[Split]:
        """Make splits for more of a known file, or for a new one."""
        file = self.by_name.get(name)
        origin = file.origin if file else name
        first = self._next_numbers.get(origin, 0)
        generation = file.identity.generation if file else first
        positions = [p._replace(generation=generation, rotated=name != origin) for p in positions]
        if file is None:
            self._register(file := KnownFile(name, name, positions[0]))
        new = [Split(split_id(origin, n), p.to_bytes()) for n, p in enumerate(positions, first)]
        file.splits += new
        self._note_ids(file, positions)
        self._next_numbers[origin] = first + len(new)
        return new

    def forget(self, name: str, *, keeps_numbers: bool = False) -> list[str]:
        """Forget a file, and return the ids of its splits."""
        file = self.by_name.pop(name)
        for file_id in (file.file_id, *file.stored_ids):
            if self._by_id.get(file_id) is file:
                del self._by_id[file_id]
        relatives: Sequence[KnownFile] = ()
        if (log := self._log_of.pop(file, None)) is not None:
            self._by_log[log].remove(file)
            if not (relatives := self._by_log[log]):
                del self._by_log[log]
        if not (keeps_numbers or any(other.origin == file.origin for other in relatives)):
            self._next_numbers.pop(file.origin, None)
        return [split.id for split in file.splits]

    def predecessors(self, name: str) -> list[Split]:
        """The splits of the rotated files that were first seen under this name."""
        relatives = self._by_log.get(log_of(self._inputs.files.path_of(name)), ())
        return [split for file in relatives if file.origin == name for split in file.splits]

    def note_status(self, file: KnownFile, status: Status) -> None:
        """Remember by what the file would be known if it were renamed now."""
        if status.file_id != file.file_id:
            if file.file_id and file.file_id not in file.stored_ids:
                self._by_id.pop(file.file_id, None)
            file.file_id, self._by_id[status.file_id] = status.file_id, file

    def renamed_to(self, status: Status) -> KnownFile | None:
        """The known file that has left its name for that of a new one with this status."""
        if (file := self._by_id.get(status.file_id)) is None:
            return None
        at_old_name = None if file.is_retired else self._inputs.files.status(file.name)
        return None if at_old_name and at_old_name.inode == status.inode else file

    def is_copy(self, name: str, status: Status, listed: Collection[str]) -> bool:
        """Whether a file only repeats a listed one, which is being rotated or compressed."""
        earlier = self._copies.pop(name, None)
        if not (status.size and self._rotation.applies_to(name)):
            return False
        for original in filter(listed.__contains__, self._rotation.originals(name)):
            found = status, original, self._inputs.files.status(original)
            is_new = earlier is None or earlier[:2] != found[:2]
            try:
                if found == earlier or self._rotation.is_copy(
                    name, status, original, in_full=is_new
                ):
                    self._copies[name] = found
                    return True
            except TailraceError:  # Its reader reports damage. A file that has moved is followed.
                continue
        return False

    def follow(self, names: Iterable[str]) -> set[str]:
        """Look for rotations among these files and their logs. Returns the names affected."""
        lost: list[KnownFile] = []
        checked: set[KnownFile] = set()
        waiting = list(names) if self._by_log else []
        while waiting:
            file = self.by_name.get(name := waiting.pop())
            if file is not None:
                if file in checked or file not in self._log_of:
                    continue
                checked.add(file)
                if self._is_in_place(file):
                    continue
                lost.append(file)
            logs = [self._log_of[file]] if file else possible_logs(self._inputs.files.path_of(name))
            relatives = (each for log in logs for each in self._by_log.get(log, ()))
            waiting += (each.name for each in relatives if each not in checked)
        return self._relocate(lost)

    def _note_ids(self, file: KnownFile, positions: Sequence[Position]) -> None:
        self._by_id.update((position.file_id, file) for position in positions if position.file_id)

    def _register(self, file: KnownFile) -> None:
        self.by_name[file.name] = file
        if self._rotation.applies_to(file.origin):
            log = self._log_of[file] = log_of(self._inputs.files.path_of(file.origin))
            self._by_log[log].append(file)

    def _is_in_place(self, file: KnownFile) -> bool:
        status = None if file.is_retired else self._inputs.files.status(file.name)
        if status is None:
            return False
        try:
            if file.is_short_copy:
                return self._rotation.has_head(file.name, status, file.identity)
            # The more is known of its start, the less a new log with the same banner looks like it.
            longer = self._rotation.with_longer_head(file.name, status, file.identity)
            if not self._rotation.holds(file.name, status, file.identity):
                return False
            file.identity = longer
            return True
        except TailraceError:  # As in `is_copy`.
            return self._inputs.files.status(file.name) == status

    def _relocate(self, lost: Sequence[KnownFile]) -> set[str]:
        affected = {self.by_name.pop(file.name).name for file in lost}
        unfound, lost_at = [], time.monotonic()
        lost = sorted(lost, key=lambda file: (file.origin, -file.identity.generation))
        for file in lost:
            if successor := self._successor_of(file, lost_at):
                reached = max(Position.of(split).offset for split in file.splits)
                file.is_short_copy = self._rotation.ends_before(*successor, reached)
                file.name = successor.name
                self.by_name[file.name] = file
                self._refuse_unmarked(file)
            else:
                unfound.append(file)
        for file in unfound:
            is_replaced = self._rotation.is_replaceable(file.origin, file.identity)
            if is_replaced or file.name in self.by_name:
                self._retire(file)
            else:  # It was deleted or edited, which is for the checks of its positions to judge.
                self.by_name[file.name] = file
                if status := self._inputs.files.status(file.name):
                    marked = self._rotation.with_head(file.name, status, file.identity)
                    file.identity = marked or file.identity
        return affected | {file.name for file in lost}

    def _successor_of(self, file: KnownFile, lost_at: float) -> Successor | None:
        """The file that this one was rotated to, by its longest known head or its stored one.

        A copy that was made before the file last grew has only the head that was stored.
        """
        stored = Position.of(file.splits[0])._replace(rotated=file.identity.rotated)
        for identity in dict.fromkeys([file.identity, stored]):
            if successor := self._rotation.find(file.origin, identity, self.by_name, lost_at):
                file.identity = identity._replace(rotated=True)
                return successor
        return None

    def _retire(self, file: KnownFile) -> None:
        """Free the name of a rotated file, which is somewhere else or gone."""
        file.name = f"{file.origin}\0{file.identity.generation}"
        file.identity = file.identity._replace(rotated=True)
        self.by_name[file.name] = file

    def _refuse_unmarked(self, file: KnownFile) -> None:
        """Raise for a rotated file's unopened split from version 0.1, which stored no head."""
        for split in file.splits:
            position = Position.of(split)
            if not (split.finished or position.head_length or position.offset > position.start):
                raise self._inputs.changed(file.origin, "has been rotated")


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
        """Start the grace period of each of these files that has none yet."""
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
