"""Changes that cannot be applied to the rows that a table holds."""

import time

import numpy as np
import pyarrow as pa

from tailrace.connectors.formats.value_text import reject_json
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.changes.revisions import NO_PARTITION, Revisions
from tailrace.dataflow.errors import RowError
from tailrace.dataflow.kernels.buffers import Int64s, column_of, numbers
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.dataflow.text import shorten
from tailrace.protos.plan_pb2 import CdcMaterializer, Node, Revising, Source
from tailrace.worker.operators.base import Context
from tailrace.worker.state.layout import Layout, by_place

PATIENCE_SECONDS = 15.0


class Unapplied:
    """Refuses changes by their table's `bad_data`, after holding those that may only be early.

    A change from a partitioned log waits, because the one that it follows may still be unread in
    another partition. It is refused once nothing older has come for a while, or the input ends.
    """

    def __init__(self, node: Node, spec: Revising, context: Context, key_count: int) -> None:
        self._spec, self._context = spec, context
        self._names = schema_from_bytes(node.schema).names[:-1]
        # After the row and its revision: the reason, its place in the queue, and its own weight.
        kinds = [*context.input_types(), pa.string(), pa.int64(), pa.int64()]
        layout = Layout(by_place(kinds, weighted=True), key_count)
        self._table = context.store.table(node.state.name, layout, "waiting")
        self._saved = Changes.of(self._table.scan(), weighted=True)
        *columns, self._reasons, _, weights = self._saved.take(
            np.argsort(numbers(self._saved.columns[-2]))
        ).columns
        self._waiting = Changes(columns, numbers(weights))
        self._is_saved, self._hopeful_at = True, time.monotonic()

    def release(self, arrived: Changes) -> Changes:
        """The waiting changes, in order, to be tried again with those that have arrived."""
        waiting = self._waiting
        if not len(waiting) or _logged(arrived).min() <= _logged(waiting).max():
            self._hopeful_at = time.monotonic()
        if len(waiting):
            self._wait(waiting.take(np.arange(0)), self._reasons[:0])
        return waiting

    def add(self, changes: Changes, reasons: pa.Array) -> None:
        if not len(changes):
            return
        if Revisions(changes.columns[-1])["partition"][0] == NO_PARTITION:
            self.refuse(changes, reasons)
        else:
            waiting = Changes.together(self._waiting, changes)
            self._wait(waiting, pa.concat_arrays([self._reasons, reasons]))

    def settle(self, *, is_final: bool) -> None:
        """Refuse those that have waited long enough, and store the others for a checkpoint."""
        waiting = self._waiting
        if len(waiting) and (is_final or time.monotonic() - self._hopeful_at > PATIENCE_SECONDS):
            self.refuse(waiting, self._reasons)
            self._wait(waiting := waiting.take(np.arange(0)), self._reasons[:0])
        if not self._is_saved:
            marks = (
                column_of(each, pa.int64()) for each in (np.arange(len(waiting)), waiting.weights)
            )
            rows = Changes([*waiting.columns, self._reasons, *marks], np.ones_like(waiting.weights))
            difference = Changes.together(-self._saved, rows)
            self._table.insert(difference.to_batch(self._table.layout.schema))
            self._saved, self._is_saved = rows, True

    def refuse(self, changes: Changes, reasons: pa.Array) -> None:
        rows = pa.record_batch(list(changes.columns[: len(self._names)]), self._names)
        if not self._names:  # The query reads no column.
            rows = pa.record_batch({"weight": changes.weights})
        advice = "To go on without it, give the table bad_data = 'reject'"
        fail_or_reject(self._spec, self._context, rows, reasons, advice)

    def _wait(self, changes: Changes, reasons: pa.Array) -> None:
        self._waiting, self._reasons, self._is_saved = changes, reasons, False


def fail_or_reject(
    spec: Revising | CdcMaterializer,
    context: Context,
    rows: pa.RecordBatch,
    reasons: pa.Array,
    advice: str,
) -> None:
    """Treat changes that cannot be applied as their table's `bad_data` says."""
    if spec.bad_data == Source.FAIL:
        raise RowError(
            f"A change of table {spec.table} cannot be applied. {reasons[0]}.\n"
            f"  The row: {shorten(reject_json(rows.slice(0, 1))[0].as_py())}\n  {advice}."
        )
    context.reject("bad_data", rows, reasons)


def _logged(changes: Changes) -> Int64s:
    return Revisions(changes.columns[-1])["logged_us"]
