"""Validates request bodies and stores them, with group commit."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.connectors import Problems
from tailrace.connectors.formats.json import DEEPEST_NESTING, contents_of
from tailrace.connectors.support.write_ahead_log import WriteAheadLog
from tailrace.connectors.web import bodies
from tailrace.connectors.web.http.options import HttpOptions

_GROUP_BYTES = 8 << 20
_CHECKED_AT_ONCE = 65_536
_CLOSING_SECONDS = 5.0


class Refusal(Exception):
    """An answer other than 200."""

    def __init__(self, status: int, reason: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = headers or {}


Answer = Future[int | Refusal]
"""The number of events once they are durable, or why they are not."""


def too_large(options: HttpOptions) -> Refusal:
    """The 413 answer, for a body over `max_body_size`."""
    return Refusal(413, f"The body is over max_body_size, which is {options.max_body_size} bytes.")


def busy() -> Refusal:
    """The 429 answer, for a pipeline that is too far behind."""
    reason = "The pipeline is behind. Nothing was stored: send it again later."
    return Refusal(429, reason, {"Retry-After": "1"})


def unavailable() -> Refusal:
    """The 503 answer, for a pipeline that is stopping or cannot store events."""
    reason = "The pipeline is stopping or restarting. The events may not be stored."
    return Refusal(503, reason, {"Retry-After": "1"})


class Checked(NamedTuple):
    """What a check of some messages found."""

    problems: Problems | None
    """The bad messages, which must not be acknowledged."""
    rows: pa.RecordBatch | None = None
    """The columns that the query reads, if each message gave one row."""


class _Posted(NamedTuple):
    body: bytes
    encoding: str
    answer: Answer


class _Parsed(NamedTuple):
    messages: pa.Array
    answer: Answer


class Intake:
    """The thread that validates request bodies and appends them to the write-ahead log."""

    def __init__(
        self, options: HttpOptions, log: WriteAheadLog, check: Callable[[pa.Array], Checked]
    ) -> None:
        self._options = options
        self._log = log
        self._check = check
        self._waiting: queue.SimpleQueue[_Posted | None] = queue.SimpleQueue()
        self._is_closed = False
        self.failure: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="http-intake", daemon=True)
        self._thread.start()

    @property
    def is_behind(self) -> bool:
        return self._log.free_bytes <= 0

    def submit(self, body: bytes, encoding: str) -> Answer:
        posted = _Posted(body, encoding, Future())
        self._waiting.put(posted)
        return posted.answer

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join(_CLOSING_SECONDS)

    def _run(self) -> None:
        while not self._is_closed:
            taken: list[Answer] = []
            try:
                if group := self._gather(taken):
                    self._store(group)
            except BaseException as error:  # The reader raises it.
                self.failure = error
                for answer in taken:
                    if not answer.done():
                        answer.set_result(unavailable())

    def _gather(self, taken: list[Answer]) -> list[_Parsed]:
        """Wait for one request, and add those that are already waiting."""
        group: list[_Parsed] = []
        size = 0
        while not group or (size < _GROUP_BYTES and not self._waiting.empty()):
            if (posted := self._waiting.get()) is None:
                self._is_closed = True
                break
            if not posted.answer.set_running_or_notify_cancel():
                continue
            taken.append(posted.answer)
            if isinstance(found := self._messages_of(posted), Refusal):
                taken.pop().set_result(found)
            else:
                group.append(_Parsed(found, posted.answer))
                size += found.nbytes
        return group

    def _messages_of(self, posted: _Posted) -> "pa.Array | Refusal":
        """A body's messages, or its refusal. A raised one's traceback would keep the body alive."""
        if self.failure:
            return unavailable()
        if self.is_behind:
            return busy()
        try:
            body = bodies.plain_body(posted.body, posted.encoding, self._options.max_body_size)
        except bodies.TooLargeError:
            return too_large(self._options)
        except bodies.BadGzipError:
            return Refusal(400, "The body is not valid gzip.")
        if not body:
            return Refusal(400, "The body is empty.")
        messages, is_too_deep = contents_of(body, self._options.format)
        if is_too_deep:
            return Refusal(400, f"The JSON is nested over {DEEPEST_NESTING} levels deep.")
        if not len(messages) and b"[" not in body:
            return Refusal(400, "The body is blank.")
        return messages

    def _store(self, group: list[_Parsed]) -> None:
        messages = pa.concat_arrays([each.messages for each in group])
        starts = np.cumsum([0, *(len(each.messages) for each in group)])
        rows = None
        for offset in range(0, len(messages), _CHECKED_AT_ONCE):
            bad, rows = self._check(messages.slice(offset, _CHECKED_AT_ONCE))
            if not bad:
                continue
            records, details = bad.records, bad.details
            requests = np.searchsorted(starts, records + offset, side="right") - 1
            for request, first in zip(*np.unique(requests, return_index=True), strict=True):
                if not (answer := group[request].answer).done():
                    number = records[first] + offset - starts[request] + 1
                    reason = f"Event {number}: {details[first]}. Nothing was stored."
                    answer.set_result(Refusal(400, reason))
            if all(each.answer.done() for each in group):
                return
        good = [each for each in group if not each.answer.done()]
        if any(len(each.messages) for each in good):
            if len(good) < len(group) or len(messages) > _CHECKED_AT_ONCE:
                messages, rows = pa.concat_arrays([each.messages for each in good]), None
            self._log.append(messages, rows)
        for each in good:
            each.answer.set_result(len(each.messages))
