"""Server-sent events, resumed with Last-Event-ID."""

import re
from datetime import timedelta

import httpx
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from tailrace.connectors import Connector, Duration, TailraceError
from tailrace.connectors.formats.arrays import as_mask, only, printable
from tailrace.connectors.web import bodies
from tailrace.connectors.web.endpoint import LONGEST_RETRY_AFTER_SECONDS
from tailrace.connectors.web.event_stream import EventStream
from tailrace.connectors.web.feed import Feed, FeedOptions, FeedSource
from tailrace.connectors.web.feed_log import MARK

_MEDIA_TYPE = "text/event-stream"
_MARK_KEYS = ("id", "event")
_METADATA_TYPES = {**FeedSource.own_metadata_types, **dict.fromkeys(_MARK_KEYS, pa.string())}
_FITS_A_HEADER = re.compile(rb"[\t -~\x80-\xff]{0,4096}")


class SseOptions(FeedOptions):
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
