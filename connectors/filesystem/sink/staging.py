"""Files that are written under a hidden name, made durable, and later given a public one."""

import contextlib
import errno
import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, TypeVar

from tailrace.connectors import Folder, RetryableError, make_folder, naming_errors, sync_folder
from tailrace.connectors.filesystem.sink import s3

ItemT = TypeVar("ItemT")

REQUESTS_AT_ONCE = 8
_SMALL_FILE_BYTES = 4 << 20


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
        """Never raises over the error that led here. The next attempt discards what is left."""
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
        """Until all the files and their names are durable."""
        while self._under_way:
            self._under_way.popleft().result()
        sync_names(self._folder, "")

    def close(self) -> None:
        self._threads.shutdown()


def for_each(action: Callable[[ItemT], None], items: Sequence[ItemT]) -> None:
    """A few at a time. A failure ends it soon."""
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
    return _entry_type(folder, folder.path_of(name)) == "file"


def _entry_type(folder: Folder, path: str) -> str | None:
    """None if nothing is there. fsspec's `exists` would say the same of an outage."""
    try:
        return str(folder.filesystem.info(path)["type"])
    except FileNotFoundError:
        return None
