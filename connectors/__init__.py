"""The plugin API. Built-in connectors use these names and `formats`, as any plugin would."""

from tailrace.connectors.lookup import IndexedRows, Lookup
from tailrace.connectors.registry import Connector
from tailrace.connectors.sink import Scope, Sink, Writer
from tailrace.connectors.source import (
    Chunk,
    Indices,
    NoRows,
    Problems,
    Reader,
    RowRecords,
    Source,
    Split,
)
from tailrace.connectors.table import Duration, Moment, Options, Size, Table, since_1970_us
from tailrace.dataflow.changelog import WEIGHT
from tailrace.dataflow.errors import (
    OptionError,
    OutputClosedError,
    RetryableError,
    TailraceError,
    UsageError,
)
from tailrace.dataflow.schemas import batch_of
from tailrace.dataflow.standard_output import results_descriptor
from tailrace.dataflow.storage import (
    Folder,
    make_folder,
    naming_errors,
    open_filesystem,
    sync_folder,
)

__all__ = [
    "WEIGHT",
    "Chunk",
    "Connector",
    "Duration",
    "Folder",
    "IndexedRows",
    "Indices",
    "Lookup",
    "Moment",
    "NoRows",
    "OptionError",
    "Options",
    "OutputClosedError",
    "Problems",
    "Reader",
    "RetryableError",
    "RowRecords",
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
    "results_descriptor",
    "since_1970_us",
    "sync_folder",
]
