"""Posts rows to a URL once their checkpoint is complete, at least once, with idempotency keys."""

import asyncio
import hashlib
import json
from collections import deque
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field

from tailrace.connectors import (
    Duration,
    Indices,
    OptionError,
    Parcel,
    Scope,
    StagedSink,
    Table,
    TailraceError,
)
from tailrace.connectors.formats.message_encoder import MessageEncoder
from tailrace.connectors.formats.message_options import MessageSinkOptions
from tailrace.connectors.formats.value_text import json_objects
from tailrace.connectors.web.endpoint import Endpoint, EndpointOptions
from tailrace.connectors.web.webhook.sender import Sender

# A crash repeats a whole parcel, and a commit must show progress within ten minutes.
_REQUESTS_IN_A_ROW = 16
_SENT = ".sent"
_BATCHING = b"batching"
_JSON = "application/json"
_CONTENT_TYPES = {"json": _JSON, "debezium_json": _JSON, "raw_string": "text/plain; charset=utf-8"}

RequestQueue = deque[Indices]
"""Requests that go one after another, each as the numbers of its rows."""


class Batching(NamedTuple):
    """How rows are put into requests, and so which idempotency keys they get."""

    size: int | None
    queues: int


class WebhookOptions(EndpointOptions, MessageSinkOptions):
    """The options of a `webhook` table."""

    batch_size: int | None = Field(
        None,
        ge=1,
        le=10_000,
        description="Send JSON arrays of up to this many rows. By default, a request is one row.",
    )
    concurrency: int = Field(
        8, ge=1, le=64, description="The most requests in flight, for each worker."
    )
    request_timeout: Duration = Field(
        timedelta(seconds=30), gt=timedelta(), description="The time limit of each request."
    )
    retry_timeout: Duration = Field(
        timedelta(minutes=1),
        description="After this long with no request getting through, the pipeline restarts.",
    )


class WebhookSink(StagedSink[WebhookOptions]):
    """Posts staged rows. Each is staged as its message, its key, and itself in case of a reject."""

    options_model = WebhookOptions
    identity_options = ()
    address_options = ("endpoint",)
    ticket_options = ("format",)

    def __init__(self, options: WebhookOptions, table: Table) -> None:
        super().__init__(options, table)
        self._endpoint = Endpoint(options, table)
        self._encoder = MessageEncoder(options, table)
        self._content_type = _CONTENT_TYPES.get(options.format, "application/octet-stream")
        if options.batch_size and self._content_type != _JSON:
            raise OptionError("batch_size", "A batch is a JSON array, so it needs a JSON format.")
        if "idempotency-key" in self._endpoint.headers:
            raise OptionError("headers", "The header Idempotency-Key is set by the connector.")
        self._is_ordered = table.changes or bool(table.primary_key)
        self._batching = Batching(options.batch_size, options.concurrency)
        # Only a keyed table's changes are netted, and so sure to spread over the queues.
        queues = options.concurrency if table.changes == bool(table.primary_key) else 1
        self.parcel_rows = _REQUESTS_IN_A_ROW * queues * (options.batch_size or 1)
        # The loop runs on the committing thread, from which warnings reach the pipeline's log.
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._sender: Sender | None = None

    @property
    def accepts_changes(self) -> bool:
        return self._encoder.writes_events

    def check(self) -> None:
        self._endpoint.check_reachable()
        self._encoder.check()

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        values, rows = self._encoder.encode(batch)
        key = list(self.table.primary_key)
        keys = json_objects(rows.select(key)) if key else pa.repeat("", len(rows))
        columns = [values.fill_null(b""), keys, rows.to_struct_array()]
        metadata = {_BATCHING: json.dumps(self._batching)}
        return pa.record_batch(columns, names=["message", "key", "row"], metadata=metadata)

    def publish(self, parcel: Parcel, rows: pa.Table) -> None:
        noted = (rows.schema.metadata or {}).get(_BATCHING)
        staged = Batching(*json.loads(noted)) if noted else self._batching
        options = self.options
        self._sender = sender = self._sender or Sender(
            self._endpoint, self._content_type, options.request_timeout, options.retry_timeout
        )
        taken = sender.taken_count
        try:
            self._deliver(sender, parcel, rows, staged)
        except TailraceError:
            # If the server takes none of the earlier batches, the edit is meant to fix that.
            if sender.taken_count > taken or staged.size == self._batching.size:
                raise
            self._deliver(sender, parcel, rows, self._batching)
        self.runtime.folder.write(parcel.id + _SENT, [])
        self.runtime.folder.delete(Parcel(parcel.writer, parcel.number - 1).id + _SENT)

    def is_published(self, parcel: Parcel) -> bool:
        sent = map(_parcel_of, filter(_is_marker, self.runtime.folder.names()))
        return any(each.writer == parcel.writer and each.number >= parcel.number for each in sent)

    def discard_staged(self, scope: Scope) -> None:
        """Delete earlier attempts' files, but keep the last markers: their commit may repeat."""
        folder = self.runtime.folder
        attempts = {name: int(name.split("-")[2]) for name in folder.names()}
        markers = [name for name in attempts if _is_marker(name)]
        own = [attempts[name] for name in markers if name.split("-")[1] == scope.lineage]
        for name, attempt in attempts.items():
            if attempt < (max(own, default=0) if _is_marker(name) else scope.attempt):
                folder.delete(name)

    def close(self) -> None:
        if self._sender:
            self._runner.run(self._sender.client.aclose())
        self._runner.close()
        self._sender = None

    def _deliver(self, sender: Sender, parcel: Parcel, rows: pa.Table, batching: Batching) -> None:
        options = self.options.model_copy(update={"batch_size": batching.size})
        delivery = _Delivery(sender, parcel, rows["message"], options, self._is_ordered)
        queues = self._queues(rows["key"].combine_chunks(), batching)
        while queues := [queue for queue in queues if queue]:
            if refused := sorted(self._runner.run(delivery.send(queues)).items()):
                numbers, reasons = zip(*refused, strict=True)
                bad = rows["row"].take(list(numbers)).combine_chunks()
                self.reject(pa.RecordBatch.from_struct_array(bad), pa.array(reasons))

    def _queues(self, keys: pa.Array, batching: Batching) -> list[RequestQueue]:
        """Cut rows into queues of requests. A key's changes share a queue, to stay in order."""
        size, count = batching.size or 1, batching.queues

        def requests(rows: Indices) -> list[Indices]:
            return np.split(rows, range(size, len(rows), size)) if len(rows) else []

        if not self._is_ordered:
            return [deque([request]) for request in requests(np.arange(len(keys)))]
        queues = np.asarray(keys.dictionary_encode().indices) % count
        return [deque(requests(np.flatnonzero(queues == queue))) for queue in range(count)]


