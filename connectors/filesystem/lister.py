"""Finds the input that no split covers yet, and notices changes to what has been read."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tailrace.connectors import OptionError, Split, TailraceError, UsageError
from tailrace.connectors.filesystem.files import UNSETTLED, Status
from tailrace.connectors.filesystem.inputs import Inputs
from tailrace.connectors.filesystem.parquet_reader import ParquetFile, is_being_written
from tailrace.connectors.filesystem.position import Position, file_name, split_id

_GUARD_BYTES_PER_LISTING = 64 << 20


@dataclass
class _Watched:
    """What a watch remembers of a file between listings."""

    stamp: int = UNSETTLED
    guards: dict[str, Position] = field(default_factory=dict)
    """Checksums of the splits that end. Their readers' own never reach a running lister."""


class Lister:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._watched: dict[str, _Watched] = {}
        self._guard_budget = 0

    def files(self, *, required: bool) -> dict[str, Status]:
        inputs, files = self._inputs, self._inputs.files
        listing = files.list()
        if required and not listing:
            skipped = "Names that start with '_' or '.' are skipped."
            if files.is_glob:
                raise UsageError(f"No file matches {files.url}. {skipped}")
            if files.is_local and files.exists():
                raise UsageError(f"There are no files to read in {files.url}. {skipped}")
            raise UsageError(f"There is no file or folder {files.url}.")
        if inputs.options.format is None:
            examples = {inputs.format_of(name): name for name in listing}
            if len(examples) > 1:
                one, other, *_ = map(inputs.url_of, examples.values())
                raise OptionError(
                    "path",
                    f"The files {one} and {other} have different formats. "
                    "Choose among them with a glob, such as '*.csv'.",
                )
        return listing

    def files_given(self, known: Sequence[Split] | None, is_scheduled: bool) -> dict[str, Status]:
        """Having none is an error at the first start, unless a watch or a later run can wait."""
        files, looks_again = self._inputs.files, self._inputs.options.watch or is_scheduled
        may_wait = looks_again and (known is not None or files.is_glob or files.exists())
        return self.files(required=not known and not may_wait)

    def splits(self, known: Sequence[Split] | None, is_scheduled: bool) -> list[Split]:
        files, listing = self._inputs.files, self.files_given(known, is_scheduled)
        known_by_name: dict[str, list[Split]] = defaultdict(list)
        for split in known or ():
            known_by_name[file_name(split)].append(split)
        self._check_vanished(known_by_name, listing)
        self._guard_budget = _GUARD_BYTES_PER_LISTING
        found: list[Split] = []
        for name, status in listing.items():
            try:
                found += self._splits_of(name, status, known_by_name.get(name, []))
            except TailraceError:
                if files.status(name) is not None:  # Otherwise it went while we looked at it.
                    raise
        return found

    def _check_vanished(
        self, known_by_name: Mapping[str, Sequence[Split]], listing: Mapping[str, Status]
    ) -> None:
        # Once a watch runs, the positions that it is given are old, and the readers judge.
        for name in known_by_name.keys() - listing.keys() - self._watched.keys():
            states = [(split.finished, Position.of(split)) for split in known_by_name[name]]
            is_read = all(finished or position.drained for finished, position in states)
            if not is_read and any(position.started for _, position in states):
                raise self._inputs.vanished(name)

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
        elif is_large and inputs.content(name, status).is_seekable:
            is_avro = inputs.format_of(name) == "avro"
            if is_avro or ((layout := inputs.layout(name, status)) and layout.by_lines):
                begins = range(first.begin + size, status.size, size)
        ends = [*begins, None]
        others = (Position(begin, end) for begin, end in zip(begins, ends[1:], strict=True))
        return [replace(first, end=ends[0]), *others]

    def _guard(self, name: str, status: Status, splits: Sequence[Split]) -> None:
        """Check the splits that no reader keeps watching, a bounded number of bytes at a time."""
        inputs, watched = self._inputs, self._watched.setdefault(name, _Watched())
        is_parquet, is_settled = inputs.format_of(name) == "parquet", True
        for split in splits:
            position = Position.of(split)
            guard = watched.guards.get(split.id, position if split.finished else None)
            if guard is not None:
                if inputs.verify(name, status, guard, may_defer=True):
                    watched.guards[split.id] = replace(guard, stamp=status.stamp)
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
