"""The `iceberg` connector, which appends to Apache Iceberg tables."""

from tailrace.connectors import Connector
from tailrace.connectors.lake.iceberg.sink import IcebergSink

connector = Connector(sink=IcebergSink, summary="Appends to an Iceberg table, exactly once.")
