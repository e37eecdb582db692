"""Files of changes as one log: how far it has been read, and which files come next.

Changes only make sense in order, so the whole table is one split.
"""

import bisect
import json
from collections.abc import Mapping, Sequence
from typing import Self

from tailrace.connectors import Split, TailraceError
from tailrace.connectors.filesystem.files import natural_key
from tailrace.connectors.filesystem.source.tracking.inputs import READ_ANEW, Inputs
from tailrace.connectors.filesystem.source.tracking.position import Position
from tailrace.connectors.filesystem.status import Status
from tailrace.connectors.support.part_names import are_independent

# No file's split has such an id: theirs all hold a '#'.
_ID_PREFIX = "changes-"


class ChangeLog:
    def __init__(self, inputs: Inputs, positions: dict[str, Position]) -> None:
        self._inputs = inputs
        self.positions = positions
        """Of the files begun, in the order of reading. Only the last may have more to give."""

    @classmethod
    def after(cls, inputs: Inputs, splits: Sequence[Split]) -> Self:
        """A finished split is never read again, so each later run goes on in a new one."""
        if not all(split.id.startswith(_ID_PREFIX) and "#" not in split.id for split in splits):
            raise TailraceError(
                f"The files in {inputs.files.url} were read in another format before. "
                f"Put the format back, or {READ_ANEW}."
            )
        latest = max(splits, key=lambda split: natural_key(split.id), default=None)
        stored = json.loads(latest.position) if latest else {}
        positions = {
            name: Position.of(Split(name, bytes.fromhex(digits))) for name, digits in stored.items()
        }
        return cls(inputs, positions)

    def as_split(self, number: int) -> Split:
        return Split(f"{_ID_PREFIX}{number}", self.to_bytes())

    def to_bytes(self) -> bytes:
        stored = {name: position.to_bytes().hex() for name, position in self.positions.items()}
        return json.dumps(stored, separators=(",", ":")).encode()

    @property
    def last_file(self) -> str | None:
        return next(reversed(self.positions), None)

    def has_more(self, listing: Mapping[str, Status]) -> bool:
        new_files, last = self.new_files(listing), self.last_file
        has_grown = last is not None and last in listing and self._has_grown(last, listing[last])
        return has_grown or bool(new_files)

    def new_files(self, listing: Mapping[str, Status]) -> list[str]:
        """Those not begun, in order. Raises for changes that have missed their turn."""
        for name in (self.positions.keys() & listing.keys()) - {self.last_file}:
            if self._has_grown(name, listing[name]):
                raise self._out_of_order(name, "has grown", str(self.last_file))
            self.positions[name] = self.positions[name]._replace(stamp=listing[name].stamp)
        new = [
            name for name, status in listing.items() if status.size and name not in self.positions
        ]
        begun = sorted(self.positions, key=natural_key) if new else []
        for name in new:
            for later in begun[bisect.bisect(begun, natural_key(name), key=natural_key) :]:
                if not are_independent(name, later):
                    raise self._out_of_order(name, "has appeared", later)
        return new

    def _has_grown(self, name: str, status: Status) -> bool:
        position = self.positions[name]
        if status.unchanged_since(position.stamp) and position.drained:
            return False
        self._inputs.verify(name, status, position, may_defer=False)
        return self._inputs.has_grown(name, status, position)

    def _out_of_order(self, name: str, event: str, later: str) -> TailraceError:
        return TailraceError(
            f"The file {self._inputs.url_of(name)} {event} since {self._inputs.url_of(later)} was "
            "read, but changes are applied in the order of their files' names. Move the new "
            f"changes to a file whose name sorts last, or {READ_ANEW}."
        )
