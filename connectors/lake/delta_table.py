"""A Delta table, through deltalake. Its counters are application transaction versions."""

import contextlib
import re
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction

from tailrace.connectors import make_folder, sync_folder
from tailrace.connectors.lake.delta_layout import DeltaLayout
from tailrace.connectors.lake.destination import Conflict, DataFile, Destination, Unfit
from tailrace.connectors.lake.local_files import SyncedFile
from tailrace.connectors.lake.partitions import PartitionField

# The default is to try for three minutes. The pipeline's restarts ride out a longer outage.
_RETRIES = {"max_retries": "4", "retry_timeout": "30s"}
_REFUSED = re.compile(r"\b40[0134] [A-Z]|NoSuchBucket|Permission denied")
_LOST_RACE = re.compile(r"Failed to commit transaction: 0|already exists")


class DeltaDestination(Destination):
    _table: DeltaTable

    def __init__(self, location: str, s3_settings: dict[str, str]) -> None:
        super().__init__(location, s3_settings)
        self._location, self._s3_settings = location, s3_settings
        self._folder = None if "://" in location else Path(location)
        self._url = self._folder.as_uri() if self._folder else location
        self._storage = {} if self._folder else _storage_options(s3_settings)
        self._is_loaded = False
        self._synced_version = -1

    def refresh(self) -> bool:
        if self._is_loaded:
            self._table.update_incremental()
        else:
            with contextlib.suppress(TableNotFoundError):
                self._table = DeltaTable(self._url, storage_options=self._storage)
                self._is_loaded = True
        return self._is_loaded

    def create(self, schema: pa.Schema, partitioning: Sequence[PartitionField]) -> None:
        if self._folder:
            make_folder(self._folder / "_delta_log")
        with _losing_races():
            DeltaTable.create(
                self._url,
                schema,
                partition_by=[field.column for field in partitioning],
                storage_options=self._storage,
                commit_properties=CommitProperties(max_commit_retries=0),
            )
        self.refresh()
        self.make_durable()

    def layout(self) -> DeltaLayout:
        return DeltaLayout(self._table)

    def counter(self, name: str) -> int | None:
        return self._table.transaction_version(name)

    def append(self, files: Sequence[DataFile], layout_id: str, counters: dict[str, int]) -> None:
        if self.layout().id != layout_id:
            raise Unfit(
                "it was replaced or partitioned anew after this checkpoint's files were written. "
                "Restore it, or start over with --fresh."
            )
        now = _now_ms()
        self._commit(
            [
                AddAction(f.path, f.size, f.details["partition"], now, True, f.details["stats"])
                for f in files
            ],
            counters,
        )

    def remove(self, paths: set[str], counters: dict[str, int]) -> None:
        if paths and self._table.metadata().configuration.get("delta.appendOnly") == "true":
            raise Unfit("it has the setting delta.appendOnly.")
        # The change data feed cannot be read past a removal without its size and partition.
        added, layout = pa.table(self._table.get_add_actions(flatten=True)), self.layout()
        keys = [added[f"partition.{field.column}"] for field in layout.partitioning]
        files = zip(added["path"], added["size_bytes"], *keys, strict=True)
        removals: list[AddAction | RemoveAction] = [
            RemoveAction(path, True, _now_ms(), size.as_py(), layout.partition_values(key))
            for quoted, size, *key in files
            if (path := unquote(quoted.as_py())) in paths
        ]
        self._commit(removals, counters)

    def live_files(self) -> dict[str, bool]:
        actions = pa.table(self._table.get_add_actions(flatten=True))
        paths = list(map(unquote, actions["path"].to_pylist()))
        if "deletion_vector.cardinality" not in actions.column_names:
            return dict.fromkeys(paths, True)
        is_whole = actions["deletion_vector.cardinality"].is_null().to_pylist()
        return dict(zip(paths, is_whole, strict=True))

    def write_file(self, path: str, content: pa.Buffer) -> None:
        if self._folder:
            with SyncedFile(self._folder / path) as file:
                file.write(content)
        else:
            self._files.pipe_file(f"{self._location}/{path}", content.to_pybytes())

    def size_of(self, path: str) -> int | None:
        with contextlib.suppress(FileNotFoundError):
            return int(self._files.size(f"{self._location}/{path}"))
        return None

    def delete_file(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._files.rm_file(f"{self._location}/{path}")

    def may_pass(self, error: Exception) -> bool:
        is_remote = isinstance(error, DeltaError) or super().may_pass(error)
        return is_remote and not (self._folder or _REFUSED.search(str(error)))

    def make_durable(self) -> None:
        if not (self._folder and self.refresh()):
            return
        log, latest = self._folder / "_delta_log", self._table.version()
        # Back to the last checkpoint of the log, which stands for all before it.
        for version in range(latest, self._synced_version, -1):
            with contextlib.suppress(FileNotFoundError):
                sync_folder(log / f"{version:020}.json")
            with contextlib.suppress(FileNotFoundError):
                sync_folder(log / f"{version:020}.checkpoint.parquet")
                sync_folder(log / "_last_checkpoint")
                break
        sync_folder(log)
        self._synced_version = latest

    @cached_property
    def _files(self) -> fsspec.AbstractFileSystem:
        """deltalake's own file handler would stop every Python thread during each request."""
        if self._folder:
            return fsspec.filesystem("file")
        given = self._s3_settings.get
        return fsspec.filesystem(
            "s3",
            key=given("access_key_id"),
            secret=given("secret_access_key"),
            token=given("session_token"),
            endpoint_url=given("endpoint"),
            client_kwargs={"region_name": given("region")},
            use_listings_cache=False,
        )

    def _commit(self, actions: list[AddAction | RemoveAction], counters: dict[str, int]) -> None:
        table, now = self._table, _now_ms()
        versions = [Transaction(name, value, now) for name, value in counters.items()]
        properties = CommitProperties(max_commit_retries=0, app_transactions=versions)
        columns = table.metadata().partition_columns
        with _losing_races():
            table.create_write_transaction(
                actions, "append", table.schema(), columns, commit_properties=properties
            )


@contextlib.contextmanager
def _losing_races() -> Iterator[None]:
    try:
        yield
    except (CommitFailedError, DeltaError) as error:
        if _LOST_RACE.search(str(error)):
            raise Conflict from error
        raise


def _storage_options(settings: dict[str, str]) -> dict[str, str]:
    options = _RETRIES | {f"aws_{name}": value for name, value in settings.items()}
    if endpoint := options.pop("aws_endpoint", None):
        is_http = endpoint.startswith("http://")
        options |= {"aws_endpoint_url": endpoint, "aws_allow_http": str(is_http).lower()}
    return options


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
