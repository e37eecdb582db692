"""Durable files at any fsspec URL, and the permissions of local ones.

fsspec's local writes are neither atomic nor synced, so local folders are handled here.
"""

import contextlib
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem

from tailrace.dataflow.errors import RetryableError, TailraceError, storage_error

_LOCAL = LocalFileSystem()
_scratch_folders: set[str] = set()


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Give a private temporary folder. This process does not wait for its files to be durable."""
    # A TemporaryDirectory would be removed at exit, while a thread may still be using it.
    path = os.path.abspath(tempfile.mkdtemp(prefix="tailrace-"))
    _scratch_folders.add(f"{path}/")
    try:
        yield Path(path)
    finally:
        shutil.rmtree(path, ignore_errors=True)
        _scratch_folders.remove(f"{path}/")


def _is_scratch(path: Path) -> bool:
    return f"{path}/".startswith(tuple(_scratch_folders))


def open_filesystem(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The filesystem of a URL or absolute path, and the path inside it."""
    if "://" not in url:  # fsspec would read '::' in a plain path as a chain of URLs.
        return _LOCAL, os.path.normpath(url)
    try:
        filesystem, path = fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        advice = ": pip install 'tailrace[s3]'" if "s3fs" in str(error) else ""
        raise TailraceError(f"Cannot open {url}: {error}{advice}") from error
    return filesystem, path


def sync_folder(folder: Path) -> None:
    """Make the names in a local folder durable."""
    if _is_scratch(folder):
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path, mode: int = 0o777) -> None:
    """Create a local folder and its parents so that they survive a power cut."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode, exist_ok=True)
        sync_folder(folder.parent)


@contextlib.contextmanager
def naming_errors(action: str, url: str) -> Iterator[None]:
    """Turn an I/O error into one that says what we were doing to which file."""
    try:
        yield
    except OSError as error:
        raise storage_error(action, url, error) from error
    except Exception as error:
        if isinstance(error, TailraceError) or "://" not in url:
            raise
        # Remote backends let their client library's own errors through, for an outage too.
        raise RetryableError(f"Cannot {action} {url}: {error}") from error


class Folder:
    """Files that appear whole or not at all, and never change."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self.filesystem, self.path = open_filesystem(url)
        self.is_local = isinstance(self.filesystem, LocalFileSystem)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.url_of(name))

    def url_of(self, name: str) -> str:
        return f"{self.url}/{name}"

    def path_of(self, name: str) -> str:
        return f"{self.path.rstrip('/')}/{name}"

    def write(self, name: str, parts: Iterable[bytes | memoryview]) -> None:
        """Store the parts as one file, durably."""
        with naming_errors("write", self.url_of(name)):
            if self.is_local:
                _write_local(Path(self.path, name), parts)
            else:
                self.filesystem.pipe_file(self.path_of(name), b"".join(parts))

    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes | None:
        """The file's bytes, or None if there is no such file."""
        with naming_errors("read", self.url_of(name)), contextlib.suppress(FileNotFoundError):
            content: bytes = self.filesystem.cat_file(self.path_of(name), start=start, end=end)
            return content
        return None

    def copy(self, name: str, target: "Folder", new_name: str) -> bool:
        """Copy a file, durably, to a folder of the same storage. False if there is no such file."""
        with (
            naming_errors("write", target.url_of(new_name)),
            contextlib.suppress(FileNotFoundError),
        ):
            if not self.is_local:
                self.filesystem.cp_file(self.path_of(name), target.path_of(new_name))
                return True
            make_folder(Path(target.path))
            try:  # Files never change, so both names can share the bytes.
                os.link(self.path_of(name), target.path_of(new_name))
                sync_folder(Path(target.path))
            except OSError:  # Some file systems have no links.
                target.write(new_name, [Path(self.path_of(name)).read_bytes()])
            return True
        return False

    def names(self) -> list[str]:
        """What is directly in the folder, sorted. A folder that is not there is empty."""
        with naming_errors("list", self.url), contextlib.suppress(FileNotFoundError):
            paths = self.filesystem.ls(self.path, detail=False)
            return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)
        return []

    def delete(self, name: str) -> None:
        """Remove a file, if it is there."""
        with naming_errors("delete", self.url_of(name)), contextlib.suppress(FileNotFoundError):
            self.filesystem.rm_file(self.path_of(name))

    def delete_all(self) -> None:
        with naming_errors("delete", self.url), contextlib.suppress(FileNotFoundError):
            self.filesystem.rm(self.path, recursive=True)


def _write_local(path: Path, parts: Iterable[bytes | memoryview]) -> None:
    make_folder(path.parent)
    # The real name comes first, so that clean-up can place a temporary file left by a crash.
    temporary = path.with_name(f"{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("wb") as file:
            file.writelines(parts)
            if not _is_scratch(path):
                file.flush()
                _sync_file(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


def _sync_file(descriptor: int) -> None:
    os.fsync(descriptor)
    if hasattr(os, "posix_fadvise"):  # It is seldom read, so the next file gets its pages.
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def make_private(path: Path) -> None:
    """Close a file or folder to other users, if it exists and this user may.

    Within a setgid folder the group keeps its access: that is how a folder is shared on purpose.
    """
    with contextlib.suppress(OSError):
        mode = stat.S_IMODE(path.stat().st_mode)
        is_shared = (mode | path.parent.stat().st_mode) & stat.S_ISGID
        closed = stat.S_IRWXO if is_shared else stat.S_IRWXO | stat.S_IRWXG
        if mode & closed and not mode & stat.S_ISVTX:  # Sticky, as /tmp is: everyone's.
            path.chmod(mode & ~closed)
