"""Drives a filesystem sink as the engine does, and reads its files back without Tailrace."""

import tempfile
import uuid
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

from tailrace.connectors import Folder, Scope, Table
from tailrace.connectors.api.registry import parse_options
from tailrace.connectors.filesystem.sink.sink import FileSink

SCOPE = Scope(owner="a1", lineage="b1", attempt=2)
ROLLING = {"rolling_policy.interval": "1 hour"}


def file_sink(path, schema, options=None, primary_key=(), changes=False, **more_options):
    """Its `refused` lists the rows that it rejects, each with the reason."""
    written = {"path": str(path), "format": "json", **(options or {}), **more_options}
    table = Table("t", schema, "/", primary_key, changes)
    sink = FileSink(parse_options(FileSink.options_model, written), table)
    sink.refused = []
    sink.reject = lambda rows, details: sink.refused.extend(
        zip(rows.to_pylist(), details.to_pylist(), strict=True)
    )
    return sink


def commit(sink, tickets):
    for ticket in tickets:
        sink.commit(ticket)


def write_all(sink, *checkpoints, scope=SCOPE):
    """Each is a batch or a list of them. The pipeline stops at the last."""
    writer = sink.open(scope, 0)
    for number, batches in enumerate(checkpoints, 1):
        for batch in [batches] if isinstance(batches, pa.RecordBatch) else batches:
            writer.write(batch)
        commit(sink, writer.prepare(number))
    commit(sink, writer.deferred())
    writer.close()


def all_files(url):
    """Hidden ones too, from the folder and in order."""
    folder = Folder(str(url))
    return sorted(path[len(folder.path) + 1 :] for path in folder.filesystem.find(folder.path))


def committed_files(url):
    return [name for name in all_files(url) if not name.startswith(".")]


def query_files(url, select, reader, pattern):
    """DuckDB's answer over the files that match. Those on S3 are fetched first, hidden ones too."""
    folder = Folder(str(url))
    with tempfile.TemporaryDirectory() as copy:
        for name in [] if folder.is_local else all_files(url):
            Path(copy, name).parent.mkdir(parents=True, exist_ok=True)
            Path(copy, name).write_bytes(folder.read(name))
        root = Path(folder.path if folder.is_local else copy)
        if not any(root.glob(pattern)):
            return []
        files = reader.format(f"'{root / pattern}'")
        return duckdb.cursor().sql(f"SELECT {select} FROM {files}").fetchall()


@pytest.fixture(params=["local", "s3"])
def url(request, tmp_path):
    """Of a sink's folder, which is not there yet."""
    if request.param == "memory":  # Stands for the fsspec filesystems that are neither.
        return f"memory://{uuid.uuid4().hex}/out"
    parent = tmp_path if request.param == "local" else request.getfixturevalue("s3_bucket")
    return f"{parent}/out"
