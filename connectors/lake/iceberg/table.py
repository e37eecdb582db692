"""Reads and commits to an Iceberg table, through pyiceberg.

Each change adds a snapshot, and so is refused by the catalog if the table's has moved on.
"""

import bisect
import contextlib
import itertools
import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import sqlalchemy as sa
from pyiceberg import exceptions, manifest, partitioning
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import _pyarrow_to_schema_without_ids
from pyiceberg.schema import Schema, assign_fresh_schema_ids
from pyiceberg.table import Table, TableProperties, Transaction
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import parse_transform
from sqlalchemy.exc import IntegrityError, OperationalError

from tailrace.connectors import START_OVER, Scope
from tailrace.connectors.lake import markers
from tailrace.connectors.lake.destination import (
    CREATED_MARK,
    DataFile,
    Destination,
    Incompatible,
    NewColumns,
    RolledBack,
)
from tailrace.connectors.lake.iceberg.catalog import CatalogAddress, SyncingFileIO
from tailrace.connectors.lake.iceberg.layout import IcebergLayout, check_features, manifest_entry
from tailrace.connectors.lake.partitions import IDENTITY, PartitionField
from tailrace.connectors.support.local_paths import check_can_write

_CREDENTIAL_SECONDS = 300  # Those that a catalog hands out with a table do not last.
_SNAPSHOTS_TO_KEEP = "tailrace.snapshots-to-keep"
# Another engine's compaction fails if the snapshot that it began with expires meanwhile.
_LEAST_SNAPSHOT_AGE, _DEFAULT_LEAST_AGE_MS = "history.expire.max-snapshot-age-ms", 3 * 3_600_000
_CATALOG_TABLE = "iceberg_tables"
# Without these, each commit of a stream would take longer and more space than the one before.
_NEW_TABLE_PROPERTIES = {
    TableProperties.MANIFEST_MERGE_ENABLED: "true",
    TableProperties.METADATA_DELETE_AFTER_COMMIT_ENABLED: "true",
    _SNAPSHOTS_TO_KEEP: "1000",
}
# A SQL catalog's words for a race with a commit to another branch, or with an expiry.
_LOST_RACE_WORDS = re.compile(r"older than last sequence number|snapshot id \d+ does not exist")
_LOST_RACE = (
    exceptions.CommitFailedException,
    exceptions.TableAlreadyExistsError,
    IntegrityError,
)
_PERMANENT = (
    exceptions.BadRequestError,
    exceptions.ForbiddenError,
    exceptions.OAuthError,
    exceptions.UnauthorizedError,
)
_LINEAGE = "tailrace.lineage"


