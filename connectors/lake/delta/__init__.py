"""The `delta` connector, which appends to Delta Lake tables."""

from tailrace.connectors import Connector
from tailrace.connectors.lake.delta.sink import DeltaSink

connector = Connector(sink=DeltaSink, summary="Appends to a Delta Lake table, exactly once.")
