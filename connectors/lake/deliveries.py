"""Lists of the data files that await a commit, kept in checkpoint storage.

A list is stored before its files are written, and deleted once they are committed or discarded.
So clean-up never has to search the table's folder, or to guess whose a file is.
"""

import json
from dataclasses import asdict, dataclass

from tailrace.connectors import START_OVER, Folder, TailraceError
from tailrace.connectors.lake.destination import DataFile, Destination
from tailrace.connectors.lake.markers import Author, attempt_of

_EXTENSION = ".json"


@dataclass(frozen=True)
class Delivery:
    author: Author
    number: int
    layout_id: str
    files: list[DataFile]


class Deliveries:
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
        """It also deletes the lists that a crash left half written."""
        found = []
        for name in self._folder.names():
            if attempt_of(name) >= attempt:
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
