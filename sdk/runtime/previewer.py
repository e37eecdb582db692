"""The process that runs one preview for a server: `-m tailrace.runtime.previewer`."""

import contextlib
import os
import resource
import shutil
import signal
import sys
import threading

import numpy as np
import pyarrow as pa

from tailrace.connectors import Table
from tailrace.connectors.formats.encoders import JsonEncoder
from tailrace.controller.protocol.records import Settings
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.messages.preview import (
    MAX_BYTES,
    Changed,
    End,
    Ending,
    Heading,
    Message,
    PreviewColumn,
    PreviewOrder,
)
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.dataflow.process.handles import handle_for
from tailrace.dataflow.process.standard_output import reserve_for_results, results_descriptor
from tailrace.protos.plan_pb2 import ConnectorTable, Plan
from tailrace.runtime.blocking import BlockingRuntime
from tailrace.runtime.memory_tables import reading, redirect, writing_to
from tailrace.workflows.definition import CONNECTOR, workflows_of

_PROCESS_BYTES = 2 << 30
# A barrier is what makes an aggregate over a long file show its results so far.
_CHECKPOINT_SECONDS = 1.0
_WIND_UP_SECONDS = 3.0


class _Output:
    """Sends rows to the server until they pass a limit, counting an updating table's net rows."""

    def __init__(self, max_rows: int, *, is_bounded: bool) -> None:
        self.ending: Ending | None = None
        self.is_over = threading.Event()
        self._rows_left, self._bytes_left = max_rows, MAX_BYTES
        self._is_bounded = is_bounded
        self._lock = threading.RLock()

    def end(self, ending: Ending) -> None:
        with self._lock:
            self.ending = self.ending or ending
        self.is_over.set()

    def is_full(self) -> bool:
        return self.ending is not None

    def take(self, table: Table, batch: pa.RecordBatch) -> None:
        changes = Changes.of(batch, weighted=table.changes)
        changes = changes.net() if table.changes else changes
        with self._lock:
            if self.ending:
                return
            # Retractions come first, so they are never cut.
            excess = np.maximum(np.cumsum(changes.weights) - self._rows_left, 0)
            kept = changes.weighing(changes.weights - np.minimum(excess, np.abs(changes.weights)))
            self._rows_left -= int(kept.weights.sum())
            is_cut = not self._send_rows(table, kept) or excess.any()
            # Input that ends may have exactly so many rows, and has then finished.
            if is_cut or not (self._rows_left or self._is_bounded):
                self.end("row_limit")

    def send(self, message: Message) -> None:
        with (
            self._lock,
            contextlib.suppress(BrokenPipeError),
            open(results_descriptor(), "wb", closefd=False) as output,
        ):
            output.write(message.model_dump_json().encode() + b"\n")

    def _send_rows(self, table: Table, changes: Changes) -> bool:
        """Send as many rows as fit, and return whether all did."""
        batch = pa.RecordBatch.from_arrays(list(changes.columns), schema=table.schema)
        text = bytearray()
        for piece in JsonEncoder(table.schema).encode(batch) if len(changes) else ():
            text += piece[: self._bytes_left - len(text)]
            if len(text) == self._bytes_left:
                break
        self._bytes_left -= len(text)
        if rows := text[: text.rfind(b"\n") + 1].decode().split("\n")[:-1]:
            weights = changes.weights[: len(rows)].tolist()
            self.send(Changed(table=table.name, rows=rows, weights=weights))
        return len(rows) == len(changes)


def _redirect_sinks(
    plan: Plan, output: _Output, handles: contextlib.ExitStack
) -> list[ConnectorTable]:
    """Leave the plan with no sink but the output. Return the tables to show."""
    plan.bare_select = True
    unread = {f"{name} (unread)" for name in workflows_of(plan)}
    key, shown = handles.enter_context(handle_for(writing_to(output))), []
    for node in plan.nodes:
        if node.HasField("sink"):
            redirect(node.sink.table, key)
            shown += [] if node.sink.table.name.lower() in unread else [node.sink.table]
        elif (table := node.source.table).connector == CONNECTOR:  # No instance completes.
            nothing = pa.RecordBatchReader.from_batches(schema_from_bytes(table.schema), [])
            redirect(table, handles.enter_context(handle_for(reading(nothing))))
            node.source.bounded = True
            del node.source.metadata[:]
    return shown


def _heading(table: ConnectorTable) -> Heading:
    columns = [
        PreviewColumn(name=each.name, type=_type_name(each.type))
        for each in schema_from_bytes(table.schema)
    ]
    return Heading(table=table.name, columns=columns, updating=table.changes)


def _type_name(kind: pa.DataType) -> str:
    return "TEXT" if kind == pa.string() else duck.type_name(kind)


def _preview(order: PreviewOrder) -> None:
    plan = Plan.FromString(order.plan)
    is_bounded = all(n.source.bounded for n in plan.nodes if n.HasField("source"))
    output = _Output(order.max_rows, is_bounded=is_bounded)

    def end_with_input(descriptor: int) -> None:
        os.read(descriptor, 1)
        output.end("time_limit")

    threading.Thread(target=end_with_input, args=[os.dup(0)], daemon=True).start()
    with contextlib.ExitStack() as handles:
        for table in _redirect_sinks(plan, output, handles):
            output.send(_heading(table))
        settings = Settings(
            plan,
            memory_bytes=_PROCESS_BYTES // 2,
            checkpoint_interval=_CHECKPOINT_SECONDS,
            max_restarts=0,
        )
        run = BlockingRuntime("query", settings, lambda: output.end("finished"), commits=False)
        run.start()
        output.is_over.wait()
        run.stop()
        run.join(_WIND_UP_SECONDS)
    assert output.ending
    error = run.error if output.ending != "row_limit" else None
    output.send(End(end="failed" if error else output.ending, error=error, warnings=run.left_out()))


def main() -> None:
    """Read a preview's order from standard input, run it, and write its messages."""
    order = PreviewOrder.model_validate_json(sys.stdin.buffer.readline())
    # Ends this process even if a function holds the GIL and the server has died.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.alarm(order.longest_seconds)
    with contextlib.suppress(ValueError):  # There is a lower limit already.
        resource.setrlimit(resource.RLIMIT_DATA, (_PROCESS_BYTES, _PROCESS_BYTES))
    reserve_for_results()
    try:
        _preview(order)
    finally:
        shutil.rmtree(order.folder, ignore_errors=True)


if __name__ == "__main__":
    main()
    os.killpg(os.getpid(), signal.SIGKILL)  # With any process that a function has started.
