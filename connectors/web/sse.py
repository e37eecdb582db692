"""The `sse` source: server-sent events, resumed with Last-Event-ID."""

import re
from collections.abc import Collection
from datetime import timedelta

import httpx
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from tailrace.connectors import Connector, Duration, TailraceError
from tailrace.connectors.formats.arrays import as_mask, only, printable
from tailrace.connectors.formats.layout import bom_length
from tailrace.connectors.web import bodies
from tailrace.connectors.web.endpoint import LONGEST_RETRY_AFTER_SECONDS
from tailrace.connectors.web.feed.log import MARK
from tailrace.connectors.web.feed.source import Feed, FeedOptions, FeedSource

_FIELD_NAME_BYTES = 16


class EventStream:
    """Parses text/event-stream, as the HTML standard defines it.

    The client libraries hold a line of any length, and replace bytes that are not UTF-8. Here such
    an event reaches the decoder, which makes it bad data.
    """

    def __init__(self, last_id: bytes, limit: int, types: Collection[bytes] = ()) -> None:
        """An event's data is cut off a little past `limit`. With `types`, others are skipped."""
        self.last_id = self._id = last_id
        self.retry_ms = 0
        self._limit = limit
        self._types = types
        self._line = bytearray()
        self._data = bytearray()
        self._type = b""
        self._is_first_line = True
        self._ended_in_return = False

    def feed(self, received: bytes) -> tuple[list[bytes], list[tuple[bytes, bytes]]]:
        """The data of each event that these bytes complete, and the id and type of each."""
        data = received.removeprefix(b"\n") if self._ended_in_return else received
        self._ended_in_return = received.endswith(b"\r")
        *lines, rest = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if lines:
            lines[0], self._line = bytes(self._line) + lines[0], bytearray()
            if self._is_first_line:
                lines[0], self._is_first_line = lines[0][bom_length(lines[0]) :], False
        if len(self._line) <= self._limit + _FIELD_NAME_BYTES:
            self._line += rest
        messages, marks = [], []
        for line in lines:
            if line:
                self._take_field(line)
                continue
            self.last_id, kind = self._id, self._type or b"message"
            if self._data and (not self._types or kind in self._types):
                messages.append(bytes(self._data[:-1]))
                marks.append((self._id, kind))
            self._data, self._type = bytearray(), b""
        return messages, marks

    def _take_field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            if len(self._data) <= self._limit + 1:
                self._data += value + b"\n"
        elif name == b"id":
            if b"\0" not in value:
                self._id = value
        elif name == b"event":
            self._type = value[:1024]
        elif name == b"retry" and value.isdigit():
            self.retry_ms = int(value[:12])


_MEDIA_TYPE = "text/event-stream"
_MARK_KEYS = ("id", "event")
_METADATA_TYPES = {**FeedSource.own_metadata_types, **dict.fromkeys(_MARK_KEYS, pa.string())}
_FITS_A_HEADER = re.compile(rb"[\t -~\x80-\xff]{0,4096}")


class SseOptions(FeedOptions):
    """The options of an `sse` table."""

    events: str | None = Field(
        None, description="The types of event to read, separated by commas. By default, all."
    )
    read_timeout: Duration = Field(
        timedelta(minutes=2),
        gt=timedelta(),
        description="Reconnect after this long without a byte, not even a comment.",
    )


class SseSource(FeedSource[SseOptions]):
    """Reads an event stream, and resumes it after the last event that it has stored."""

    options_model = SseOptions
    can_ask_again = True
    own_metadata_types = _METADATA_TYPES

    async def listen(self, feed: Feed) -> None:
        options, endpoint = self.options, self.endpoint
        wanted = {name.strip().encode() for name in (options.events or "").split(",")} - {b""}
        self._check_id(feed.resume_from)
        stream = EventStream(feed.resume_from, options.max_record_size, wanted)
        defaults = {"Accept": _MEDIA_TYPE, "Cache-Control": "no-store"}
        resume = {b"Last-Event-ID": last} if (last := feed.resume_from.strip()) else {}
        async with (
            endpoint.client(defaults, options.read_timeout.total_seconds()) as client,
            endpoint.call(client, "GET", headers=resume) as response,
        ):
            self._check(response, feed)
            feed.connected()
            async for received in response.aiter_raw():
                messages, marks = stream.feed(received)
                self._check_id(stream.last_id)
                if stream.retry_ms:
                    feed.least_pause = min(stream.retry_ms / 1000, LONGEST_RETRY_AFTER_SECONDS)
                if messages or stream.last_id != feed.resume_from:
                    await feed.put(messages, [MARK % each for each in marks], stream.last_id)

    def metadata_of(self, marks: tuple[pa.Array, pa.Array], key: str) -> pa.Array:
        values = marks[_MARK_KEYS.index(key)]
        return printable(only(values, as_mask(pc.not_equal(values, b""))))

    def _check(self, response: httpx.Response, feed: Feed) -> None:
        headers = response.headers
        if response.status_code == 204:  # "Stop asking", but this table has no end.
            raise self.endpoint.outage("answered 204 No Content")
        if response.status_code != 200:
            raise feed.error_for(response.status_code, headers.get("retry-after"))
        if headers.get("content-type", "").partition(";")[0].strip().lower() != _MEDIA_TYPE:
            raise feed.wrong_answer(f"did not answer with {_MEDIA_TYPE}")
        if headers.get("content-encoding", "").lower() not in bodies.PLAIN:
            raise feed.wrong_answer("compressed the stream, although it was asked not to")

    def _check_id(self, event_id: bytes) -> None:
        if not _FITS_A_HEADER.fullmatch(event_id):
            problem = "sent an event id that is over 4096 bytes or has control characters"
            raise TailraceError(self.endpoint.says(problem))


connector = Connector(
    source=SseSource, summary="Server-sent events: exactly once if the server resumes by event id."
)