class _Delivery:
    """The requests of one parcel."""

    def __init__(
        self,
        sender: Sender,
        parcel: Parcel,
        messages: pa.ChunkedArray,
        options: WebhookOptions,
        is_ordered: bool,
    ) -> None:
        self._sender = sender
        self._parcel = parcel
        self._messages = np.array(messages.to_pylist(), object)
        self._options = options
        self._is_ordered = is_ordered

    async def send(self, queues: list[RequestQueue]) -> dict[int, str]:
        """Send the queues, and return the refused rows with their reasons.

        Where order matters, a queue halts at a refused row, since the user may yet fix the cause.
        """
        refused: dict[int, str] = {}
        waiting = iter(queues)
        # One request finds out about wrong credentials or an outage as well as many would.
        if not self._sender.has_got_through and not await self._send_next(queues[0], refused):
            next(waiting)
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(self._options.concurrency):
                    tasks.create_task(self._send_queues(waiting, refused))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return refused

    async def _send_queues(self, waiting: Iterator[RequestQueue], refused: dict[int, str]) -> None:
        for queue in waiting:
            while queue and await self._send_next(queue, refused):
                pass

    async def _send_next(self, queue: RequestQueue, refused: dict[int, str]) -> bool:
        """Send a queue's next request, and return whether the queue may go on."""
        rows = queue.popleft()
        body = b",".join(self._messages[rows])
        if self._options.batch_size:
            body = b"[%s]" % body
        # A key stands for its rows, even if the options have changed since they were first sent.
        which = rows[0] if len(rows) == 1 else hashlib.sha256(rows.tobytes()).hexdigest()[:16]
        if (reason := await self._sender.send(body, f"{self._parcel.id}-{which}")) is None:
            return True
        if len(rows) > 1:  # Halving finds the rows at fault, and lets their neighbours through.
            queue.extendleft(reversed(np.array_split(rows, 2)))
            return True
        refused[int(rows[0])] = reason
        return not self._is_ordered


def _is_marker(name: str) -> bool:
    """Whether a file is a marker, which says that a writer's parcels are sent up to its number."""
    return name.endswith(_SENT)


def _parcel_of(marker: str) -> Parcel:
    writer, _, number = marker.removesuffix(_SENT).rpartition("-")
    return Parcel(writer, int(number))
