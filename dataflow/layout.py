"""A pipeline's folder in checkpoint storage."""

from tailrace.dataflow.storage import Folder


def manifests(pipeline: Folder, lineage: str) -> Folder:
    return pipeline / lineage / "manifests"


def state(pipeline: Folder, lineage: str) -> Folder:
    return pipeline / lineage / "state"


def rejects(pipeline: Folder) -> Folder:
    """Outside any lineage, since rejects outlive a rewind as any sink's rows do."""
    return pipeline / "rejects"
