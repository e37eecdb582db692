"""The folders of one lineage in checkpoint storage."""

MANIFESTS = "manifests"
STATE = "state"
REJECTS = "rejects"
