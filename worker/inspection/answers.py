"""The list of tables and positions, and a query's result, as the REST API's JSON."""

import base64
import json
import time
from typing import Any

import pyarrow as pa

from tailrace.connectors import Source, Split
from tailrace.connectors.api.registry import stored_connector
from tailrace.connectors.formats.encoders import ENCODERS
from tailrace.dataflow import times
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.messages.inspection import Format
from tailrace.protos.checkpoint_pb2 import Manifest, SplitState
from tailrace.protos.plan_pb2 import ConnectorTable
from tailrace.worker.inspection.database import MAX_RESULT_BYTES, Database, too_large


def listing(manifest: Manifest, database: Database, seconds: float) -> bytes:
    """List the tables and positions. Rows are counted for `seconds` in all, small tables first."""
    deadline = time.monotonic() + seconds
    columns = {name: database.columns(name) for name in database.tables}
    by_size = sorted(database.tables, key=lambda name: database.tables[name].size_bytes)
    counts = {name: database.count(name, deadline - time.monotonic()) for name in by_size}
    tables = [
        {
            "name": name,
            "description": table.holds,
            "columns": [{"name": column, "type": kind} for column, kind in columns[name]],
            "rows": counts[name],
            "bytes": table.size_bytes,
        }
        for name, table in database.tables.items()
    ]
    sources = read_positions(manifest)
    answer = {"checkpoint": manifest.checkpoint, "tables": tables, "sources": sources}
    return json.dumps(answer).encode()


def result(manifest: Manifest, rows: pa.Table, form: Format) -> bytes:
    """Encode a query's result, with its rows as JSON or as Arrow."""
    columns = [{"name": field.name, "type": duck.type_name(field.type)} for field in rows.schema]
    head = json.dumps({"checkpoint": manifest.checkpoint, "columns": columns}).encode()[:-1]
    if form == "arrow":
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, rows.schema) as writer:
            writer.write_table(rows)
        return b'%s, "arrow": "%s"}' % (head, base64.b64encode(stream.getvalue()))
    encoder, lines = ENCODERS["json"](rows.schema), bytearray()
    for batch in rows.to_batches():
        lines += b"".join(encoder.encode(batch))
        if len(lines) > MAX_RESULT_BYTES:  # Each row repeats the columns' names.
            raise too_large()
    return b'%s, "rows": [%s]}' % (head, lines.rstrip().replace(b"\n", b","))


def read_positions(manifest: Manifest) -> list[dict[str, Any]]:
    """Describe how far each split of a checkpoint's sources has been read."""
    tables = {
        node.source.state_name: node.source.table
        for node in manifest.plan.nodes
        if node.HasField("source")
    }
    splits = [
        {
            "table": table.name,
            "connector": table.connector,
            "split": split.id,
            "position": _position(table, split),
            "watermark": _watermark(split),
            "finished": split.finished,
        }
        for part in manifest.snapshot.sources
        if (table := tables.get(part.state_name))
        for split in part.splits
    ]
    return sorted(splits, key=lambda each: (each["table"], each["split"]))


def _watermark(split: SplitState) -> str | None:
    is_time = times.EARLIEST <= split.watermark_us <= times.LATEST
    has_time = is_time and split.HasField("watermark_us")
    return times.format_time(split.watermark_us) if has_time else None


def _position(table: ConnectorTable, split: SplitState) -> object:
    kind = stored_connector(table).source or Source
    return kind.describe_position(Split(split.id, split.position, split.finished))
