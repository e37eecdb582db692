"""The `polling_http` source: the responses to a request that is repeated at an interval."""

import asyncio
import hashlib
import time
from datetime import timedelta
from typing import Annotated, Literal

import httpx
from pydantic import BeforeValidator, Field, SecretStr

from tailrace.connectors import Connector, Duration, OptionError, Size, Table, TailraceError
from tailrace.connectors.formats.json import contents_of
from tailrace.connectors.web import bodies
from tailrace.connectors.web.feed.log import MARK, NO_MARK
from tailrace.connectors.web.feed.source import Feed, FeedOptions, FeedSource


class PollingOptions(FeedOptions):
    """The options of a `polling_http` table."""

    method: Annotated[Literal["GET", "POST", "PUT", "PATCH"], BeforeValidator(str.upper)] = Field(
        "GET", description="The request's method."
    )
    body: SecretStr | None = Field(
        None, description="The request's body. Its Content-Type is JSON, unless headers give one."
    )
    poll_interval: Duration = Field(
        timedelta(seconds=1), gt=timedelta(), description="The time between the starts of requests."
    )
    poll_interval_ms: int | None = Field(
        None, gt=0, lt=1 << 40, description="The poll_interval as a number of milliseconds."
    )
    emit_behavior: Annotated[Literal["all", "changed"], BeforeValidator(str.lower)] = Field(
        "all", description="Whether to read every response, or those that differ from the last."
    )
    request_timeout: Duration = Field(
        timedelta(seconds=30), gt=timedelta(), description="The time limit of each request."
    )
    max_body_size: Size = Field(
        16 << 20,
        gt=0,
        le=1 << 29,
        description="The largest response, also once decompressed. More fails the pipeline.",
    )


class PollingSource(FeedSource[PollingOptions]):
    """Repeats a request. Its resume token is the digest of the last response."""

    options_model = PollingOptions

    def __init__(self, options: PollingOptions, table: Table) -> None:
        super().__init__(options, table)
        self._interval = options.poll_interval.total_seconds()
        if options.poll_interval_ms is not None:
            if "poll_interval" in options.model_fields_set:
                raise OptionError("poll_interval_ms", "Give poll_interval or poll_interval_ms.")
            self._interval = options.poll_interval_ms / 1000

    @property
    def preview_harm(self) -> str | None:
        if self.options.method != "GET":
            return "a request other than GET may change or consume what it asks for"
        return None

    async def listen(self, feed: Feed) -> None:
        defaults = {"Accept-Encoding": "gzip"}
        if self.options.body:
            defaults["Content-Type"] = "application/json"
        async with self.endpoint.client(defaults, silence=None) as client:
            while True:
                due = time.monotonic() + self._interval
                await self._emit(await self._fetch(client, feed), feed)
                if not feed.has_answer:
                    await feed.flush()
                    feed.has_answer = True
                await asyncio.sleep(due - time.monotonic())

    async def _fetch(self, client: httpx.AsyncClient, feed: Feed) -> bytes:
        options, limit = self.options, self.options.max_body_size
        request_body = options.body.get_secret_value().encode() if options.body else None
        try:
            async with (
                asyncio.timeout(options.request_timeout.total_seconds()),
                self.endpoint.call(client, options.method, request_body) as response,
            ):
                if not response.is_success:
                    raise feed.error_for(response.status_code, response.headers.get("retry-after"))
                body = await bodies.read_up_to(response.aiter_raw(), limit)
            encoding = response.headers.get("content-encoding", "").lower()
            if encoding not in bodies.GZIP + bodies.PLAIN:
                raise feed.wrong_answer("compressed its answer with something other than gzip")
            body = bodies.plain_body(body, encoding, limit)
        except TimeoutError:
            raise self.endpoint.outage("did not answer within request_timeout") from None
        except bodies.BadGzipError:
            raise self.endpoint.outage("answered with broken gzip") from None
        except bodies.TooLargeError:
            problem = f"answered with more than max_body_size, which is {limit} bytes"
            raise TailraceError(self.endpoint.says(problem)) from None
        feed.connected(has_more=True)
        return body

    async def _emit(self, body: bytes, feed: Feed) -> None:
        digest = hashlib.sha256(body).hexdigest().encode()
        last_digest, _, count = feed.resume_from.partition(b" ")
        is_known = self.options.emit_behavior == "changed" and digest == last_digest
        if is_known and not count:
            return
        # Release 0.1.0 could stop within a response, and noted how many of its messages it had.
        found = contents_of(body, self.options.format).messages if body else None
        messages = found.slice(int(count) if is_known else 0).to_pylist() if found else []
        marks = [NO_MARK] * (len(messages) - 1) + [MARK % (digest, b"")] * bool(messages)
        await feed.put(messages, marks, digest)


connector = Connector(
    source=PollingSource, summary="Repeats an HTTP request, and reads each response."
)
