"""A set's rejects: its replicas', and those that replicas left to it when they were removed."""

from collections.abc import Iterator
from itertools import chain

from tailrace.controller.checkpoints.state_folder import StateFolder
from tailrace.controller.checkpoints.storage import json_lines_in
from tailrace.controller.replicas.store import find_replicas
from tailrace.controller.store.rows import StoredPipeline
from tailrace.dataflow.storage import paths
from tailrace.dataflow.storage.folder import Folder


def keep_rejects(folder: StateFolder, replica_set: StoredPipeline, replica_id: str) -> None:
    """Copy the rejects of a replica that is about to be deleted to its set's folder."""
    lines = folder.archive(folder.store(replica_id).read()).reject_lines()
    if (first := next(lines, None)) is not None:
        _kept_rejects(folder, replica_set).write(f"{replica_id}.json", chain([first], lines))


def reject_lines(folder: StateFolder, stored: StoredPipeline) -> Iterator[bytes]:
    """Yield the committed rejects of a pipeline or a replica set, as JSON lines."""
    if stored.desired_state is None:
        yield from folder.archive(stored).reject_lines()
        return
    present = find_replicas(folder.database, stored)
    yield from json_lines_in(_kept_rejects(folder, stored), except_stems=present)
    for replica in present.values():
        yield from folder.archive(replica).reject_lines()


def _kept_rejects(folder: StateFolder, replica_set: StoredPipeline) -> Folder:
    url = replica_set.record.settings.checkpoint_url
    return paths.rejects(folder.archive(replica_set).folder_in(url))
