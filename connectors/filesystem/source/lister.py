"""Enumerates splits: finds the input that none covers yet, and changes to what has been read."""

import contextlib
import logging
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from tailrace.connectors import Folder, OptionError, Runtime, Split, TailraceError, UsageError
from tailrace.connectors.filesystem.files import natural_key
from tailrace.connectors.filesystem.listing import UNSETTLED, Listing, Status
from tailrace.connectors.filesystem.source.inferred_columns import check_declared_keys
from tailrace.connectors.filesystem.source.known_files import DeletedFiles, KnownFile, KnownFiles
from tailrace.connectors.filesystem.source.readers.parquet import ParquetFile, is_being_written
from tailrace.connectors.filesystem.source.tracking.coverage import continued_by, gaps, reopened
from tailrace.connectors.filesystem.source.tracking.forgotten import FORGOTTEN_ID, forgotten_split
from tailrace.connectors.filesystem.source.tracking.inputs import FileChangedError, Inputs
from tailrace.connectors.filesystem.source.tracking.position import Position
from tailrace.connectors.filesystem.source.tracking.rotation import Rotation
from tailrace.connectors.filesystem.source.tracking.superseded import SupersededSplits, Takeovers

logger = logging.getLogger(__name__)

_GUARD_BYTES_PER_LISTING = 64 << 20


