"""What a filesystem sink's tickets say, and how their files are committed."""

import contextlib
import json
import secrets
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

from tailrace.connectors import Folder, RetryableError, TailraceError, naming_errors
from tailrace.connectors.filesystem.part_format import PartFormat
from tailrace.connectors.filesystem.part_names import piece_name
from tailrace.connectors.filesystem.staging import (
    REQUESTS_AT_ONCE,
    StagedFile,
    create_if_absent,
    for_each,
    is_there,
    sync_names,
)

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


def _publish(folder: Folder, part_format: PartFormat, entry: Entry) -> None:
    """Only these pieces can ever take the name, so any caller that creates it is right."""
    url = folder.url_of(entry.published)
    with naming_errors("commit", url):
        try:
            if entry.pieces == 1:
                create_if_absent(folder, entry.staged, entry.published, has_rivals=False)
            elif not is_there(folder, entry.published):
                _publish_joined(folder, part_format, entry)
        except Exception as error:
            # Another caller may have won, and deleted the pieces from under this one.
            if not is_there(folder, entry.published):
                if not isinstance(error, FileNotFoundError):
                    raise
                raise _why_missing(folder, entry, url) from error
        sync_names(folder, entry.published)  # Also for another caller's, which may not be synced.


def _publish_joined(folder: Folder, part_format: PartFormat, entry: Entry) -> None:
    whole = StagedFile(folder, piece_name(entry.staged, f"joined{secrets.token_hex(4)}"))
    try:
        with contextlib.closing(_opened(folder, entry.piece_names)) as pieces:
            whole.write(part_format.joined(pieces))
        whole.seal()
        create_if_absent(folder, whole.name, entry.published, has_rivals=True)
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
                "Put it back if it was moved, or start over with --fresh."
            )
    return RetryableError(f"Cannot commit {url}: its folder was removed at the same moment.")
