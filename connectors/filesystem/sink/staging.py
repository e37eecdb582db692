"""Stages part files under hidden names, and commits them by giving them public ones."""

import contextlib
import errno
import json
import os
import secrets
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

from tailrace.connectors import (
    Folder,
    RetryableError,
    TailraceError,
    make_folder,
    naming_errors,
    sync_folder,
)
from tailrace.connectors.filesystem.sink import s3
from tailrace.connectors.filesystem.sink.part_format import PartFormat
from tailrace.connectors.support.part_names import piece_name

ItemT = TypeVar("ItemT")

REQUESTS_AT_ONCE = 8
_SMALL_FILE_BYTES = 4 << 20
_SHARED_TICKET_BYTES = 8 << 20
_READ_AHEAD_BYTES = 4 << 20


def check_writable(folder: Folder) -> None:
    """Fail now for what would fail at the first row, and create nothing."""
    with naming_errors("write to", folder.url):
        if not folder.is_local:
            if _entry_type(folder, folder.path) == "file":
                raise OSError(errno.ENOTDIR, "it is a file, not a folder")
            return
        path = Path(folder.path)
        nearest = next(place for place in (path, *path.parents) if os.path.lexists(place))
        if not nearest.is_dir():
            raise OSError(errno.ENOTDIR, f"{nearest} is a file, not a folder")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise OSError(errno.EACCES, f"no permission to create files in {nearest}")


class StagedFile:
    """A file that is being written under a hidden name."""

    def __init__(self, folder: Folder, name: str) -> None:
        self.name = name
        self.size = 0
        self._folder = folder
        self._path = folder.path_of(name)
        self._file: BinaryIO
        if folder.is_local:
            make_folder(Path(folder.path))
            self._file = open(self._path, "xb")  # noqa: SIM115 - closed by seal or abandon
        else:
            self._file = folder.filesystem.open(self._path, "wb")

    def write(self, pieces: Iterable[bytes | memoryview]) -> None:
        for piece in pieces:
            self._file.write(piece)
            self.size += len(piece)

    def seal(self) -> None:
        """Make the content survive a power cut. The name needs `sync_names` as well."""
        with self._file:
            if self._folder.is_local:
                self._file.flush()
                os.fsync(self._file.fileno())
                # Writes to a deleted file succeed. Now the rows can be replayed; later, not.
                if not os.path.exists(self._path):
                    raise RetryableError(f"{self._path} was deleted while it was being written.")

    def abandon(self) -> None:
        """Close and delete the file. Never raises: the next attempt discards what is left."""
        with contextlib.suppress(Exception):
            self._file.close()
        with contextlib.suppress(Exception):
            self._folder.delete(self.name)


class Sealer:
    """Seals a few small files at a time, since each mostly waits for the disk or the network."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._threads = ThreadPoolExecutor(REQUESTS_AT_ONCE, "seal")
        self._under_way: deque[Future[None]] = deque()

    def seal(self, file: StagedFile, *, may_be_late: bool) -> None:
        if not may_be_late or file.size > _SMALL_FILE_BYTES:
            file.seal()
            return
        if len(self._under_way) == REQUESTS_AT_ONCE:
            self._under_way.popleft().result()
        self._under_way.append(self._threads.submit(file.seal))

    def wait(self) -> None:
        """Wait until all the files and their names are durable."""
        while self._under_way:
            self._under_way.popleft().result()
        sync_names(self._folder, "")

    def close(self) -> None:
        self._threads.shutdown()


def for_each(action: Callable[[ItemT], None], items: Sequence[ItemT]) -> None:
    """Apply an I/O action to each item, a few at a time. A failure stops it early."""
    if len(items) == 1:
        action(items[0])
        return
    with ThreadPoolExecutor(REQUESTS_AT_ONCE, "files") as threads:
        for start in range(0, len(items), 8 * REQUESTS_AT_ONCE):
            list(threads.map(action, items[start : start + 8 * REQUESTS_AT_ONCE]))


def create_if_absent(folder: Folder, staged: str, published: str, note: str) -> None:
    """Make a staged file appear whole under a public name. It may raise if that name exists.

    A rename uses the staged file up in the same step. S3 has none, and keeps a `note` instead.
    """
    source, target = folder.path_of(staged), folder.path_of(published)
    if folder.is_local:
        os.stat(source)  # A commit that comes too late leaves no empty folder.
        make_folder(Path(target).parent)
        if not is_there(folder, published):
            os.rename(source, target)
    elif s3.serves(folder):
        s3.copy_if_absent(folder, source, target, note)
    elif not is_there(folder, published):
        # fsspec has no conditional move. Racing callers move the same rows.
        if "/" in published:
            folder.filesystem.makedirs(target.rpartition("/")[0], exist_ok=True)
        folder.filesystem.mv(source, target)


def sync_names(folder: Folder, beside: str) -> None:
    """Make the names in this file's folder survive a power cut."""
    if folder.is_local:
        sync_folder(Path(folder.path, beside.rpartition("/")[0]))


def is_there(folder: Folder, name: str) -> bool:
    """Whether the folder has a file of this name. An outage raises."""
    return _entry_type(folder, folder.path_of(name)) == "file"


def _entry_type(folder: Folder, path: str) -> str | None:
    """None if nothing is there. fsspec's `exists` would say the same of an outage."""
    try:
        return str(folder.filesystem.info(path)["type"])
    except FileNotFoundError:
        return None


@dataclass(frozen=True)
class Entry:
    """One file to publish, as a ticket stores it. Its size does not grow with its pieces."""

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
    """Group entries, given with their files' sizes, into tickets.

    A ticket's files are committed at the same time. So only small ones share a ticket, which bounds
    memory, and only across partitions, which keeps each folder's order.
    """
    groups: list[dict[str, Entry]] = []
    bytes_left = 0
    for entry, size in files:
        partition = entry.published.rpartition("/")[0]
        if size >= bytes_left or partition in groups[-1] or len(groups[-1]) == REQUESTS_AT_ONCE:
            groups.append({})
            bytes_left = _SHARED_TICKET_BYTES
        groups[-1][partition] = entry
        bytes_left -= size
    return ["\n".join(json.dumps(vars(e)) for e in group.values()).encode() for group in groups]


def commit_files(ticket: bytes, folder: Folder, part_format: PartFormat) -> None:
    """Publish the files of a ticket, and delete their pieces. It is safe to repeat."""
    entries = [Entry(**json.loads(line)) for line in ticket.splitlines()]
    for_each(partial(_publish, folder, part_format), entries)
    for_each(folder.delete, [name for entry in entries for name in entry.piece_names])
    if s3.serves(folder):  # Only once no piece is left from which to copy again.
        for_each(folder.delete, [entry.note_name for entry in entries])
    elif folder.is_local:
        for entry in (entry for entry in entries if entry.pieces > 1):
            folder.delete(entry.joined_name)


def _publish(folder: Folder, part_format: PartFormat, entry: Entry) -> None:
    """Give a file its public name. Only these pieces can take it, so any caller may win a race."""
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
                        f"Cannot commit {url}: it is missing, and its multipart upload is closed. "
                        "If it was moved away, create an empty file of that name. If the store "
                        f"removed the upload instead, delete {folder.url_of(entry.note_name)}."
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
                "If it was moved away, or its rows may be lost, create an empty file of that name."
            )
    return RetryableError(f"Cannot commit {url}: its folder was removed at the same moment.")
