"""The interface that a table format implements for the lake sink, and its errors."""

import contextlib
import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from tailrace.connectors import (
    START_OVER,
    RetryableError,
    Scope,
    TailraceError,
    make_folder,
    naming_errors,
    sync_folder,
    without_secrets,
)
from tailrace.connectors.lake.layout import TableLayout
from tailrace.connectors.lake.partitions import PartitionField

CREATED_MARK = {"tailrace.created": "true"}
"""The property of a table that a sink created, and may therefore add columns to."""
_SECRET_SETTING = re.compile("secret|token|password|credential|key$|authorization", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Conflict(Exception):
    """Another writer changed the table since it was loaded. Nothing was committed."""


class Incompatible(Exception):
    """The table cannot take this sink's rows. The argument says why, starting with 'it'."""


class RolledBack(Incompatible):
    """A rollback has taken rows of this pipeline out of the table, and their files are lost."""

    def __init__(self) -> None:
        super().__init__(
            "a rollback or another writer has taken rows of this pipeline out of it, and their "
            "files or history have since been cleaned up. To go on without those rows, give the "
            "sink on_rollback = 'ignore'. To write them again, empty the table and "
            f"{START_OVER}."
        )


@dataclass(frozen=True)
class NewColumns:
    """The columns and struct members that a table lacks, and its schema once they are added."""

    schema: pa.Schema
    added: Mapping[tuple[str, ...], pa.Field]
    """The new fields by their paths, in which a list's items are 'element'."""


@dataclass(frozen=True)
class DataFile:
    """One Parquet file of a table, with what its commit records about it."""

    path: str
    """Relative to the table's data folder."""
    size: int
    rows: int
    details: dict[str, Any]
    """The file's partition and statistics, from `TableLayout.describe`."""


class Destination(ABC):
    """A Delta or Iceberg table, as of the last `refresh`. One thread uses it at a time.

    Its counters are named integers that are committed together with its files. They hold the
    markers.
    """

    def __init__(self, place: str, settings: Mapping[str, str]) -> None:
        self.place = place
        """The table's name in messages."""
        self._s3_server = settings.get("endpoint") or settings.get("s3.endpoint")
        self._secrets = [value for key, value in settings.items() if _SECRET_SETTING.search(key)]

    @abstractmethod
    def refresh(self) -> bool:
        """Load the latest version, and say whether the table exists."""

    def peek(self) -> bool:
        """Like `refresh`, but never creates anything, such as a catalog's own tables."""
        return self.refresh()

    @abstractmethod
    def check_access(self, exists: bool) -> None:
        """Raise if the table cannot be written or created, as far as that shows without a write."""

    @abstractmethod
    def made_by_us(self) -> bool:
        """Whether Tailrace created the table, and so may add columns to it by default."""

    @abstractmethod
    def extend(self, new_columns: NewColumns) -> None:
        """Add columns, on the loaded version or not at all."""

    @abstractmethod
    def undo_rollback(self, scope: Scope) -> int:
        """Add back this lineage's files that a rollback removed, and return their number."""

    def redo_overwritten(self, scope: Scope, *, may_give_up: bool) -> int:
        """Repeat the commits that another writer overwrote, and return their number of files."""
        return 0

    @abstractmethod
    def create(self, schema: pa.Schema, partitioning: Sequence[PartitionField]) -> None:
        """Create the table. Raises Conflict if another writer is doing so, or has."""

    @abstractmethod
    def layout(self) -> TableLayout:
        """The rules for the table's data files. Raises Incompatible for unsupported features."""

    @abstractmethod
    def counter(self, name: str) -> int | None:
        """The value of a counter, or None if it was never set."""

    @abstractmethod
    def append(
        self, files: Sequence[DataFile], layout_id: str, counters: dict[str, int], lineage: str
    ) -> None:
        """Add files and set counters in one step, on the loaded version or not at all."""

    @abstractmethod
    def remove(self, paths: set[str], counters: dict[str, int]) -> None:
        """Remove some `live_files` and set counters, as atomically as `append` does.

        The files stay on disk, for older versions.
        """

    def check_removals_allowed(self) -> None:
        """Raise Incompatible if the table forbids removing files."""

    @abstractmethod
    def live_files(self) -> dict[str, bool]:
        """Each data file's path, and whether all its rows are surely still in the table."""

    @abstractmethod
    def write_file(self, path: str, content: pa.Buffer) -> None:
        """Write a durable data file, at a path relative to the table's data folder."""

    @abstractmethod
    def size_of(self, path: str) -> int | None:
        """The size of a data file, or None if there is no such file."""

    @abstractmethod
    def delete_file(self, path: str) -> None:
        """Delete a data file, if it exists."""

    @abstractmethod
    def is_conflict(self, error: Exception) -> bool:
        """Whether a library's error says that another writer committed first."""

    @contextlib.contextmanager
    def raising_conflicts(self) -> Iterator[None]:
        """Raise Conflict in place of the library's own error for a lost race."""
        try:
            yield
        except Exception as error:
            if self.is_conflict(error):
                raise Conflict from error
            raise

    def is_transient(self, error: Exception) -> bool:
        """Whether a restart could help with a library's error."""
        if isinstance(error, OSError):
            return not isinstance(error, PermissionError | FileNotFoundError)
        return _is_from_s3(error) and "Credentials" not in type(error).__name__

    def make_durable(self) -> None:
        """Let the commits up to now survive a power cut, whoever made them."""

    def close(self) -> None: ...

    @contextlib.contextmanager
    def naming_errors(self, action: str) -> Iterator[None]:
        """Turn a library's error into a TailraceError that names the table, and no secret."""
        try:
            yield
        except TailraceError:
            raise
        except Exception as error:
            from_s3 = _is_from_s3(error) or _is_from_s3(error.__cause__)
            if isinstance(error, OSError) and error.errno and not from_s3:
                with naming_errors(action, self.place):
                    raise
            reason = " ".join(_COLOUR.sub("", str(error)).split()) or type(error).__name__
            if from_s3 and self._s3_server:
                reason += f" (S3 at {without_secrets(self._s3_server)})"
            for secret in filter(None, self._secrets):
                reason = reason.replace(secret, "***")
            is_transient = not isinstance(error, Incompatible) and self.is_transient(error)
            kind = RetryableError if is_transient else TailraceError
            raise kind(f"Cannot {action} {self.place}: {reason}") from error


def _is_from_s3(error: BaseException | None) -> bool:
    return type(error).__module__.startswith(("botocore", "aiobotocore", "aiohttp"))


class SyncedFile(io.BufferedWriter):
    """A new local file that is durable once it is closed. Neither table library syncs its own."""

    def __init__(self, path: Path, mode: str = "w") -> None:
        make_folder(path.parent)
        super().__init__(io.FileIO(path, mode))
        self._folder = path.parent

    def close(self) -> None:
        if self.closed:
            return
        try:
            self.flush()
            os.fsync(self.fileno())
        finally:
            super().close()
        sync_folder(self._folder)
