"""Posts one request until the server takes it or refuses it."""

import asyncio
import itertools
import logging
import time
from datetime import timedelta

from tailrace.connectors import RetryableError
from tailrace.connectors.web import bodies
from tailrace.connectors.web.endpoint import (
    UNREACHED_SECONDS,
    Endpoint,
    Outage,
    answered,
    back_off,
    is_passing,
    outage_of,
)

logger = logging.getLogger(__name__)

_FAULTS_OF_THE_ENDPOINT = (401, 403, 404, 405, 407, 410)
_ANSWER_BYTES, _ANSWER_SHOWN = 64 << 10, 200
_REPEAT_WARNING_SECONDS = 10.0


class Sender:
    def __init__(
        self, endpoint: Endpoint, content_type: str, timeout: timedelta, patience: timedelta
    ) -> None:
        self._endpoint = endpoint
        self._timeout = timeout.total_seconds()
        self._patience = patience.total_seconds()
        self.client = endpoint.client({"Content-Type": content_type}, silence=None)
        self.has_got_through = False
        self.taken_count = 0
        self._was_answered = False
        self._failing_since: float | None = None
        self._quiet_until = self._warn_at = 0.0

    async def send(self, body: bytes, key: str) -> str | None:
        """Returns why the server will never take it, if so."""
        for failures in itertools.count(1):
            while (pause := self._quiet_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            try:
                refusal = await self._post(body, key, is_repeat=failures > 1)
            except Outage as outage:
                await self._ride_out(outage, failures)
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
                raise Outage("did not answer within request_timeout") from None
        except Outage:
            if not status:
                raise
        if 200 <= status < 300:
            return None
        # 409 is how a server says that it is still working on this key's earlier request.
        if is_passing(status) or (status == 409 and (is_repeat or retry_after)):
            raise outage_of(status, retry_after)
        if status < 400 or status in _FAULTS_OF_THE_ENDPOINT:
            raise endpoint.refusal(status)
        words = endpoint.scrubbed(answer.decode(errors="replace"))[:_ANSWER_SHOWN]
        return f"the server at {endpoint.address} {answered(status)}{': ' * bool(words)}{words}"

    async def _ride_out(self, outage: Outage, failures: int) -> None:
        now, problem = time.monotonic(), self._endpoint.says(outage)
        self._was_answered |= outage.answered
        if self._failing_since is None:
            self._failing_since = now
        patience = self._patience if self._was_answered else min(self._patience, UNREACHED_SECONDS)
        gives_up = now - self._failing_since >= patience
        # Retry-After speaks for the server, so every request waits, and so does a restart.
        self._quiet_until = max(self._quiet_until, now + outage.retry_after)
        if gives_up:
            await asyncio.sleep(outage.retry_after)
            raise RetryableError(problem)
        if now >= self._warn_at:
            self._warn_at = now + _REPEAT_WARNING_SECONDS
            logger.warning("%s Trying again.", problem)
        await asyncio.sleep(back_off(failures))
