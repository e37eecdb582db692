"""A source that calls a server: a thread keeps the connection up, and fills a durable log."""

import asyncio
import contextlib
import logging
import math
import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, ClassVar, TypeVar

import numpy as np
import pyarrow as pa
from pydantic import Field

from tailrace.connectors import (
    Backoff,
    Chunk,
    Duration,
    NoRows,
    OutageError,
    Reader,
    Size,
    Split,
    Table,
    TailraceError,
)
from tailrace.connectors.formats.message_options import MessageSourceOptions
from tailrace.connectors.web.endpoint import (
    RETRY,
    UNREACHED_SECONDS,
    Endpoint,
    EndpointOptions,
    is_transient,
)
from tailrace.connectors.web.feed.log import FeedLog, FeedPosition, Taken
from tailrace.connectors.web.stream_source import RECEIVED, StreamSource, numbered

logger = logging.getLogger(__name__)

_FULL_SECONDS = 0.01
_STEADY_SECONDS = 5.0
"""How long a connection must last, even in silence, to end an outage."""
_REPEAT_WARNING_SECONDS = 10.0
_CLOSING_SECONDS = 5.0
_NONE = pa.array([], pa.binary())
_NOTHING = Taken(_NONE, (_NONE, _NONE), np.empty(0, np.int64), 1, is_last=True)


class FeedOptions(EndpointOptions, MessageSourceOptions):
    """The options that all feeds share."""

    reconnect_timeout: Duration = Field(
        timedelta(seconds=30), description="After an outage this long, the pipeline restarts."
    )
    max_backlog: Size = Field(
        64 << 20,
        gt=0,
        description="The most unread data in checkpoint storage. At this size, receiving pauses.",
    )


OptionsT = TypeVar("OptionsT", bound=FeedOptions)


class FeedSource(StreamSource[OptionsT]):
    """A source of messages that a server sends, or gives when it is asked."""

    scheme: ClassVar[str] = "http"
    can_ask_again: ClassVar[bool] = False
    """Whether a server may send earlier messages again, as a rewind needs."""
    longest_rest_seconds = math.inf

    def __init__(self, options: OptionsT, table: Table) -> None:
        super().__init__(options, table)
        self.endpoint = Endpoint(options, table, self.scheme)
        self._log: FeedLog | None = None

    @abstractmethod
    async def listen(self, feed: "Feed") -> None:
        """Connect, go on from `feed.resume_from`, and put messages until an OutageError.

        Return if the server ends the stream in good order, as some do when they have nothing more.
        """

    def metadata_of(self, marks: tuple[pa.Array, pa.Array], key: str) -> pa.Array:
        raise NotImplementedError(key)

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        saved = FeedPosition.of(split.position)
        if saved.lineage not in ("", self.runtime.scope.lineage) and not self.can_ask_again:
            logger.warning(
                "Table %s cannot be rewound: its server does not send messages again.",
                self.table.name,
            )
        self._log = FeedLog(self.runtime, saved, self.options.max_backlog, self.rest_seconds)
        return Feed(self, self._log, columns, metadata)

    def acknowledge(self, splits: Sequence[Split]) -> None:
        if self._log:
            self._log.trim(FeedPosition.of(splits[0].position))

    def forget(self) -> None:
        self.runtime.folder.delete_all()


