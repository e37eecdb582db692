"""Finds the files that a rollback has taken out of an Iceberg table.

A rollback leaves the table's properties, and so our count of files, as they are. Each of our
snapshots has that count in its summary too, so the two then differ.
"""

from collections.abc import Iterable, Iterator, Mapping

from pyiceberg.manifest import DataFile, ManifestEntryStatus
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot

from tailrace.connectors import Scope
from tailrace.connectors.lake import markers
from tailrace.connectors.lake.destination import RolledBack

LINEAGE = "tailrace.lineage"


def rolled_back(table: Table, scope: Scope) -> list[DataFile]:
    """This lineage's files that were added by snapshots which the main branch no longer has."""
    name = markers.file_count_name(scope.owner)
    if (count := table.properties.get(name)) is None:
        return []
    by_id = {each.snapshot_id: each for each in table.snapshots()}
    main = list(_ancestry(by_id, table.metadata.current_snapshot_id))
    kept = next((each for each in main if _noted(each, name)), None)
    if kept and _noted(kept, name) == count:
        return []
    # Version 0.1 noted nothing, so then the last snapshot that was ever current stands in for ours.
    logged = (by_id.get(entry.snapshot_id) for entry in table.history())
    ours = [each for each in by_id.values() if _noted(each, name)] or list(filter(None, logged))
    last = max(ours, key=lambda each: (each.sequence_number, each.timestamp_ms), default=None)
    on_main = {each.snapshot_id for each in main} | {main[-1].parent_snapshot_id if main else None}
    ancestry = _ancestry(by_id, last.snapshot_id if last else None)
    abandoned = [each for each in ancestry if each.snapshot_id not in on_main]
    if not abandoned or (fork := abandoned[-1].parent_snapshot_id) not in on_main:
        if kept and _noted(kept, LINEAGE) == scope.lineage:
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


def _noted(snapshot: Snapshot, name: str) -> str | None:
    return None if snapshot.summary is None else snapshot.summary[name]


def _added(table: Table, snapshots: Iterable[Snapshot]) -> Iterator[DataFile]:
    for snapshot in snapshots:
        for listed in snapshot.manifests(table.io):
            if listed.added_snapshot_id == snapshot.snapshot_id:
                for entry in listed.fetch_manifest_entry(table.io):
                    if entry.status == ManifestEntryStatus.ADDED:
                        yield entry.data_file
