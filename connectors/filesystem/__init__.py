"""Files at any fsspec URL."""

from tailrace.connectors import Connector
from tailrace.connectors.filesystem.sink import FileSink
from tailrace.connectors.filesystem.source import FileSource

connector = Connector(source=FileSource, sink=FileSink)
