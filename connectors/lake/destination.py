"""What the sink needs of a table format."""

import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tailrace.connectors import (
    START_OVER,
    RetryableError,
    Scope,
    TailraceError,
    naming_errors,
    without_secrets,
)
from tailrace.connectors.lake.partitions import PartitionField

MAKERS_MARK = {"tailrace.created": "true"}
"""Among the properties of a table that a sink made, and may therefore add columns to."""
_SECRET_SETTING = re.compile("secret|token|password|credential|key$|authorization", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Conflict(Exception):
    """Someone else changed the table since it was loaded. Nothing was committed."""


class Unfit(Exception):
    """The table cannot take this sink's rows. The argument says why, starting with 'it'."""


class RolledBack(Unfit):
    """A rollback has taken rows of this pipeline out of the table, and their files are lost."""

    def __init__(self) -> None:
        super().__init__(
            "a rollback or another writer has taken rows of this pipeline out of it, and their "
            "files or history have since been cleaned up. To go on without those rows, give the "
            "sink on_rollback = 'ignore'. To write them again, empty the table and "
            f"{START_OVER}."
        )


@dataclass(frozen=True)
class Extension:
    """A table's schema with the columns and members of structs that it lacks."""

    schema: pa.Schema
    added: Mapping[tuple[str, ...], pa.Field]
    """By their paths, in which a list's items are 'element'."""


@dataclass(frozen=True)
class DataFile:
    path: str
    """From the table's data folder."""
    size: int
    rows: int
    details: dict[str, Any]
    """What `Layout.describe` said."""


class Layout(ABC):
    """How a table's data files are made."""

    id: str
    """Stands for the table and its partitioning, which a commit must find again."""
    schema: pa.Schema
    partitioning: Sequence[PartitionField]
    files_hold_partition_columns: bool

    def transform(self, position: int) -> Callable[[pa.Array], pa.Array]:
        """From a column to the values of the partition field at this position."""
        return lambda column: column

    @abstractmethod
    def unfit_values(self, field: PartitionField, values: pa.Array) -> tuple[pa.Array, str] | None:
        """Which values of its column a partition field cannot take, and why."""

    @abstractmethod
    def folders(self, key: Sequence[pa.Scalar]) -> list[tuple[str, str]]:
        """The name and value of each of a partition's folders, as text."""

    @abstractmethod
    def describe(self, key: Sequence[pa.Scalar], rows: pa.Table) -> dict[str, Any]:
        """A file's partition and statistics, in JSON's types."""


class Destination(ABC):
    """A table, as it was at the last `refresh`. One thread uses it at a time."""

    def __init__(self, place: str, settings: Mapping[str, str]) -> None:
        self.place = place
        """For messages."""
        self._s3_server = settings.get("endpoint") or settings.get("s3.endpoint")
        self._secrets = [value for key, value in settings.items() if _SECRET_SETTING.search(key)]

    @abstractmethod
    def refresh(self) -> bool:
        """Load the latest version, and say whether the table exists."""

    def peek(self) -> bool:
        """As `refresh`, but it surely creates nothing."""
        return self.refresh()

    @abstractmethod
    def check_access(self, exists: bool) -> None:
        """Raise if the table cannot be written or created, as far as that shows without a write."""

    @abstractmethod
    def made_by_us(self) -> bool: ...

    @abstractmethod
    def extend(self, extension: Extension) -> None:
        """Add columns, on the loaded version or not at all."""

    @abstractmethod
    def undo_rollback(self, scope: Scope) -> int:
        """Add the files of this lineage that a rollback took out, and say how many they were."""

    def redo_overwritten(self, scope: Scope, *, may_give_up: bool) -> int:
        """Likewise for commits that another writer has overwritten, where that can happen."""
        return 0

    @abstractmethod
    def create(self, schema: pa.Schema, partitioning: Sequence[PartitionField]) -> None:
        """Raises Conflict if someone else is, or was, doing so."""

    @abstractmethod
    def layout(self) -> Layout:
        """Raises Unfit if the table asks more of its writers than we do."""

    @abstractmethod
    def counter(self, name: str) -> int | None: ...

    @abstractmethod
    def append(
        self, files: Sequence[DataFile], layout_id: str, counters: dict[str, int], lineage: str
    ) -> None:
        """Add files and set counters in one step, on the loaded version or not at all."""

    @abstractmethod
    def remove(self, paths: set[str], counters: dict[str, int]) -> None:
        """Likewise, for some of the `live_files`. They stay on disk, for older versions."""

    def check_removals_allowed(self) -> None:
        """Raises Unfit if the table forbids removing files."""

    @abstractmethod
    def live_files(self) -> dict[str, bool]:
        """Each data file's path, and whether all its rows are surely still in the table."""

    @abstractmethod
    def write_file(self, path: str, content: pa.Buffer) -> None: ...

    @abstractmethod
    def size_of(self, path: str) -> int | None:
        """None if there is no such file."""

    @abstractmethod
    def delete_file(self, path: str) -> None:
        """If it is there."""

    def may_pass(self, error: Exception) -> bool:
        """Whether a restart could help with a library's error."""
        if isinstance(error, OSError):
            return not isinstance(error, PermissionError | FileNotFoundError)
        return _is_from_s3(error) and "Credentials" not in type(error).__name__

    def make_durable(self) -> None:
        """Let the commits up to now survive a power cut, whoever made them."""

    def close(self) -> None: ...

    @contextlib.contextmanager
    def naming_errors(self, action: str) -> Iterator[None]:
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
            may_pass = not isinstance(error, Unfit) and self.may_pass(error)
            kind = RetryableError if may_pass else TailraceError
            raise kind(f"Cannot {action} {self.place}: {reason}") from error


def _is_from_s3(error: BaseException | None) -> bool:
    return type(error).__module__.startswith(("botocore", "aiobotocore", "aiohttp"))
