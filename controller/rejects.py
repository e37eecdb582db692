"""Reading a pipeline's committed rejects."""

from collections.abc import Iterator

from tailrace.controller.archive import Archive
from tailrace.controller.store.pipelines import CheckpointRecord
from tailrace.dataflow import layout
from tailrace.dataflow.storage import naming_errors


def reject_lines(archive: Archive, latest: CheckpointRecord) -> Iterator[bytes]:
    """JSON lines, oldest checkpoint first."""
    folder = archive.lineage_folder(latest.url, latest.lineage) / layout.REJECTS
    for name in folder.names():
        if name.endswith(".json"):
            with (
                naming_errors("read", folder.url_of(name)),
                folder.filesystem.open(folder.path_of(name), "rb") as file,
            ):
                yield from file
