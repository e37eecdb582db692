"""A pipeline's folder in checkpoint storage."""

import hashlib

from tailrace.dataflow.storage.folder import Folder


def manifests(pipeline: Folder, lineage: str) -> Folder:
    """The folder of a lineage's manifests."""
    return pipeline / lineage / "manifests"


def state(pipeline: Folder, lineage: str) -> Folder:
    """The folder of a lineage's state files."""
    return pipeline / lineage / "state"


def rejects(pipeline: Folder) -> Folder:
    """The folder of a pipeline's rejects. It is in no lineage, since rejects outlive a rewind."""
    return pipeline / "rejects"


def backfill(pipeline: Folder, backfill_id: str) -> Folder:
    """The folder of a backfill, which is laid out as a pipeline's is."""
    return pipeline / f"backfill-{backfill_id}"


def table_url(pipeline_url: str, side: str, name: str) -> str:
    """The folder for a connector's own files, which outlive a rewind as unread events must."""
    digest = hashlib.sha256(name.lower().encode()).hexdigest()[:16]
    return f"{pipeline_url.rstrip('/')}/tables/{side}-{digest}"
