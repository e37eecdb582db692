"""The connector that the compiler uses for CREATE WORKFLOW. A script cannot name it.

Its sink's commits turn events into instances. Its source reads the completed instances, which are
deleted once a checkpoint has them. Both call their controller over gRPC.
"""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import grpc
import pyarrow as pa
from pydantic import Field

from tailrace.connectors import (
    Chunk,
    Connector,
    NoRows,
    Options,
    Parcel,
    ParcelWriter,
    Reader,
    RetryableError,
    Runtime,
    Scope,
    Source,
    Split,
    StagedSink,
    TailraceError,
    Writer,
    batch_of,
)
from tailrace.connectors.formats.value_text import json_objects
from tailrace.dataflow.network.rpc import bearer
from tailrace.protos import workflow_tables_pb2 as pb
from tailrace.protos.workflow_tables_pb2_grpc import WorkflowTablesStub

_TIMEOUT_SECONDS = 60.0
_LASTING = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.FAILED_PRECONDITION)
_REFRESH_SECONDS, _STALE_SECONDS = 0.05, 0.5
_TIME = pa.timestamp("us")
# Each column, with its field in an answer.
_COLUMNS = {
    "instance_id": ("instance_ids", pa.string()),
    "event": ("events_json", pa.string()),
    "outputs": ("outputs_json", pa.string()),
    "started_at": ("started_us", _TIME),
    "completed_at": ("completed_us", _TIME),
}


class WorkflowOptions(Options):
    """The options that the compiler writes for a workflow's two tables."""

    definition: str = Field("", description="For the sink.")
    bounded: bool = Field(False, description="For the source: whether the workflow's input is.")


class WorkflowClient:
    """Makes gRPC calls about one workflow, to the controller that deployed this attempt."""

    def __init__(self, runtime: Runtime, workflow: str) -> None:
        assert runtime.controller is not None
        scope = runtime.scope
        self.caller = pb.WorkflowCaller(
            pipeline=scope.owner, attempt=scope.attempt, workflow=workflow
        )
        self._channel = runtime.controller.channel()
        self._stub = WorkflowTablesStub(self._channel)
        self._metadata = [("authorization", bearer(runtime.controller.token))]

    def call(self, method: str, request: Any) -> Any:
        request.caller.CopyFrom(self.caller)
        try:
            return getattr(self._stub, method)(request, _TIMEOUT_SECONDS, self._metadata)
        except grpc.RpcError as error:
            kind = TailraceError if error.code() in _LASTING else RetryableError
            raise kind(f"Workflow {self.caller.workflow}: {error.details()}") from None

    def close(self) -> None:
        self._channel.close()


class HasClient:
    """A mix-in that gives a source or sink a `client`, which connects at its first use."""

    runtime: Runtime
    table: Any

    @cached_property
    def client(self) -> WorkflowClient:
        return WorkflowClient(self.runtime, self.table.name)

    def close(self) -> None:
        if "client" in vars(self):
            self.client.close()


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


class WorkflowSource(HasClient, Source[WorkflowOptions]):
    """Reads a workflow's completed instances, in the order of their completion."""

    options_model = WorkflowOptions
    metadata_types: Mapping[str, pa.DataType] = {"completed_at": _TIME}
    event_time_metadata = "completed_at"
    polls_block = False
    # A read gives one page, so what gathers unpolled must fit in one to make the next checkpoint.
    longest_rest_seconds = 0.5
    _acknowledged = b""

    @property
    def bounded(self) -> bool:
        return self.options.bounded

    def infer_schema(self) -> pa.Schema:
        stored = (name for name in _COLUMNS if name not in self.metadata_types)
        return pa.schema((name, _COLUMNS[name][1]) for name in stored)

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        if not known:
            return [Split("0", b"")]
        if not all(split.finished for split in known):
            return []
        # A finished split is never read again, so each later run needs another.
        return [Split(str(len(known)), _latest(known).position)]

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        return _Reader(self.client, split.position, [*columns, *metadata])

    def acknowledge(self, splits: Sequence[Split]) -> None:
        if (position := _latest(splits).position) != self._acknowledged:
            after = pb.WorkflowPlace.FromString(position)
            self.client.call("Acknowledge", pb.ReadRequest(after=after))
            self._acknowledged = position

    def forget(self) -> None:
        if self.runtime.controller is not None:  # A deleted pipeline's rows go with its own.
            self.client.call("Remove", pb.RemoveRequest(definition=True))


def _latest(splits: Sequence[Split]) -> Split:
    return max(splits, key=lambda split: int(split.id))


class _Reader(Reader):
    def __init__(self, client: WorkflowClient, position: bytes, names: list[str]) -> None:
        self._client = client
        self._after = pb.WorkflowPlace.FromString(position)
        self._names = names

    def poll(self, max_records: int) -> Chunk | NoRows:
        request = pb.ReadRequest(after=self._after, max_instances=max_records)
        found = self._client.call("Read", request)
        if not found.instance_ids:
            return NoRows.ENDED if found.has_ended else NoRows.CAUGHT_UP
        self._after = pb.WorkflowPlace.FromString(found.reached.SerializeToString())

        def column(name: str) -> pa.Array:
            field, kind = _COLUMNS[name]
            return pa.array(getattr(found, field)[:], kind)

        schema = pa.schema((name, _COLUMNS[name][1]) for name in self._names)
        batch = batch_of([column(name) for name in self._names], schema, len(found.instance_ids))
        return Chunk(
            batch,
            lambda records: (column("instance_id").take(records), column("outputs").take(records)),
        )

    def position(self) -> bytes:
        return bytes(self._after.SerializeToString())


connector = Connector(source=WorkflowSource, sink=WorkflowSink)
