"""Finds the input that no split covers yet, and notices changes to what has been read."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tailrace.connectors import Folder, OptionError, Split, TailraceError, UsageError
from tailrace.connectors.filesystem.deleted_files import DeletedFiles
from tailrace.connectors.filesystem.files import natural_key
from tailrace.connectors.filesystem.inputs import Inputs
from tailrace.connectors.filesystem.listing import Listing
from tailrace.connectors.filesystem.parquet_reader import ParquetFile, is_being_written
from tailrace.connectors.filesystem.position import Position, file_name, split_id
from tailrace.connectors.filesystem.status import UNSETTLED, Status

_GUARD_BYTES_PER_LISTING = 64 << 20


@dataclass(slots=True)
class _Watched:
    """What a watch remembers of a file between listings."""

    stamp: int = UNSETTLED
    guards: dict[str, Position] = field(default_factory=dict)
    """Checksums of the splits that end. Their readers' own never reach a running lister."""


class Lister:
    """Turns files into splits. Between calls, its work follows the files that have changed."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._watched: dict[str, _Watched] = {}
        self._guard_budget = 0
        self._format: str | None = None
        self._has_looked_for_log = False
        self._known: list[Split] | None = None
        """What the next call should be given, if `_known_by_name` is to be of use."""
        self._known_by_name: dict[str, list[Split]] = {}
        self._unfinished: set[str] = set()
        """Files to look at again, even if their folders do not change."""
        self._missing: set[str] = set()
        self._moved: set[str] = set()
        """Files that have gone or come since `_deleted` was told."""
        self._deleted: DeletedFiles | None = None

    def files(self, *, required: bool) -> dict[str, Status]:
        """Every file, in natural order."""
        listing = self._inputs.files.list()
        self._check_names(listing, listing, required=required)
        return listing

    def files_given(self, known: Sequence[Split] | None, is_scheduled: bool) -> dict[str, Status]:
        """As `files`, for a source that knows these splits."""
        return self.files(required=self._needs_files(known, is_scheduled))

    def splits(self, known: Sequence[Split] | None, is_scheduled: bool) -> list[Split]:
        """The splits that are not in `known`."""
        files = self._inputs.files
        if not self._inputs.options.watch:
            self._listing, self._known = files.listing(), None
        listing, changed = self._listing, self._listing.refresh()
        if not (isinstance(known, list) and known == self._known):
            changed |= self._index(known or ())
        self._known, expected = None, self._known or []  # After an error, nothing is taken as done.
        present = {name for name in changed if name in listing.files}
        self._check_names(listing.files, present, required=self._needs_files(known, is_scheduled))
        self._note_moves(changed, present)
        self._guard_budget = _GUARD_BYTES_PER_LISTING
        found: list[Split] = []
        names, self._unfinished = present | (listing.files.keys() & self._unfinished), set()
        for name in sorted(names, key=natural_key):
            is_current = name in present or not files.is_local
            if status := listing.files[name] if is_current else files.status(name):
                found += self._look_at(name, status)
        expected += found
        self._known = expected
        return found

    def obsolete(self, folder: Folder) -> list[str]:
        """The ids of the splits whose files have been gone for the whole grace period."""
        if self._deleted is None:
            grace = self._inputs.options.forget_deleted_after.total_seconds()
            self._deleted = DeletedFiles(folder, grace, self._missing)
        deleted, moved = self._deleted, self._moved
        deleted.remove(moved - self._missing)
        is_news = not moved.isdisjoint(self._missing) or deleted.expired()
        if is_news and not (self._listing.files or self._inputs.files.exists()):
            deleted.remove(self._missing)  # Their grace period starts once the root is back.
            self._moved = set(self._missing)
            return []
        deleted.add(moved & self._missing)
        self._moved = set()
        expired = deleted.expired()
        deleted.remove(expired)
        return self._forget(expired)

    def close(self) -> None:
        """Save since when files have been missing, if storage allows."""
        if self._deleted is not None:
            with contextlib.suppress(TailraceError):
                self._deleted.save()

    @cached_property
    def _listing(self) -> Listing:
        return self._inputs.files.listing()

    def _needs_files(self, known: Sequence[Split] | None, is_scheduled: bool) -> bool:
        """Having none is an error at the first start, unless a watch or a later run can wait."""
        files, looks_again = self._inputs.files, self._inputs.options.watch or is_scheduled
        return known is None and not (looks_again and (files.is_glob or files.exists()))

    def _check_names(self, names: Collection[str], new: Collection[str], *, required: bool) -> None:
        inputs, files = self._inputs, self._inputs.files
        if required and not names:
            skipped = "Names that start with '_' or '.' are skipped."
            if files.is_glob:
                raise UsageError(f"No file matches {files.url}. {skipped}")
            if files.is_local and files.exists():
                raise UsageError(f"There are no files to read in {files.url}. {skipped}")
            raise UsageError(f"There is no file or folder {files.url}.")
        if not self._has_looked_for_log and (
            parquet := min((name for name in new if name.endswith(".parquet")), default=None)
        ):
            files.refuse_lake_table(parquet)
            self._has_looked_for_log = True
        if inputs.options.format is None and any(inputs.format_of(n) != self._format for n in new):
            examples = {inputs.format_of(name): name for name in sorted(names)}
            if len(examples) > 1:
                one, other, *_ = map(inputs.url_of, examples.values())
                raise OptionError(
                    "path",
                    f"The files {one} and {other} have different formats. "
                    "Choose among them with a glob, such as '*.csv'.",
                )
            (self._format,) = examples

    def _index(self, known: Sequence[Split]) -> set[str]:
        """Start over from these splits, and return the names of all files, be they gone."""
        self._known, self._known_by_name = list(known), {}
        for split in known:
            self._known_by_name.setdefault(file_name(split), []).append(split)
        return {*self._known_by_name, *self._listing.files, *self._missing}

    def _note_moves(self, changed: set[str], present: set[str]) -> None:
        gone = {name for name in changed - present if name in self._known_by_name}
        # Once a watch runs, the positions that it is given are old, and the readers judge.
        for name in (name for name in gone if name not in self._watched):
            states = [(split.finished, Position.of(split)) for split in self._known_by_name[name]]
            is_read = all(finished or position.drained for finished, position in states)
            if not is_read and any(position.started for _, position in states):
                raise self._inputs.vanished(name)
        self._missing -= changed
        self._missing |= gone
        self._moved |= changed

    def _forget(self, names: Collection[str]) -> list[str]:
        ids = {split.id for name in names for split in self._known_by_name.pop(name)}
        for name in names:
            self._missing.remove(name)
            self._watched.pop(name, None)
        if ids and self._known is not None:
            self._known = [split for split in self._known if split.id not in ids]
        return sorted(ids)

    def _look_at(self, name: str, status: Status) -> list[Split]:
        known = self._known_by_name.get(name, [])
        try:
            new = self._splits_of(name, status, known)
        except TailraceError:
            if self._inputs.files.status(name) is not None:
                raise
            new = []  # It went while we looked at it.
            self._unfinished.add(name)
        if new:
            self._known_by_name[name] = [*known, *new]
        if name not in self._watched or not status.unchanged_since(self._watched[name].stamp):
            self._unfinished.add(name)
        return new

    def _splits_of(self, name: str, status: Status, known: Sequence[Split]) -> list[Split]:
        watched = self._watched.get(name)
        if known and watched and status.unchanged_since(watched.stamp):
            return []
        if watched is None:
            for split in known:
                self._inputs.verify(name, status, Position.of(split), may_defer=False)
        new = [
            Split(split_id(name, number), position.to_bytes())
            for number, position in enumerate(self._unseen(name, status, known), len(known))
        ]
        if self._inputs.options.watch and (known or new):
            self._guard(name, status, [*known, *new])
        return new

    def _unseen(self, name: str, status: Status, known: Sequence[Split]) -> list[Position]:
        if not known:
            return self._ranges(name, status, Position())
        if not all(split.finished for split in known):
            self._refuse_gap(name, status, known)
            return []
        last = max(map(Position.of, reversed(known)), key=lambda position: position.offset)
        if status.unchanged_since(last.stamp) and last.caught_up:
            return []
        if not last.offset:
            return self._ranges(name, status, Position()) if status.size else []
        if not self._inputs.has_grown(name, status, last):
            return []
        offset = last.offset
        rest = Position(offset, None, offset, offset, started=True, skipping=last.skipping)
        return self._ranges(name, status, rest)

    def _refuse_gap(self, name: str, status: Status, known: Sequence[Split]) -> None:
        """Refuse new bytes in the range of a split that met the end of a shortened file."""
        known = sorted(known, key=lambda split: int(split.id.rpartition("#")[2]))
        positions = [Position.of(split) for split in known]
        # Rows appended to a finished file start a new round of splits, which covers the old ones.
        ends = [place for place, position in enumerate(positions[:-1]) if position.end is None]
        for place in range(ends[-1] + 1 if ends else 0, len(known)):
            position = positions[place]
            if known[place].finished and position.caught_up:
                reached = max(position.offset, position.begin)
                if position.end is not None and reached < min(position.end, status.size):
                    raise self._inputs.changed(name, "has shrunk and grown again")

    def _ranges(self, name: str, status: Status, first: Position) -> list[Position]:
        """Divide the file from `first` on."""
        inputs, size = self._inputs, self._inputs.options.split_size
        begins: Sequence[int] = ()
        is_large = status.size - first.begin > size
        if inputs.format_of(name) == "parquet":
            if inputs.options.watch and is_being_written(inputs, name, status):
                return []
            if is_large:
                begins = _spaced(ParquetFile(inputs, name, status).group_starts.tolist(), size)
        elif is_large and (content := inputs.content(name, status)).is_seekable:
            is_avro = inputs.format_of(name) == "avro"
            if is_avro or ((layout := inputs.layout(content, status)) and layout.by_lines):
                begins = range(first.begin + size, status.size, size)
        ends = [*begins, None]
        others = (Position(begin, end) for begin, end in zip(begins, ends[1:], strict=True))
        return [first._replace(end=ends[0]), *others]

    def _guard(self, name: str, status: Status, splits: Sequence[Split]) -> None:
        """Check the splits that no reader keeps watching, a bounded number of bytes at a time."""
        inputs, watched = self._inputs, self._watched.setdefault(name, _Watched())
        is_parquet, is_settled = inputs.format_of(name) == "parquet", True
        for split in splits:
            position = Position.of(split)
            guard = watched.guards.get(split.id, position if split.finished else None)
            if guard is not None:
                if inputs.verify(name, status, guard, may_defer=True):
                    watched.guards[split.id] = guard._replace(stamp=status.stamp)
                else:
                    is_settled = False
            elif is_parquet or position.end is not None:
                if self._guard_budget <= 0:
                    is_settled = False
                    continue
                end = min(position.end or status.size, status.size)
                start = min(position.begin, end)
                checksum = inputs.checksum(name, status, start, end)
                watched.guards[split.id] = Position(
                    start, position.end, start, end, 0, checksum, status.stamp, started=True
                )
                self._guard_budget -= end - start
        watched.stamp = status.stamp if is_settled else UNSETTLED


def _spaced(starts: Sequence[int], distance: int) -> list[int]:
    """The starts after the first that are at least `distance` from the one chosen before."""
    chosen = list(starts[:1])
    for start in starts:
        if start - chosen[-1] >= distance:
            chosen.append(start)
    return chosen[1:]
