"""The sink whose commits turn events into instances."""

import math
import threading
import time
from functools import cached_property

import pyarrow as pa

from tailrace.connectors import Parcel, ParcelWriter, Scope, StagedSink, Writer
from tailrace.connectors.formats.value_text import json_objects
from tailrace.protos import workflow_tables_pb2 as pb
from tailrace.workflows.connector.client import HasClient, WorkflowClient, WorkflowOptions

_REFRESH_SECONDS, _STALE_SECONDS = 0.05, 0.5


class WorkflowSink(HasClient, StagedSink[WorkflowOptions]):
    """Stages events, and starts an instance for each once its checkpoint is complete."""

    options_model = WorkflowOptions
    # Each is one transaction, which consumers wait behind.
    parcel_bytes, parcel_rows = 2 << 20, 5000

    def open(self, scope: Scope, writer: int) -> Writer:
        self.client.call("Define", pb.DefineRequest(definition_json=self.options.definition))
        return _BoundedWriter(self, self.writer_name(scope, writer))

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch({"event": json_objects(batch)})

    def publish(self, parcel: Parcel, rows: pa.Table) -> None:
        self._start(parcel, rows["event"].to_pylist())

    def is_published(self, parcel: Parcel) -> bool:
        return self._start(parcel, [])

    def room(self) -> int:
        return self._gauge.room()

    @cached_property
    def _gauge(self) -> "_Gauge":
        return _Gauge(self.client, writer="")

    def earlier_output(self, scope: Scope) -> str | None:
        held = self.client.call("Backlog", pb.BacklogRequest()).held
        return f"{held:,} instance{'s' * (held > 1)} in flight" if held else None

    def remove_earlier_output(self, scope: Scope) -> None:
        self.client.call("Remove", pb.RemoveRequest())

    def _start(self, parcel: Parcel, events: list[str]) -> bool:
        request = pb.StartRequest(
            writer=parcel.writer,
            writer_attempt=parcel.attempt,
            parcel=parcel.number,
            events_json=events,
        )
        return bool(self.client.call("Start", request).is_started)


class _Gauge:
    """How many more events the backlog has room for, counting those that a writer has staged."""

    def __init__(self, client: WorkflowClient, writer: str) -> None:
        self.written = 0
        self._request = pb.BacklogRequest(writer=writer)
        self._client = client
        self._backlog = pb.BacklogResponse()
        self._asked_at = -math.inf
        self._asking = threading.Lock()

    def room(self) -> int:
        with self._asking:
            is_low = 2 * self._room() <= self._backlog.share
            # Behind a shuffle, its sources may be filling the backlog through other writers.
            patience = _REFRESH_SECONDS if is_low else _STALE_SECONDS
            if time.monotonic() > self._asked_at + patience:
                self._backlog = self._client.call("Backlog", self._request)
                self._asked_at = time.monotonic()
            return self._room()

    def _room(self) -> int:
        return max(int(self._backlog.started + self._backlog.share) - self.written, 0)


class _BoundedWriter(ParcelWriter):
    def __init__(self, sink: WorkflowSink, name: str) -> None:
        super().__init__(sink, name)
        self._gauge = _Gauge(sink.client, name)

    def write(self, batch: pa.RecordBatch) -> None:
        self._gauge.written += batch.num_rows
        super().write(batch)

    def room(self) -> int:
        return self._gauge.room()

    @property
    def is_full(self) -> bool:
        return super().is_full or not self.room()
