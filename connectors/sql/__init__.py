"""Tables in PostgreSQL and SQLite."""

from tailrace.connectors import Connector
from tailrace.connectors.sql.sink import SqlSink
from tailrace.connectors.sql.source import SqlSource

connector = Connector(
    source=SqlSource,
    sink=SqlSink,
    summary="PostgreSQL and SQLite tables: snapshots, lookups, exactly-once inserts and upserts.",
)
