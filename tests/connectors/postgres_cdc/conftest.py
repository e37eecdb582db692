import pytest

from support.connectors.postgres_cdc import db, shared_database, start  # noqa: F401
from tailrace.connectors.postgres_cdc import reader


@pytest.fixture
def watchful(monkeypatch):
    """Readers look at the catalog at every poll."""
    monkeypatch.setattr(reader, "CATALOG_SECONDS", 0)
    monkeypatch.setattr(reader, "CATALOG_LOAD", float("inf"))
