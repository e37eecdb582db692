"""Reads and commits to a Delta table, through deltalake."""

import contextlib
import json
import re
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction

from tailrace.connectors import START_OVER, Folder, Scope, make_folder, sync_folder
from tailrace.connectors.lake import markers
from tailrace.connectors.lake.delta.layout import DeltaLayout
from tailrace.connectors.lake.delta.log import Action, Receipt, Receipts, rolled_back
from tailrace.connectors.lake.destination import (
    CREATED_MARK,
    DataFile,
    Destination,
    Incompatible,
    NewColumns,
    RolledBack,
    SyncedFile,
)
from tailrace.connectors.lake.partitions import PartitionField
from tailrace.connectors.support.local_paths import check_can_write

# The default is to try for three minutes. The pipeline's restarts cover a longer outage.
_RETRIES = {"max_retries": "4", "retry_timeout": "30s"}
_REFUSED = re.compile(r"\b40[0134] [A-Z]|NoSuchBucket|Permission denied")
_LOST_RACE = re.compile(r"Failed to commit transaction: 0|already exists")


class DeltaDestination(Destination):
    """A Delta table. Its counters are application transaction versions."""

    _table: DeltaTable

    def __init__(self, location: str, s3_settings: dict[str, str], receipts: Folder) -> None:
        super().__init__(location, s3_settings)
        self._location, self._s3_settings = location, s3_settings
        self._folder = None if "://" in location else Path(location)
        self._url = self._folder.as_uri() if self._folder else location
        self._storage = {} if self._folder else _storage_options(s3_settings)
        self._is_loaded = False
        self._synced_version = -1
        self._searched_version = -1
        """No rollback up to this version is left to undo."""
        self._receipts = Receipts(receipts)

    def refresh(self) -> bool:
        if self._is_loaded:
            self._table.update_incremental()
        else:
            with contextlib.suppress(TableNotFoundError):
                self._table = DeltaTable(self._url, storage_options=self._storage)
                self._is_loaded = True
        return self._is_loaded

    def check_access(self, exists: bool) -> None:
        for folder in (self._folder, self._folder / "_delta_log") if self._folder else ():
            check_can_write(folder)

    def made_by_us(self) -> bool:
        return CREATED_MARK.items() <= self._table.metadata().configuration.items()

    def extend(self, new_columns: NewColumns) -> None:
        changed = {path[0] for path in new_columns.added}
        fields = Schema.from_arrow(pa.schema(f for f in new_columns.schema if f.name in changed))
        with self.raising_conflicts():
            self._table.alter.add_columns(
                fields.fields, commit_properties=CommitProperties(max_commit_retries=0)
            )
        self.refresh()
        self.make_durable()

    def undo_rollback(self, scope: Scope) -> int:
        name, latest = markers.file_count_name(scope.owner), self._table.version()
        added = []
        if latest > self._searched_version and (count := self.counter(name)):
            found = rolled_back(self._log_entry, latest, self._searched_version, name)
            added = self._add_again(found, scope, {name: count})
        self._searched_version = max(self._searched_version, latest)
        return len(added)

    def redo_overwritten(self, scope: Scope, *, may_give_up: bool) -> int:
        count = 0
        for receipt in () if self._folder else self._receipts.due():
            is_ours = receipt.table_id == str(self._table.metadata().id)
            is_lost = is_ours and receipt.is_overwritten_by(self._log_entry(receipt.version))
            if is_lost:
                self._is_loaded = False  # The handle remembers the commit that is gone.
                self.refresh()
                counters = {
                    name: after
                    for name, (before, after) in receipt.counters.items()
                    if self.counter(name) == before
                }
                with contextlib.suppress(*[RolledBack] * may_give_up):
                    count += len(self._add_again(receipt.adds, scope, counters))
            if is_lost or receipt.is_old:
                self._receipts.delete(receipt)
        return count

    def create(self, schema: pa.Schema, partitioning: Sequence[PartitionField]) -> None:
        if self._folder:
            make_folder(self._folder / "_delta_log")
        with self.raising_conflicts():
            DeltaTable.create(
                self._url,
                schema,
                partition_by=[field.column for field in partitioning],
                configuration=CREATED_MARK,
                storage_options=self._storage,
                commit_properties=CommitProperties(max_commit_retries=0),
                raise_if_key_not_exists=False,
            )
        self.refresh()
        self.make_durable()

    def layout(self) -> DeltaLayout:
        return DeltaLayout(self._table)

    def counter(self, name: str) -> int | None:
        return self._table.transaction_version(name)

    def append(
        self, files: Sequence[DataFile], layout_id: str, counters: dict[str, int], lineage: str
    ) -> None:
        if self.layout().id != layout_id:
            raise Incompatible(
                "it was replaced or repartitioned after this checkpoint's files were written. "
                f"Restore it, or {START_OVER}."
            )
        self._add(files, counters)

    def check_removals_allowed(self) -> None:
        if self._table.metadata().configuration.get("delta.appendOnly") == "true":
            raise Incompatible(
                "it has the setting delta.appendOnly. Turn it off, or use another table."
            )

    def remove(self, paths: set[str], counters: dict[str, int]) -> None:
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

    def is_conflict(self, error: Exception) -> bool:
        is_deltas = isinstance(error, CommitFailedError | DeltaError)
        return is_deltas and bool(_LOST_RACE.search(str(error)))

    def is_transient(self, error: Exception) -> bool:
        is_remote = isinstance(error, DeltaError) or super().is_transient(error)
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
        """The table's filesystem. deltalake's own would hold the GIL during each request."""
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

    def _log_entry(self, version: int) -> list[Action] | None:
        with contextlib.suppress(FileNotFoundError):
            content = self._files.cat_file(f"{self._location}/_delta_log/{version:020}.json")
            return [json.loads(line) for line in content.splitlines() if line.strip()]
        return None

    def _add_again(
        self, files: Sequence[DataFile], scope: Scope, counters: dict[str, int]
    ) -> list[DataFile]:
        own = [f for f in files if markers.is_named(f.path, scope.owner, scope.lineage)]
        live = self.live_files() if own else {}
        lost = [file for file in own if file.path not in live]
        if any(self.size_of(file.path) != file.size for file in lost):
            raise RolledBack
        if lost:
            self._add(lost, counters)
            self.refresh()
        return lost

    def _add(self, files: Sequence[DataFile], counters: dict[str, int]) -> None:
        now, version = _now_ms(), self._table.version() + 1
        changes = {} if self._folder else {n: (self.counter(n), to) for n, to in counters.items()}
        adds: list[AddAction | RemoveAction] = [
            AddAction(f.path, f.size, f.details["partition"], now, True, f.details["stats"])
            for f in files
        ]
        self._commit(adds, counters)
        self._searched_version = version
        if not self._folder:
            table_id = str(self._table.metadata().id)
            self._receipts.store(Receipt(table_id, version, time.time(), list(files), changes))

    def _commit(self, actions: list[AddAction | RemoveAction], counters: dict[str, int]) -> None:
        table, now = self._table, _now_ms()
        versions = [Transaction(name, value, now) for name, value in counters.items()]
        properties = CommitProperties(max_commit_retries=0, app_transactions=versions)
        columns = table.metadata().partition_columns
        with self.raising_conflicts():
            table.create_write_transaction(
                actions, "append", table.schema(), columns, commit_properties=properties
            )


def _storage_options(settings: dict[str, str]) -> dict[str, str]:
    options = _RETRIES | {f"aws_{name}": value for name, value in settings.items()}
    if endpoint := options.pop("aws_endpoint", None):
        is_http = endpoint.startswith("http://")
        options |= {"aws_endpoint_url": endpoint, "aws_allow_http": str(is_http).lower()}
    return options


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
