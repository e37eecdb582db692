"""The `filesystem` connector, which reads and writes files at any fsspec URL."""

from tailrace.connectors import Connector
from tailrace.connectors.filesystem.sink.sink import FileSink
from tailrace.connectors.filesystem.source.source import FileSource

connector = Connector(
    source=FileSource,
    sink=FileSink,
    summary="Files on local disk or at an fsspec URL, read and written exactly once.",
)
