"""A pipeline's folder in checkpoint storage."""

import hashlib

from tailrace.dataflow.storage.folder import Folder


def manifests(pipeline: Folder, lineage: str) -> Folder:
    return pipeline / lineage / "manifests"


def state(pipeline: Folder, lineage: str) -> Folder:
    return pipeline / lineage / "state"


def rejects(pipeline: Folder) -> Folder:
    """Outside any lineage, since rejects outlive a rewind as any sink's rows do."""
    return pipeline / "rejects"


def table_url(pipeline_url: str, side: str, name: str) -> str:
    """A connector's own files. They too outlive a rewind, as events not yet read must."""
    digest = hashlib.sha256(name.lower().encode()).hexdigest()[:16]
    return f"{pipeline_url.rstrip('/')}/tables/{side}-{digest}"
