"""Reads a PostgreSQL table's rows, and then its changes, through logical replication."""

from tailrace.connectors import Connector
from tailrace.connectors.postgres_cdc.source import PostgresCdcSource

connector = Connector(
    source=PostgresCdcSource,
    summary="A PostgreSQL table: a snapshot and then its changes, exactly once.",
)
