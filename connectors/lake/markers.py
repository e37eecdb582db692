"""The markers, tickets and file lists that make commits exactly-once. All are stored formats.

A writer's files go out in numbered deliveries. The table keeps one marker for each pipeline and
writer number, which names the last delivery that it holds. Each writer takes over the marker that
it finds, under a random token. So markers do not pile up, and no attempt or checkpoint number,
which may start over, is ever compared.
"""

import json
import secrets
from dataclasses import asdict, dataclass
from typing import Self

from tailrace.connectors import START_OVER, Folder, Scope, TailraceError
from tailrace.connectors.lake.destination import DataFile, Destination

_NUMBER_BITS = 32
_TOKEN_BITS = 31  # Delta keeps a signed 64-bit integer.
_EXTENSION = ".json"


def file_count_name(owner: str) -> str:
    """The name of the counter of the data files that a pipeline has added, and not removed."""
    return f"tailrace.{owner}.files"


def file_prefix(owner: str, lineage: str | None = None) -> str:
    """The start of the name of each data file of this pipeline, or of one of its lineages."""
    return f"part-{owner}-" if lineage is None else f"part-{owner}-{lineage}-"


def is_named(path: str, owner: str, lineage: str | None = None) -> bool:
    """Whether this is a data file of that owner and lineage."""
    return path.rpartition("/")[2].startswith(file_prefix(owner, lineage))


def unused_marker() -> int:
    """A random marker value, from which no existing writer can continue."""
    return secrets.randbits(_TOKEN_BITS) << _NUMBER_BITS


@dataclass(frozen=True)
class Author:
    """The identity of one writer in one attempt, and the marker values that belong to it."""

    owner: str
    lineage: str
    attempt: int
    writer: int
    found: int | None
    """The marker as the writer opened."""
    base: int
    """Its marker, less the number of its last committed delivery."""

    @classmethod
    def succeeding(cls, found: int | None, scope: Scope, writer: int) -> Self:
        """A new writer that takes over the marker value `found`."""
        return cls(scope.owner, scope.lineage, scope.attempt, writer, found, unused_marker())

    @property
    def marker_name(self) -> str:
        return marker_name(self.owner, self.writer)

    def committed_by(self, marker: int | None) -> int | None:
        """How many of this writer's deliveries are committed, or None if the marker cannot say."""
        if marker is not None and marker >> _NUMBER_BITS == self.base >> _NUMBER_BITS:
            return marker - self.base
        return 0 if marker == self.found else None

    def delivery_name(self, number: int) -> str:
        return f"{self.attempt}-{self.writer}-{self.base >> _NUMBER_BITS:08x}-{number}"


def marker_name(owner: str, writer: int) -> str:
    """The name of the counter that holds one writer's marker."""
    return f"tailrace.{owner}.writer-{writer}"


@dataclass(frozen=True)
class Ticket:
    """A writer's committable: the range of its deliveries that one commit adds."""

    author: Author
    first: int
    last: int

    @property
    def numbers(self) -> range:
        return range(self.first, self.last + 1)

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def of(cls, stored: bytes) -> Self:
        fields = json.loads(stored)
        return cls(**fields | {"author": Author(**fields["author"])})


@dataclass(frozen=True)
class Delivery:
    """A numbered list of the data files that a writer wrote from one flush of its buffer."""

    author: Author
    number: int
    layout_id: str
    files: list[DataFile]


class Deliveries:
    """Stores the deliveries that await a commit, in checkpoint storage.

    A delivery is stored before its files are written, and deleted once they are committed or
    discarded. So clean-up never has to search the table's folder, or to guess whose a file is.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def store(self, delivery: Delivery) -> None:
        name = _name(delivery.author, delivery.number)
        self._folder.write(name, [json.dumps(asdict(delivery)).encode()])

    def read(self, author: Author, number: int) -> Delivery | None:
        return self._read(_name(author, number))

    def forget(self, author: Author, number: int) -> None:
        self._folder.delete(_name(author, number))

    def discard(self, delivery: Delivery, destination: Destination) -> None:
        for file in delivery.files:
            destination.delete_file(file.path)
        self.forget(delivery.author, delivery.number)

    def left_by_attempts_before(self, attempt: int) -> list[Delivery]:
        """The deliveries of earlier attempts. Deletes those that a crash left half written."""
        found = []
        for name in self._folder.names():
            if int(name.partition("-")[0]) >= attempt:
                continue
            if not name.endswith(_EXTENSION):
                self._folder.delete(name)
            elif delivery := self._read(name):
                found.append(delivery)
        return found

    def _read(self, name: str) -> Delivery | None:
        if (content := self._folder.read(name)) is None:
            return None
        try:
            fields = json.loads(content)
            files = [DataFile(**file) for file in fields["files"]]
            return Delivery(**fields | {"author": Author(**fields["author"]), "files": files})
        except (ValueError, KeyError, TypeError):
            raise TailraceError(
                f"The checkpoint file {self._folder.url_of(name)} is damaged. "
                f"Restore it from a backup, or delete it and {START_OVER}."
            ) from None


def _name(author: Author, number: int) -> str:
    return author.delivery_name(number) + _EXTENSION
