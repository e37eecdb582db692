"""The plugin API. Built-in connectors use these names and `formats`, as any plugin would."""

from tailrace.connectors.registry import Connector
from tailrace.connectors.sink import Scope, Sink, Writer
from tailrace.connectors.source import Chunk, Indices, NoRows, Problems, Reader, Source, Split
from tailrace.connectors.table import Duration, Options, Size, Table
from tailrace.dataflow.errors import (
    OptionError,
    OutputClosedError,
    RetryableError,
    TailraceError,
    UsageError,
)
from tailrace.dataflow.schemas import batch_of
from tailrace.dataflow.storage import (
    Folder,
    make_folder,
    naming_errors,
    open_filesystem,
    sync_folder,
)

__all__ = [
    "Chunk",
    "Connector",
    "Duration",
    "Folder",
    "Indices",
    "NoRows",
    "OptionError",
    "Options",
    "OutputClosedError",
    "Problems",
    "Reader",
    "RetryableError",
    "Scope",
    "Sink",
    "Size",
    "Source",
    "Split",
    "Table",
    "TailraceError",
    "UsageError",
    "Writer",
    "batch_of",
    "make_folder",
    "naming_errors",
    "open_filesystem",
    "sync_folder",
]
