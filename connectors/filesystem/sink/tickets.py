"""What a filesystem sink's tickets say, and how their files are committed."""

import contextlib
import json
import os
import secrets
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

from tailrace.connectors import Folder, RetryableError, TailraceError, naming_errors
from tailrace.connectors.filesystem.sink import s3
from tailrace.connectors.filesystem.sink.part_format import PartFormat
from tailrace.connectors.filesystem.sink.staging import (
    REQUESTS_AT_ONCE,
    StagedFile,
    create_if_absent,
    for_each,
    is_there,
    sync_names,
)
from tailrace.connectors.support.part_names import piece_name

_SHARED_TICKET_BYTES = 8 << 20
_READ_AHEAD_BYTES = 4 << 20


@dataclass(frozen=True)
class Entry:
    """One file to publish. It is as short for a thousand pieces as for one."""

    staged: str
    published: str
    """From the sink's folder, so with any partition folders."""
    pieces: int = 1

    @property
    def piece_names(self) -> list[str]:
        return [piece_name(self.staged, number) for number in range(self.pieces)]

    @property
    def joined_name(self) -> str:
        """On local disk, the file that replaces all the pieces before it is published."""
        return piece_name(self.staged, "joined")

    @property
    def note_name(self) -> str:
        """On S3, the file that names the upload which publishes this one."""
        return piece_name(self.staged, "upload")


def to_tickets(files: Iterable[tuple[Entry, int]]) -> list[bytes]:
    """From entries with their files' sizes. A ticket's files are committed at the same time.

    So only small ones share a ticket, which bounds memory, and only across partitions, which keeps
    each folder's order.
    """
    groups: list[dict[str, Entry]] = []
    room = 0
    for entry, size in files:
        partition = entry.published.rpartition("/")[0]
        if size >= room or partition in groups[-1] or len(groups[-1]) == REQUESTS_AT_ONCE:
            groups.append({})
            room = _SHARED_TICKET_BYTES
        groups[-1][partition] = entry
        room -= size
    return ["\n".join(json.dumps(vars(e)) for e in group.values()).encode() for group in groups]


def commit(ticket: bytes, folder: Folder, part_format: PartFormat) -> None:
    entries = [Entry(**json.loads(line)) for line in ticket.splitlines()]
    for_each(partial(_publish, folder, part_format), entries)
    for_each(folder.delete, [name for entry in entries for name in entry.piece_names])
    if s3.serves(folder):  # Only once no piece is left from which to copy again.
        for_each(folder.delete, [entry.note_name for entry in entries])
    elif folder.is_local:
        for entry in (entry for entry in entries if entry.pieces > 1):
            folder.delete(entry.joined_name)


def _publish(folder: Folder, part_format: PartFormat, entry: Entry) -> None:
    """Only these pieces can ever take the name, so any caller that creates it is right."""
    url = folder.url_of(entry.published)
    with naming_errors("commit", url):
        try:
            if entry.pieces == 1:
                create_if_absent(folder, entry.staged, entry.published, entry.note_name)
            elif not is_there(folder, entry.published):
                _publish_joined(folder, part_format, entry)
        except Exception as error:
            # Another caller may have won, and deleted the pieces from under this one.
            if not is_there(folder, entry.published):
                if isinstance(error, s3.SpentUploadError):
                    raise TailraceError(
                        f"Cannot commit {url}: it is not there, and its upload is over. If it was "
                        "moved away, leave an empty file of its name. If the store removed the "
                        f"upload instead, delete {folder.url_of(entry.note_name)}."
                    ) from error
                if not isinstance(error, FileNotFoundError):
                    raise
                raise _why_missing(folder, entry, url) from error
        sync_names(folder, entry.published)  # Also for another caller's, which may not be synced.


def _publish_joined(folder: Folder, part_format: PartFormat, entry: Entry) -> None:
    if not folder.is_local:
        with _joined(folder, part_format, entry) as name:
            create_if_absent(folder, name, entry.published, entry.note_name)
        return
    # Once the pieces are gone, a file that is published and moved away cannot be made again.
    if not is_there(folder, entry.joined_name):
        try:
            with _joined(folder, part_format, entry) as name:
                os.link(folder.path_of(name), folder.path_of(entry.joined_name))
        except (FileExistsError, FileNotFoundError):
            if not is_there(folder, entry.joined_name):  # Or else another caller has made it.
                raise
    sync_names(folder, "")
    for_each(folder.delete, entry.piece_names)
    sync_names(folder, "")
    create_if_absent(folder, entry.joined_name, entry.published, entry.note_name)


@contextlib.contextmanager
def _joined(folder: Folder, part_format: PartFormat, entry: Entry) -> Iterator[str]:
    """The name of a new staged file with the rows of all the pieces."""
    whole = StagedFile(folder, piece_name(entry.staged, f"joined{secrets.token_hex(4)}"))
    try:
        with contextlib.closing(_opened(folder, entry.piece_names)) as pieces:
            whole.write(part_format.joined(pieces))
        whole.seal()
        yield whole.name
    finally:
        whole.abandon()


def _opened(folder: Folder, names: Iterable[str]) -> Generator[BinaryIO, None, None]:
    for name in names:
        with folder.filesystem.open(
            folder.path_of(name), "rb", block_size=_READ_AHEAD_BYTES
        ) as file:
            yield file


def _why_missing(folder: Folder, entry: Entry, url: str) -> TailraceError:
    for name in entry.piece_names:
        if not is_there(folder, name):
            return TailraceError(
                f"Cannot commit {url}: neither it nor its staged file {name} is there. "
                "If it was moved away, or its rows may be lost, leave an empty file of its name."
            )
    return RetryableError(f"Cannot commit {url}: its folder was removed at the same moment.")