class Lister:
    """The split enumerator of one table. Each call looks only at the files that have changed."""

    def __init__(self, inputs: Inputs) -> None:
        self.split_size = inputs.options.split_size
        self._inputs, self._rotation = inputs, Rotation(inputs)
        self._guard_budget = 0
        self._is_being_read = False
        self._format: str | None = None
        self._has_looked_for_log = False
        self._known: list[Split] | None = None
        """What the next call should be given, if `_files` is to be of use."""
        self._files = KnownFiles(inputs, ())
        self._dropped: list[str] = []
        """The ids of the splits of files that were skipped, or are to be read again."""
        self._unfinished: set[str] = set()
        """Files to look at again, even if their folders do not change."""
        self._missing: set[str] = set()
        self._moved: set[str] = set()
        """Files that have gone or come since `_deleted` was told."""
        self._deleted: DeletedFiles | None = None
        self._first_forgotten: str | None = None
        self._knows_forgotten = False
        """Whether the split that stands for forgotten files exists."""
        self._is_recording = False
        self._takeovers = Takeovers([], [], [])

    def files(self, *, required: bool) -> dict[str, Status]:
        """Every file, in natural order."""
        listing = self._inputs.files.list()
        self._check_names(listing, listing, required=required)
        return listing

    def files_given(self, known: Sequence[Split] | None, is_scheduled: bool) -> dict[str, Status]:
        """As `files`, for a source that knows these splits."""
        return self.files(required=self._needs_files(known, is_scheduled))

    def splits(
        self, known: Sequence[Split] | None, runtime: Runtime | None, is_being_read: bool
    ) -> list[Split]:
        """The splits that are not in `known`. The source behind a lookup has no runtime."""
        self._is_being_read = is_being_read
        self._is_recording = runtime is not None and runtime.keeps_state
        is_scheduled = runtime is not None and runtime.is_scheduled
        files = self._inputs.files
        if not self._inputs.options.watch:
            self._listing, self._known = files.listing(), None
        listing, changed = self._listing, self._listing.refresh()
        if not (isinstance(known, list) and known == self._known):
            changed |= self._index(known or ())
        expected: list[Split] = self._known or []
        self._known = None  # After an error, nothing is taken as done.
        listed = {name: listing.files[name] for name in changed if name in listing.files}
        self._check_names(listing.files, listed, required=self._needs_files(known, is_scheduled))
        if known is None:  # Once in a pipeline's life, so no restart or rescale can fail by it.
            check_declared_keys(self._inputs, {n: listed[n] for n in sorted(listed)})
        again, self._unfinished = self._unfinished - changed, set()
        statuses = listed | self._statuses_now(again)
        # Judged first, so that if an original is truncated meanwhile, `follow` sees that.
        waiting = {n for n, s in statuses.items() if self._files.is_copy(n, s, listing.files)}
        rotated = self._files.follow(changed | again)
        waiting |= rotated - statuses.keys()
        statuses = {n: s for n, s in statuses.items() if n not in rotated}
        statuses |= self._statuses_now(rotated)
        found = self._splits_of_renamed(statuses)
        self._note_moves(changed | rotated, statuses.keys())
        self._unfinished = waiting - self._files.by_name.keys()
        self._guard_budget = _GUARD_BYTES_PER_LISTING
        for name in sorted(statuses.keys() - self._unfinished, key=natural_key):
            found += self._look_at(name, statuses[name])
        if runtime is not None:
            found += self._forget_expired(runtime.folder)
            if self._is_recording:
                SupersededSplits(runtime.folder).add(self._takeovers)
        self._takeovers = Takeovers([], [], [])
        self._known = expected + found if found else expected
        return found

    def obsolete(self) -> list[str]:
        """The ids of the splits whose files have been gone for the whole grace period, or are
        to be read again."""
        ids, self._dropped = set(self._dropped), []
        if ids and self._known is not None:
            self._known = [split for split in self._known if split.id not in ids]
        return sorted(ids)

    def _forget_expired(self, folder: Folder) -> list[Split]:
        """Forget long-deleted files. Returns the split that stands for them, the first time."""
        for name in self._expired(folder):
            self._missing.discard(name)
            self._note_forgotten(name)
            self._dropped += self._files.forget(name)
        if self._knows_forgotten or self._first_forgotten is None:
            return []
        self._knows_forgotten = True
        return [forgotten_split(self._first_forgotten)]

    def _note_forgotten(self, name: str) -> None:
        if self._first_forgotten is None:
            self._first_forgotten = self._files.by_name[name].origin

    def _expired(self, folder: Folder) -> list[str]:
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
        return expired

    def close(self) -> None:
        """Save since when files have been missing, if storage allows."""
        if self._deleted is not None:
            with contextlib.suppress(TailraceError):
                self._deleted.save()

    @cached_property
    def _listing(self) -> Listing:
        return self._inputs.files.listing()

    def _needs_files(self, known: Sequence[Split] | None, is_scheduled: bool) -> bool:
        """Whether having no files is an error: at a first start, unless they can be awaited."""
        files, looks_again = self._inputs.files, self._inputs.options.watch or is_scheduled
        return known is None and not (looks_again and (files.is_glob or files.exists()))

    def _check_names(self, names: Collection[str], new: Collection[str], *, required: bool) -> None:
        inputs, files = self._inputs, self._inputs.files
        if required and not names:
            skipped = "Names that start with '_' or '.', or end in '.tmp', are skipped."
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
        """Rebuild the known files from these splits. Returns all names, of deleted files too."""
        self._known, earlier = list(known), self._files.by_name
        of_files = [split for split in known if split.id != FORGOTTEN_ID]
        self._knows_forgotten = len(of_files) < len(known)
        self._files = KnownFiles(self._inputs, of_files)
        for name, file in self._files.by_name.items():
            if name in earlier and earlier[name].splits[0].id == file.splits[0].id:
                file.guards = earlier[name].guards
        return {*self._files.by_name, *self._listing.files, *self._missing}

    def _statuses_now(self, names: Collection[str]) -> dict[str, Status]:
        """The statuses of those of these files that exist, rotated and unlisted ones included."""
        files, listed = self._inputs.files, self._listing.files
        if not files.is_local:
            return {name: listed[name] for name in names if name in listed}
        known = self._files.by_name
        wanted = (n for n in names if n in listed or (n in known and not known[n].is_retired))
        return {name: status for name in wanted if (status := files.status(name))}

    def _has_positions(self, file: KnownFile) -> bool:
        """Whether its splits say how far it has been read. Once a watch runs, they are old."""
        return file.guards is None and not self._is_being_read

    def _splits_of_renamed(self, statuses: Mapping[str, Status]) -> list[Split]:
        """Replace the splits of each renamed file with ones that go on under its new name."""
        renamed = {
            name: file
            for name, status in statuses.items()
            if name not in self._files.by_name and (file := self._files.renamed_to(status))
        }
        found: list[Split] = []
        for name, file in renamed.items():
            if self._files.by_name.get(file.name) is not file:  # It has two new names, by a link.
                continue
            if not self._has_positions(file):
                is_stored = statuses[name].file_id in file.stored_ids
                raise self._inputs.renamed(file.origin, name, can_resume=is_stored)
            self._missing.discard(file.name)
            self._moved.add(file.name)
            self._dropped += self._files.forget(file.name, keeps_numbers=True)
            found += self._files.add(name, reopened(file.splits))
        self._takeovers.renamed.extend(found)
        return found

    def _note_moves(self, changed: set[str], present: Collection[str]) -> None:
        known = self._files.by_name
        gone = {name for name in changed if name in known and name not in present}
        # The readers judge the others.
        for file in [known[name] for name in gone if self._has_positions(known[name])]:
            states = [(split.finished, Position.of(split)) for split in file.splits]
            if all(finished or position.drained for finished, position in states):
                continue
            if self._inputs.options.changed_files == "reread":
                gone.remove(file.name)
                self._note_forgotten(file.name)
                self._drop(file.name, "is gone, and its unread rows are skipped")
            elif any(position.started for _, position in states):
                raise self._inputs.vanished(file.origin)
        self._missing -= changed
        self._missing |= gone
        self._moved |= changed

    def _drop(self, name: str, event: str) -> None:
        origin = self._files.by_name[name].origin
        logger.warning("The file %s %s.", self._inputs.url_of(origin), event)
        self._dropped += self._files.forget(name, keeps_numbers=True)

    def _look_at(self, name: str, status: Status) -> list[Split]:
        file, inputs = self._files.by_name.get(name), self._inputs
        if file and (file.is_short_copy or status.unchanged_since(file.stamp)):
            return []
        try:
            new = self._splits_of(name, status, file)
        except TailraceError as error:
            now = inputs.files.status(name)
            if now is None or now.inode != status.inode or now.size < status.size:
                self._unfinished.add(name)  # It went, or was rotated, while we looked at it.
                return []
            is_reread = (
                isinstance(error, FileChangedError) and inputs.options.changed_files != "fail"
            )
            if not (is_reread and file and self._has_positions(file)):
                raise
            self._drop(name, "has changed, and is read again from its start")
            return self._look_at(name, status)
        file = self._files.by_name.get(name)
        if file is not None and status.file_id:
            self._files.note_status(file, status)
        if file is None or not status.unchanged_since(file.stamp):
            self._unfinished.add(name)
        return new

    def _splits_of(self, name: str, status: Status, file: KnownFile | None) -> list[Split]:
        known = list(file.splits) if file else []
        if file and file.guards is None:
            for split in known:
                self._inputs.verify(name, status, Position.of(split), may_defer=False)
        positions = self._unseen(name, status, known)
        if positions and self._rotation.applies_to(name):
            if (first := self._rotation.with_head(name, status, positions[0])) is None:
                return []
            length, checksum = first.head_length, first.head_checksum
            positions = [
                each._replace(stamp=status.stamp, head_length=length, head_checksum=checksum)
                for each in positions
            ]
        if file and self._inputs.options.watch:
            self._guard(file, status)
        if not positions:
            return []
        self._takeovers.continued.extend(continued_by(known, positions))
        if file is None and self._rotation.applies_to(name):
            self._takeovers.replaced.extend(self._files.predecessors(name))
        recorded = self._is_recording
        positions = [each._replace(file_id=status.file_id, recorded=recorded) for each in positions]
        new = self._files.add(name, positions)
        if self._inputs.options.watch:
            # The splits stand even if the file goes at this moment.
            with contextlib.suppress(TailraceError):
                self._guard(self._files.by_name[name], status)
        return new

    def _unseen(self, name: str, status: Status, known: Sequence[Split]) -> list[Position]:
        """The ranges of the file that have content, and that no split has read or will read."""
        if all(split.finished and not Position.of(split).offset for split in known):
            return self._ranges(name, status, Position()) if status.size else []
        found: list[Position] = []
        for gap in gaps(known):
            if not status.unchanged_since(gap.stamp) and self._inputs.has_grown(name, status, gap):
                found += self._ranges(name, status, gap._replace(stamp=UNSETTLED))
        return found

    def _ranges(self, name: str, status: Status, first: Position) -> list[Position]:
        """Divide the range of `first` into splits."""
        inputs = self._inputs
        begins: Sequence[int] = ()
        end = min(first.end or status.size, status.size)
        is_large = end - first.begin > self.split_size
        # Subtasks are dealt splits in turn, and finish together if each gets as many of one size.
        count = 2 * max(-(-(end - first.begin) // (2 * self.split_size)), 1)
        size = max(-(-(end - first.begin) // count), 1)
        if inputs.format_of(name) == "parquet":
            if inputs.options.watch and is_being_written(inputs, name, status):
                return []
            if is_large:
                begins = _spaced(ParquetFile(inputs, name, status).group_starts.tolist(), end, size)
        elif is_large and (content := inputs.content(name, status)).is_seekable:
            is_avro = inputs.format_of(name) == "avro"
            if is_avro or ((layout := inputs.layout(content, status)) and layout.by_lines):
                begins = range(first.begin + size, end, size)
        ends = [*begins, first.end]
        others = (Position(begin, end) for begin, end in zip(begins, ends[1:], strict=True))
        return [first._replace(end=ends[0]), *others]

    def _guard(self, file: KnownFile, status: Status) -> None:
        """Check the splits that no reader keeps watching, a bounded number of bytes at a time."""
        inputs, name = self._inputs, file.name
        guards = file.guards = file.guards or {}
        is_parquet, is_settled = inputs.format_of(name) == "parquet", True
        for split in file.splits:
            position = Position.of(split)
            guard = guards.get(split.id, position if split.finished else None)
            if guard is not None:
                if inputs.verify(name, status, guard, may_defer=True):
                    guards[split.id] = guard._replace(stamp=status.stamp)
                else:
                    is_settled = False
            elif is_parquet or position.end is not None:
                if self._guard_budget <= 0:
                    is_settled = False
                    continue
                end = min(position.end or status.size, status.size)
                start = min(position.begin, end)
                checksum = inputs.checksum(name, status, start, end)
                guards[split.id] = Position(
                    start, position.end, start, end, 0, checksum, status.stamp, started=True
                )
                self._guard_budget -= end - start
        file.stamp = status.stamp if is_settled else UNSETTLED


def _spaced(starts: Sequence[int], end: int, distance: int) -> list[int]:
    """The starts that lie nearest to the multiples of `distance`, but for the first."""
    chosen: dict[int, int] = {}
    for start, stop in zip(starts, [*starts[1:], end], strict=False):
        chosen.setdefault((start + stop) // 2 // distance, start)
    return sorted(set(chosen.values()))[1:]
