"""A source that calls a server: a thread keeps the connection up, and fills a bounded buffer."""

import asyncio
import contextlib
import logging
import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, ClassVar, TypeVar

import pyarrow as pa
from pydantic import Field

from tailrace.connectors import (
    Chunk,
    Duration,
    NoRows,
    Reader,
    RetryableError,
    Split,
    Table,
    TailraceError,
)
from tailrace.connectors.formats.message_options import MessageSourceOptions
from tailrace.connectors.web.endpoint import (
    UNREACHED_SECONDS,
    Endpoint,
    EndpointOptions,
    OrderlyEnd,
    Outage,
    back_off,
    is_passing,
    outage_of,
)
from tailrace.connectors.web.stream_source import RECEIVED, StreamSource, numbered

logger = logging.getLogger(__name__)

Mark = tuple[bytes, Any]
"""What a connector notes of a message, to go on after it and to give its metadata."""

_BUFFER_BYTES, _BUFFER_MESSAGES = 16 << 20, 65_536
_FULL_SECONDS = 0.01
_STEADY_SECONDS = 5.0
"""A connection that lasted this long was a good one, even if it was silent."""
_REPEAT_WARNING_SECONDS = 10.0
_CLOSING_SECONDS = 5.0
_REACHED = b"+"
"""Starts a position once the server has been reached."""


class FeedOptions(EndpointOptions, MessageSourceOptions):
    reconnect_timeout: Duration = Field(
        timedelta(seconds=30), description="After an outage this long, the pipeline restarts."
    )


OptionsT = TypeVar("OptionsT", bound=FeedOptions)


class FeedSource(StreamSource[OptionsT]):
    scheme: ClassVar[str] = "http"
    # While the buffer is full nothing is received, and a server may drop a client for that.
    longest_rest_seconds = 0.25

    def __init__(self, options: OptionsT, table: Table) -> None:
        super().__init__(options, table)
        self.endpoint = Endpoint(options, table, self.scheme)

    @abstractmethod
    async def listen(self, feed: "Feed") -> None:
        """Connect, go on from `feed.resume_from`, and put messages until an Outage is raised."""

    def position_after(self, mark: Mark) -> bytes:
        return b""

    def metadata_of(self, marks: Sequence[Mark], key: str) -> pa.Array:
        raise NotImplementedError(key)

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        return Feed(self, split.position, columns, metadata)


class Feed(Reader):
    def __init__(
        self,
        source: FeedSource[Any],
        position: bytes,
        columns: Sequence[str],
        metadata: Sequence[str],
    ) -> None:
        self._source = source
        self._wanted = columns, metadata
        self._was_reached = bool(position)
        self._position = position.removeprefix(_REACHED)
        self._returned = 0
        self.resume_from = self._position
        """The position after all that has been put, whether or not it has been polled."""
        self.least_pause = 0.0
        self.has_answer = False
        """Whether it has had what the server first had to give."""

        self._lock = threading.Lock()
        self._messages: list[bytes] = []
        self._marks: list[Mark] = []
        self._times_us: list[int] = []
        self._bytes = self._received_us = 0
        self._warnings: deque[str] = deque(maxlen=10)
        self._warned = ("", 0.0)
        self._failure: BaseException | None = None
        self._connected_at: float | None = None
        self._failures, self._failing_since = 0, 0.0

        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._keep_listening())
        self._thread = threading.Thread(target=self._run, name="feed", daemon=True)
        self._thread.start()

    def poll(self, max_records: int) -> Chunk | NoRows:
        while self._warnings:  # Only the engine's threads reach the pipeline's log.
            logger.warning("%s", self._warnings.popleft())
        failure, has_answer = self._failure, self.has_answer
        with self._lock:
            buffers: tuple[list[Any], ...] = self._messages, self._marks, self._times_us
            messages, marks, times_us = (each[:max_records] for each in buffers)
            for each in buffers:
                del each[:max_records]
            self._bytes -= sum(map(len, messages))
            caught_up = not self._messages
            self._position = (
                self.resume_from if caught_up else self._source.position_after(marks[-1])
            )
        if not messages:
            if failure:
                raise failure
            if has_answer:
                return NoRows.CAUGHT_UP

        def own_metadata(key: str) -> pa.Array:
            if key == RECEIVED.name:
                return pa.array(times_us, RECEIVED.type)
            return self._source.metadata_of(marks, key)

        after = f" from {self._source.endpoint.address} since the last start"
        chunk = self._source.decoder.chunk(
            pa.array(messages, pa.binary()),
            *self._wanted,
            positions=numbered("message ", self._returned + 1, after),
            own_metadata=own_metadata,
        )
        self._returned += len(messages)
        return replace(chunk, caught_up=caught_up, awaits_upstream=not has_answer)

    def position(self) -> bytes:
        return _REACHED + self._position if self._was_reached else b""

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # After a failure, the loop is already closed.
            self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join(_CLOSING_SECONDS)

    def connected(self, *, has_more: bool = False) -> None:
        self.has_answer |= not has_more
        self._was_reached, self._connected_at = True, time.monotonic()

    def error_for(self, status: int, retry_after: str | None) -> Exception:
        """Once a server has worked, a 404 or the like is taken for a deployment under way."""
        if is_passing(status) or (self._was_reached and status not in (401, 403, 407)):
            return outage_of(status, retry_after)
        return self._source.endpoint.refusal(status)

    def mistake(self, what: str) -> Exception:
        """Likewise, for an answer of the wrong kind."""
        return (
            Outage(what) if self._was_reached else TailraceError(self._source.endpoint.says(what))
        )

    async def put(self, messages: list[bytes], marks: Sequence[Mark], then: bytes = b"") -> None:
        """Add messages, and the position after them. Returns once there is room for more."""
        self._failures = 0
        self._received_us = max(self._received_us, time.time_ns() // 1000)
        with self._lock:
            self._messages += messages
            self._marks += marks
            self._times_us += [self._received_us] * len(messages)
            self._bytes += sum(map(len, messages))
            self.resume_from = then
        while self._bytes >= _BUFFER_BYTES or len(self._messages) >= _BUFFER_MESSAGES:
            await asyncio.sleep(_FULL_SECONDS)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):
            try:
                self._loop.run_until_complete(self._task)
            except BaseException as error:
                self._failure = error

    async def _keep_listening(self) -> None:
        while True:
            self._connected_at, started = None, time.monotonic()
            try:
                await self._source.listen(self)
            except Outage as outage:
                await self._ride_out(outage, started)

    async def _ride_out(self, outage: Outage, started: float) -> None:
        now, problem = time.monotonic(), self._source.endpoint.says(outage)
        if self._connected_at is not None and now > self._connected_at + _STEADY_SECONDS:
            self._failures = 0
        if not self._failures or isinstance(outage, OrderlyEnd):
            self._failing_since = now if self._was_reached else started
        self._failures += 1
        lasted = now - self._failing_since
        if not (self._was_reached or outage.answered):
            if lasted >= UNREACHED_SECONDS:
                raise TailraceError(problem)
        elif problem != self._warned[0] or now > self._warned[1] + _REPEAT_WARNING_SECONDS:
            self._warned = problem, now
            self._warnings.append(f"{problem} Trying again.")
        await asyncio.sleep(outage.retry_after)
        if lasted >= self._source.options.reconnect_timeout.total_seconds():
            raise RetryableError(problem)
        await asyncio.sleep(max(back_off(self._failures), self.least_pause) - outage.retry_after)
