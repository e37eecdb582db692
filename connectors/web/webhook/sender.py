"""Posts one request until the server takes it or refuses it."""

import asyncio
import logging
import time
from datetime import timedelta

from tailrace.connectors import Backoff, OutageError
from tailrace.connectors.web import bodies
from tailrace.connectors.web.endpoint import (
    RETRY,
    UNREACHED_SECONDS,
    Endpoint,
    answered,
    is_transient,
)

logger = logging.getLogger(__name__)

_ENDPOINT_ERRORS = (401, 403, 404, 405, 407, 410)
_ANSWER_BYTES, _ANSWER_SHOWN = 64 << 10, 200
_REPEAT_WARNING_SECONDS = 10.0


class Sender:
    """Posts requests, and retries each. They share one time limit, which any success renews."""

    def __init__(
        self, endpoint: Endpoint, content_type: str, timeout: timedelta, retry_timeout: timedelta
    ) -> None:
        self._endpoint = endpoint
        self._timeout = timeout.total_seconds()
        self._limit = retry_timeout.total_seconds()
        self.client = endpoint.client({"Content-Type": content_type}, silence=None)
        self.has_got_through = False
        self.taken_count = 0
        self._was_answered = False
        self._failing_since: float | None = None
        self._quiet_until = self._warn_at = 0.0

    async def send(self, body: bytes, key: str) -> str | None:
        """Post a body until it is answered. Return the reason if the server refuses it for good."""
        backoff = Backoff(RETRY)
        while True:
            while (pause := self._quiet_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            try:
                refusal = await self._post(body, key, is_repeat=backoff.is_failing)
            except OutageError as outage:
                await self._check_limit(outage)
                await asyncio.sleep(backoff.pause_after(outage))
            else:
                break
        self.has_got_through = self._was_answered = True
        self._failing_since = None
        self.taken_count += refusal is None
        return refusal

    async def _post(self, body: bytes, key: str, *, is_repeat: bool) -> str | None:
        endpoint, headers = self._endpoint, {b"Idempotency-Key": key.encode()}
        status, retry_after, answer = 0, None, b""
        try:
            async with (
                asyncio.timeout(self._timeout),
                endpoint.call(self.client, "POST", body, headers, keep_method=True) as response,
            ):
                status, retry_after = response.status_code, response.headers.get("retry-after")
                answer = await bodies.read_up_to(response.aiter_raw(), _ANSWER_BYTES)
        except TimeoutError:  # The status is the verdict, whatever becomes of the body.
            if not status:
                raise endpoint.outage("did not answer within request_timeout") from None
        except OutageError:
            if not status:
                raise
        if 200 <= status < 300:
            return None
        # 409 is how a server says that it is still working on this key's earlier request.
        if is_transient(status) or (status == 409 and (is_repeat or retry_after)):
            raise endpoint.outage_for_status(status, retry_after)
        if status < 400 or status in _ENDPOINT_ERRORS:
            raise endpoint.refusal(status)
        words = endpoint.scrubbed(answer.decode(errors="replace"))[:_ANSWER_SHOWN]
        return f"the server at {endpoint.address} {answered(status)}{': ' * bool(words)}{words}"

    async def _check_limit(self, outage: OutageError) -> None:
        """Warn of the outage, or raise it if nothing has got through for too long."""
        now = time.monotonic()
        self._was_answered |= outage.answered
        if self._failing_since is None:
            self._failing_since = now
        limit = self._limit if self._was_answered else min(self._limit, UNREACHED_SECONDS)
        gives_up = now - self._failing_since >= limit
        # Retry-After speaks for the server, so every request waits, and so does a restart.
        self._quiet_until = max(self._quiet_until, now + outage.retry_after)
        if gives_up:
            await asyncio.sleep(outage.retry_after)
            raise outage
        if now >= self._warn_at:
            self._warn_at = now + _REPEAT_WARNING_SECONDS
            logger.warning("%s Trying again.", outage)