class Feed(Reader):
    """Reads a feed's log, which a thread of its own fills from the server."""

    def __init__(
        self, source: FeedSource[Any], log: FeedLog, columns: Sequence[str], metadata: Sequence[str]
    ) -> None:
        self._source, self._log = source, log
        self._wanted = columns, metadata
        self.least_pause = 0.0
        self.has_answer = False
        """Whether the server's first answer has been received."""

        self._warnings: deque[str] = deque(maxlen=10)
        self._warned = ("", 0.0)
        self._failure: BaseException | None = None
        self._connected_at: float | None = None
        self._backoff, self._failing_since = Backoff(RETRY), 0.0

        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._keep_listening())
        self._thread = threading.Thread(target=self._run, name="feed", daemon=True)
        self._thread.start()

    @property
    def resume_from(self) -> bytes:
        """The server's resume token after all that has been put, whether or not it was polled."""
        return self._log.resume_from

    def poll(self, max_records: int) -> Chunk | NoRows:
        while self._warnings:  # Only the engine's threads reach the pipeline's log.
            logger.warning("%s", self._warnings.popleft())
        if self._log.failure:
            raise self._log.failure
        failure, has_answer, is_stored = self._failure, self.has_answer, self._log.is_stored
        if (taken := self._log.take(max_records)) is None:
            if failure and is_stored:
                raise failure
            if has_answer:
                return NoRows.CAUGHT_UP
        chunk = self._decode(taken or _NOTHING)
        return replace(chunk, awaits_upstream=not has_answer)

    def _decode(self, taken: Taken) -> Chunk:
        def own_metadata(key: str) -> pa.Array:
            if key == RECEIVED.name:
                return pa.array(taken.times_us, RECEIVED.type)
            return self._source.metadata_of(taken.marks, key)

        address = self._source.endpoint.address
        chunk = self._source.decoder.chunk(
            taken.messages,
            *self._wanted,
            positions=numbered("message ", taken.number, f" from {address}"),
            own_metadata=own_metadata,
        )
        return replace(chunk, caught_up=taken.is_last)

    def position(self) -> bytes:
        return self._log.position.to_bytes()

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # After a failure, the loop is already closed.
            self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join(_CLOSING_SECONDS)
        self._log.close()

    def connected(self, *, has_more: bool = False) -> None:
        self.has_answer |= not has_more
        self._log.was_reached, self._connected_at = True, time.monotonic()

    def error_for(self, status: int, retry_after: str | None) -> Exception:
        """The error for a bad status. Once a server has worked, even a 404 is an outage.

        The server is probably being deployed.
        """
        if is_transient(status) or (self._log.was_reached and status not in (401, 403, 407)):
            return self._source.endpoint.outage_for_status(status, retry_after)
        return self._source.endpoint.refusal(status)

    def wrong_answer(self, what: str) -> Exception:
        """The error for an answer of the wrong kind: an outage, once the server has worked."""
        if self._log.was_reached:
            return self._source.endpoint.outage(what)
        return TailraceError(self._source.endpoint.says(what))

    async def put(self, messages: list[bytes], marks: Sequence[bytes], then: bytes = b"") -> None:
        """Add messages, and the position after them. Returns once the log can take more."""
        self._backoff.reset()
        self._log.put(messages, marks, then)
        while self._log.is_full:
            await asyncio.sleep(_FULL_SECONDS)

    async def flush(self) -> None:
        """Wait until a poll would give all that has been put."""
        while not self._log.is_stored:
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
            except OutageError as outage:
                await self._pause_after(outage, started)
            else:
                ended = self._source.endpoint.outage("ended the stream")
                await self._pause_after(ended, started, is_orderly=True)

    async def _pause_after(
        self, outage: OutageError, started: float, *, is_orderly: bool = False
    ) -> None:
        """Wait before reconnecting, or raise. An orderly end does not count towards the limit."""
        now, problem = time.monotonic(), str(outage)
        if self._connected_at is not None and now > self._connected_at + _STEADY_SECONDS:
            self._backoff.reset()
        if is_orderly or not self._backoff.is_failing:
            self._failing_since = now if self._log.was_reached else started
        lasted = now - self._failing_since
        if not (self._log.was_reached or outage.answered):
            if lasted >= UNREACHED_SECONDS:
                raise TailraceError(problem)
        elif problem != self._warned[0] or now > self._warned[1] + _REPEAT_WARNING_SECONDS:
            self._warned = problem, now
            self._warnings.append(f"{problem} Trying again.")
        if lasted >= self._source.options.reconnect_timeout.total_seconds():
            await asyncio.sleep(outage.retry_after)  # The restart must not come sooner either.
            raise outage
        pause = self._backoff.pause_after(outage)
        await asyncio.sleep(max(pause, self.least_pause, outage.retry_after))
