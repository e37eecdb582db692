"""The list of tables and a query's result, as the REST API's JSON."""

import base64
import json
import time

import pyarrow as pa

from tailrace.connectors.formats.encoders import ENCODERS
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.messages.inspection import Format
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.worker.inspection.database import MAX_RESULT_BYTES, Database, too_large
from tailrace.worker.inspection.positions import read_positions


def listing(manifest: Manifest, database: Database, seconds: float) -> bytes:
    """Rows are counted for `seconds` in all, the smallest tables first."""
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
