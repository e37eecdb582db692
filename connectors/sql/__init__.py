"""Reads, looks up and writes tables in PostgreSQL and SQLite.

`source` and `sink` are the same for every database. They use the interface in `database`, which
each folder in `dialects` implements.
"""

from tailrace.connectors import Connector
from tailrace.connectors.sql.sink.sink import SqlSink
from tailrace.connectors.sql.source.source import SqlSource

connector = Connector(
    source=SqlSource,
    sink=SqlSink,
    summary="PostgreSQL and SQLite tables: snapshots, lookups, exactly-once inserts and upserts.",
)
