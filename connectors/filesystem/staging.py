"""Files that are written under a hidden name, made durable, and later published by a rename."""

import contextlib
import errno
import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from tailrace.connectors import (
    Folder,
    RetryableError,
    TailraceError,
    make_folder,
    naming_errors,
    sync_folder,
)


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

    def seal(self) -> None:
        """Make the file and its name survive a power cut."""
        if self._folder.is_local:
            self._file.flush()
            os.fsync(self._file.fileno())
            # Writes to a deleted file succeed. Now the rows can be replayed; at the commit, not.
            if not os.path.exists(self._path):
                raise RetryableError(f"{self._path} was deleted while it was being written.")
            sync_folder(Path(self._folder.path))
        self._file.close()

    def abandon(self) -> None:
        """Never raises over the error that led here. The next attempt discards what is left."""
        with contextlib.suppress(Exception):
            self._file.close()
        with contextlib.suppress(Exception):
            self._folder.delete(self.name)


def publish(folder: Folder, staged: str, published: str) -> None:
    """Give a staged file its public name, unless that name exists.

    Only this staged file can ever take the name, and the rename uses it up. So of several
    callers one wins, and one that wakes late has nothing to publish. Where a rename is a copy
    and a delete, the copy is atomic and racing callers copy the same bytes.
    """
    source, target = folder.path_of(staged), folder.path_of(published)
    with naming_errors("commit", folder.url_of(published)):
        if _entry_type(folder, target) is None:
            rename = os.rename if folder.is_local else folder.filesystem.mv
            with contextlib.suppress(FileNotFoundError):
                rename(source, target)
            if _entry_type(folder, target) is None:
                raise TailraceError(
                    f"Cannot commit {folder.url_of(published)}: neither it nor its staged file "
                    f"{staged} is there. Put it back if it was moved, or start over with --fresh."
                )
        if folder.is_local:  # Also for another caller's rename, which may not be synced yet.
            sync_folder(Path(folder.path))
    folder.delete(staged)


def _entry_type(folder: Folder, path: str) -> str | None:
    """None if nothing is there. fsspec's `exists` would say the same of an outage."""
    try:
        return str(folder.filesystem.info(path)["type"])
    except FileNotFoundError:
        return None