class IcebergDestination(Destination):
    """An Iceberg table. Its counters are table properties, which outlive snapshots."""

    _table: Table

    def __init__(
        self, address: CatalogAddress, identifier: tuple[str, ...], location: str | None
    ) -> None:
        super().__init__(f"{'.'.join(identifier)} of the catalog {address}", address.properties)
        self._address, self._identifier, self._location = address, identifier, location
        self._opened: Catalog | None = None
        self._refreshed_at = time.monotonic()

    @property
    def _catalog(self) -> Catalog:
        self._opened = self._opened or self._address.open()
        return self._opened

    def refresh(self) -> bool:
        self._refreshed_at = time.monotonic()
        if self._address.is_missing:
            return False
        try:
            self._table = self._catalog.load_table(self._identifier)
        except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
            return False
        return True

    def peek(self) -> bool:
        if self._address.is_missing:
            return False
        self._opened = self._address.open(creates=False)
        return (self._address.is_rest or self._has_sql_catalog()) and self.refresh()

    def check_access(self, exists: bool) -> None:
        address = self._address
        location = self._location or (not address.is_rest and address.properties.get("warehouse"))
        if exists:
            location = self._table.location()
        if location and location.startswith(("/", "file:")):
            check_can_write(Path(location.removeprefix("file:")))
        elif location and not (exists or address.is_rest):  # So that the store sees our keys.
            SyncingFileIO(address.properties).new_input(f"{location}/metadata").exists()
        if file := address.sqlite_file:
            check_can_write(file.parent)
        elif not address.is_rest and self._has_sql_catalog():
            with self._engine.connect() as connection:  # Closing it rolls back.
                connection.exec_driver_sql(
                    f"UPDATE {_CATALOG_TABLE} SET table_name = table_name WHERE 1 = 0"
                )

    def made_by_us(self) -> bool:
        """Whether Tailrace created the table. Version 0.1 left no mark but its settings."""
        properties = self._table.properties
        is_marked = CREATED_MARK.items() <= properties.items()
        return is_marked or _NEW_TABLE_PROPERTIES.keys() <= properties.keys()

    def extend(self, new_columns: NewColumns) -> None:
        with self.raising_conflicts(), self._table.update_schema() as update:
            for path, field in new_columns.added.items():
                [column] = _pyarrow_to_schema_without_ids(pa.schema([field])).fields
                update.add_column(path, column.field_type)

    def undo_rollback(self, scope: Scope) -> int:
        files = _rolled_back(self._table, scope)
        if not all(self._table.io.new_input(file.file_path).exists() for file in files):
            raise RolledBack
        name = markers.file_count_name(scope.owner)
        files.sort(key=lambda file: file.spec_id)
        for spec_id, some in itertools.groupby(files, lambda file: file.spec_id):
            # Only the last snapshot may say that the table has all our files again.
            counters = {name: self.counter(name) or 0} if spec_id == files[-1].spec_id else {}
            self._append(list(some), spec_id, counters, scope.lineage)
        return len(files)

    def create(self, schema: pa.Schema, partitioning: Sequence[PartitionField]) -> None:
        numbered = assign_fresh_schema_ids(_pyarrow_to_schema_without_ids(schema))
        spec, namespace = _spec(partitioning, numbered), self._identifier[:-1]
        with self.raising_conflicts():
            if not self._catalog.namespace_exists(namespace):
                self._catalog.create_namespace_if_not_exists(namespace)
            self._table = self._catalog.create_table(
                self._identifier,
                numbered,
                self._location,
                spec,
                properties=_NEW_TABLE_PROPERTIES | CREATED_MARK,
            )

    def layout(self) -> IcebergLayout:
        return IcebergLayout(self._table.metadata)

    def counter(self, name: str) -> int | None:
        value = self._table.properties.get(name)
        return None if value is None else int(value)

    def append(
        self, files: Sequence[DataFile], layout_id: str, counters: dict[str, int], lineage: str
    ) -> None:
        uuid, spec_id = json.loads(layout_id)
        if uuid != str(self._table.metadata.table_uuid):
            raise Incompatible(
                "it was replaced after this checkpoint's files were written. "
                f"Restore it, or {START_OVER}."
            )
        metadata = self._table.metadata.model_copy(update={"default_spec_id": spec_id})
        entries = [manifest_entry(file, self._location_of(file.path), metadata) for file in files]
        self._append(entries, spec_id, counters, lineage)
        self._expire_snapshots()

    def remove(self, paths: set[str], counters: dict[str, int]) -> None:
        files = [file for file in self._files() if file.file_path in paths] if paths else []
        with self._transaction(counters) as transaction:
            update = transaction.update_snapshot(_as_text(counters))
            with update.overwrite() if files else update.fast_append() as snapshot:
                for file in files:
                    snapshot.delete_data_file(file)

    def live_files(self) -> dict[str, bool]:
        contents = {file.file_path: file.content for file in self._files()}
        data = [path for path, kind in contents.items() if kind == manifest.DataFileContent.DATA]
        return dict.fromkeys(data, len(data) == len(contents))

    def write_file(self, path: str, content: pa.Buffer) -> None:
        if time.monotonic() > self._refreshed_at + _CREDENTIAL_SECONDS:
            self.refresh()
        with self._table.io.new_output(self._location_of(path)).create(overwrite=True) as file:
            file.write(content.to_pybytes())

    def size_of(self, path: str) -> int | None:
        with contextlib.suppress(FileNotFoundError):
            return len(self._table.io.new_input(self._location_of(path)))
        return None

    def delete_file(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._table.io.delete(self._location_of(path))

    def is_conflict(self, error: Exception) -> bool:
        is_reported = isinstance(error, ValueError) and _LOST_RACE_WORDS.search(str(error))
        return bool(is_reported) or isinstance(error, _LOST_RACE)

    def is_transient(self, error: Exception) -> bool:
        if isinstance(error, OperationalError):
            return "authentication failed" not in str(error)
        if isinstance(error, exceptions.RESTError):
            return not isinstance(error, _PERMANENT)
        return super().is_transient(error)

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    @property
    def _engine(self) -> sa.Engine:
        return cast("SqlCatalog", self._catalog).engine

    def _has_sql_catalog(self) -> bool:
        return sa.inspect(self._engine).has_table(_CATALOG_TABLE)

    def _append(
        self, files: list[manifest.DataFile], spec_id: int, counters: dict[str, int], lineage: str
    ) -> None:
        # The table may have a newer partitioning by now. A manifest names the one that it uses.
        with self._transaction(counters, default_spec_id=spec_id) as transaction:
            update = transaction.update_snapshot(_as_text(counters) | {_LINEAGE: lineage})
            merges = self._table.properties.get(TableProperties.MANIFEST_MERGE_ENABLED) == "true"
            with update.merge_append() if merges else update.fast_append() as snapshot:
                for file in files:
                    snapshot.append_data_file(file)

    def _expire_snapshots(self) -> None:
        """Expire old snapshots, a tenth at a time, if the table asks for it.

        Tagged ones stay, and so do all files.
        """
        if (keep := self.counter(_SNAPSHOTS_TO_KEEP) or 0) <= 0:
            return
        named = {ref.snapshot_id for ref in self._table.refs().values()}
        times = sorted(
            s.timestamp_ms for s in self._table.snapshots() if s.snapshot_id not in named
        )
        age_ms = int(self._table.properties.get(_LEAST_SNAPSHOT_AGE, _DEFAULT_LEAST_AGE_MS))
        keep = max(keep, len(times) - bisect.bisect(times, time.time() * 1000 - age_ms))
        if len(times) > keep * 1.1:
            oldest_kept = datetime.fromtimestamp(times[-keep] / 1000, UTC)
            with self.raising_conflicts():
                self._table.maintenance.expire_snapshots().older_than(oldest_kept).commit()

    def _location_of(self, path: str) -> str:
        return self._table.location_provider().new_data_location(path)

    def _files(self) -> Iterator[manifest.DataFile]:
        snapshot, io = self._table.current_snapshot(), self._table.io
        for listed in snapshot.manifests(io) if snapshot else ():
            yield from (entry.data_file for entry in listed.fetch_manifest_entry(io))

    @contextlib.contextmanager
    def _transaction(self, counters: dict[str, int], **assumed: Any) -> Iterator[Transaction]:
        """A transaction that also sets these counters, and is not retried.

        What is `assumed` of the metadata holds for this handle only, and is never stored.
        """
        table = self._table
        check_features(table.metadata)
        # pyiceberg's own retry would not look at the marker again, and would add files twice.
        properties = table.properties | {TableProperties.COMMIT_NUM_RETRIES: "0"}
        # It also copies the metadata some 15 times, and needs none of the history.
        current = table.current_snapshot()
        assumed |= {"snapshots": [current] if current else [], "snapshot_log": []}
        table.metadata = table.metadata.model_copy(update={"properties": properties, **assumed})
        with self.raising_conflicts(), table.transaction() as transaction:
            yield transaction
            transaction.set_properties(_as_text(counters))


def _as_text(counters: dict[str, int]) -> dict[str, str]:
    return {name: str(value) for name, value in counters.items()}


def _spec(fields: Sequence[PartitionField], schema: Schema) -> partitioning.PartitionSpec:
    ids, made = {column.name: column.field_id for column in schema.fields}, []
    for number, field in enumerate(fields, partitioning.PARTITION_FIELD_ID_START):
        size = "" if field.size is None else f"[{field.size}]"
        name = field.column if field.transform == IDENTITY else f"{field.column}_{field.transform}"
        transform = parse_transform(field.transform + size)
        made.append(partitioning.PartitionField(ids[field.column], number, transform, name))
    return partitioning.PartitionSpec(*made)


def _rolled_back(table: Table, scope: Scope) -> list[manifest.DataFile]:
    """This lineage's files that were added by snapshots which the main branch no longer has.

    A rollback leaves the table's properties, and so our count of files, as they are. Each of our
    snapshots has that count in its summary too, so the two then differ.
    """
    name = markers.file_count_name(scope.owner)
    if (count := table.properties.get(name)) is None:
        return []
    by_id = {each.snapshot_id: each for each in table.snapshots()}
    main = list(_ancestry(by_id, table.metadata.current_snapshot_id))
    kept = next((each for each in main if _summary_value(each, name)), None)
    if kept and _summary_value(kept, name) == count:
        return []
    # Version 0.1 noted nothing, so then the last snapshot that was ever current stands in for ours.
    logged = (by_id.get(entry.snapshot_id) for entry in table.history())
    ours = [each for each in by_id.values() if _summary_value(each, name)] or list(
        filter(None, logged)
    )
    last = max(ours, key=lambda each: (each.sequence_number, each.timestamp_ms), default=None)
    on_main = {each.snapshot_id for each in main} | {main[-1].parent_snapshot_id if main else None}
    ancestry = _ancestry(by_id, last.snapshot_id if last else None)
    abandoned = [each for each in ancestry if each.snapshot_id not in on_main]
    if not abandoned or (fork := abandoned[-1].parent_snapshot_id) not in on_main:
        if kept and _summary_value(kept, _LINEAGE) == scope.lineage:
            raise RolledBack  # The snapshots that held the missing files have expired.
        return []
    ids = [each.snapshot_id for each in main]
    since = main[: ids.index(fork)] if fork in ids else main
    held = {file.file_path for file in _added(table, since)}
    return [
        file
        for file in _added(table, abandoned)
        if markers.is_named(file.file_path, scope.owner, scope.lineage)
        and file.file_path not in held
    ]


def _ancestry(by_id: Mapping[int, Snapshot], start: int | None) -> Iterator[Snapshot]:
    while start is not None and (snapshot := by_id.get(start)):
        yield snapshot
        start = snapshot.parent_snapshot_id


def _summary_value(snapshot: Snapshot, name: str) -> str | None:
    return None if snapshot.summary is None else snapshot.summary[name]


def _added(table: Table, snapshots: Iterable[Snapshot]) -> Iterator[manifest.DataFile]:
    for snapshot in snapshots:
        for listed in snapshot.manifests(table.io):
            if listed.added_snapshot_id == snapshot.snapshot_id:
                for entry in listed.fetch_manifest_entry(table.io):
                    if entry.status == manifest.ManifestEntryStatus.ADDED:
                        yield entry.data_file
