"""The plugin API, which docs/plugins.md describes. The built-in connectors use it too."""

from tailrace.connectors.api.lookup import IndexedRows, Lookup
from tailrace.connectors.api.pruning import RowFilter, Statistics
from tailrace.connectors.api.push_source import ListeningSource, PushSource
from tailrace.connectors.api.reader import (
    Chunk,
    Edits,
    FetchingReader,
    History,
    Indices,
    NoRows,
    Problems,
    Reader,
    RowRecords,
    Split,
    Undecoded,
)
from tailrace.connectors.api.registry import Connector, require
from tailrace.connectors.api.retry import Backoff, OutageError, RetryPolicy
from tailrace.connectors.api.runtime import Runtime, Scope, failing_at_first_start
from tailrace.connectors.api.sink import Sink, SupportsCommit, SupportsReconcile, Writer
from tailrace.connectors.api.source import Source
from tailrace.connectors.api.staged import Parcel, ParcelWriter, StagedSink
from tailrace.connectors.api.table import Duration, Moment, Options, Size, Table, since_1970_us
from tailrace.connectors.api.tls import TlsOptions
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.changes.revisions import Flag, Revisions
from tailrace.dataflow.errors import (
    REBUILD,
    START_OVER,
    OptionError,
    OutputClosedError,
    RetryableError,
    TailraceError,
    UsageError,
)
from tailrace.dataflow.plan.schemas import batch_of
from tailrace.dataflow.process.standard_output import results_descriptor
from tailrace.dataflow.secrets.references import without_secrets
from tailrace.dataflow.storage.folder import (
    Folder,
    make_folder,
    naming_errors,
    open_filesystem,
    sync_folder,
)

__all__ = [
    "REBUILD",
    "START_OVER",
    "WEIGHT",
    "Backoff",
    "Chunk",
    "Connector",
    "Duration",
    "Edits",
    "FetchingReader",
    "Flag",
    "Folder",
    "History",
    "IndexedRows",
    "Indices",
    "ListeningSource",
    "Lookup",
    "Moment",
    "NoRows",
    "OptionError",
    "Options",
    "OutageError",
    "OutputClosedError",
    "Parcel",
    "ParcelWriter",
    "Problems",
    "PushSource",
    "Reader",
    "RetryPolicy",
    "RetryableError",
    "Revisions",
    "RowFilter",
    "RowRecords",
    "Runtime",
    "Scope",
    "Sink",
    "Size",
    "Source",
    "Split",
    "StagedSink",
    "Statistics",
    "SupportsCommit",
    "SupportsReconcile",
    "Table",
    "TailraceError",
    "TlsOptions",
    "Undecoded",
    "UsageError",
    "Writer",
    "batch_of",
    "failing_at_first_start",
    "make_folder",
    "naming_errors",
    "open_filesystem",
    "require",
    "results_descriptor",
    "since_1970_us",
    "sync_folder",
    "without_secrets",
]
