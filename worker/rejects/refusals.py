"""Handles the rows that a sink's destination refuses: they fail the pipeline, or are kept."""

import hashlib
import logging
from collections import Counter
from dataclasses import replace
from typing import NoReturn

import pyarrow as pa

from tailrace.connectors import Scope
from tailrace.connectors.formats.encoders import JsonEncoder
from tailrace.connectors.formats.value_text import reject_json
from tailrace.connectors.support.part_names import published_name
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.storage.folder import Folder
from tailrace.dataflow.text import count_rows, shorten
from tailrace.protos.checkpoint_pb2 import Ticket
from tailrace.worker.rejects.policy import REJECTS_SCHEMA, derived_rejects

logger = logging.getLogger(__name__)


def fail_for(table: str, rows: pa.RecordBatch, details: pa.Array) -> NoReturn:
    raise TailraceError(
        f"Table {table} cannot take a row: {shorten(str(details[0]))}\n"
        f"  The row: {shorten(str(reject_json(rows[:1])[0]))}\n"
        "  Mend the cause and run again, or give the table bad_data = 'reject' to set such "
        "rows aside."
    )


def keep_at_commit(
    rejects: Folder | None,
    scope: Scope,
    ticket: Ticket,
    seen: Counter[bytes],
    rows: pa.RecordBatch,
    details: pa.Array,
) -> None:
    """Write rows refused in a commit straight to `rejects`, or drop them if that is None.

    `seen` counts what this commit of the ticket has kept, as equal rows may come again.
    """
    if rejects is not None:
        kept = derived_rejects(ticket.sink, "bad_data", rows, details)
        # The name depends on the ticket and the rows alone, so a repeated commit adds nothing.
        digest = hashlib.sha256(ticket.payload)
        digest.update(b"".join(JsonEncoder(rows.schema).encode(rows)))
        seen[digest.digest()] += 1
        digest.update(b"%d" % seen[digest.digest()])
        number = int.from_bytes(digest.digest()[:8])
        name = published_name(replace(scope, attempt=0), ticket.checkpoint, number, "json")
        rejects.write(name, JsonEncoder(REJECTS_SCHEMA).encode(kept))
    fate = "dropped" if rejects is None else "kept among the rejects"
    logger.warning("Table %s refused %s, now %s.", ticket.sink, count_rows(len(rows)), fate)
