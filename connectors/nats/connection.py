"""A connection to JetStream for callers that are not asynchronous."""

import asyncio
import contextlib
import json
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from tailrace.connectors import OutageError, Table, TailraceError
from tailrace.connectors.nats.options import ServerOptions
from tailrace.connectors.support.brokers import CONNECT_SECONDS, connection_error, host_and_port

if TYPE_CHECKING:
    from tailrace.connectors.nats.client import BurstClient

T = TypeVar("T")

# Nothing answers the server's pings between calls, so it may have hung up.
_LONGEST_IDLE_SECONDS = 60.0
# JetStream is off for the account, or the consumer's settings do not fit the stream.
_LASTING_CODES = (10039, 10012)


class RefusedError(TailraceError):
    """JetStream refused a request for good. `code` is like an HTTP status."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class Connection:
    """A blocking JetStream connection that connects on first use, and again after an error."""

    def __init__(self, options: ServerOptions, table: Table) -> None:
        self._options, self._table = options, table
        self._urls = options.urls()
        self.name = f"NATS at {', '.join(map(host_and_port, self._urls))}"
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._client: BurstClient | None = None
        self._used_at = 0.0

    @property
    def max_payload(self) -> int:
        """The server's limit on a message's size. It is known only once connected."""
        assert self._client is not None
        return self._client.max_payload

    def run(self, work: "Callable[[BurstClient], Awaitable[T]]") -> T:
        import nats.errors

        if time.monotonic() > self._used_at + _LONGEST_IDLE_SECONDS:
            self._disconnect()
        try:
            return self._runner.get_loop().run_until_complete(self._connected(work))
        except (nats.errors.Error, OSError) as error:
            cause = (self._client and self._client.reported_error) or error
            self._disconnect()
            raise self._named(cause) from None
        finally:
            self._used_at = time.monotonic()

    def ask(self, endpoint: str, **request: Any) -> dict[str, Any]:
        """Call JetStream's API."""

        async def call(client: "BurstClient") -> bytes:
            inbox, body = client.begin_burst(), json.dumps(request).encode() if request else b""
            await client.publish(f"$JS.API.{endpoint}", body, inbox)
            while not (answers := [d for d in client.deliveries if d[0] == inbox.encode()]):
                await client.more()
            return answers[0][2]

        if not (text := self.run(call)):
            raise OutageError(f"{self.name} has no JetStream, or is still starting it.")
        answer: dict[str, Any] = json.loads(text)
        if error := answer.get("error"):
            message = f"{self.name} refused {endpoint}: {error['description']}."
            if error["code"] >= 500 and error.get("err_code") not in _LASTING_CODES:
                raise OutageError(message)
            raise RefusedError(message, error["code"])
        return answer

    def stream_info(self, stream: str) -> dict[str, Any]:
        try:
            return self.ask(f"STREAM.INFO.{stream}")
        except RefusedError as refusal:
            if refusal.code == 404:
                raise TailraceError(f"{self.name} has no stream {stream}.") from None
            raise

    def stored_at_ns(self, stream: str, sequence: int) -> int | None:
        """When a message was stored, or None if the stream does not have it."""
        try:
            found = self.ask(f"STREAM.MSG.GET.{stream}", seq=sequence)
        except RefusedError:
            return None
        return int(pa.scalar(found["message"]["time"]).cast(pa.timestamp("ns", "UTC")).value)

    def stream_of(self, subjects: list[str]) -> str:
        found: set[str] = set()
        for subject in subjects:
            if not (names := self.ask("STREAM.NAMES", subject=subject)["streams"]):
                raise TailraceError(
                    f"No stream of {self.name} takes the subject {subject}. Create one, as with: "
                    f"nats stream add NAME --subjects '{subject}'"
                )
            found.update(names)
        if len(found) > 1:
            raise TailraceError(
                f"The subjects of table {self._table.name} are in the streams "
                f"{', '.join(sorted(found))}. A table reads one: name it in the option 'stream'."
            )
        return found.pop()

    def close(self) -> None:
        self._disconnect()
        self._runner.close()

    async def _connected(self, work: "Callable[[BurstClient], Awaitable[T]]") -> T:
        from tailrace.connectors.nats.client import BurstClient, credentials

        if self._client is None:
            options, settings = self._options, credentials(self._options)
            if options.asks_for_tls or any(url.scheme == "tls" for url in self._urls):
                settings["tls"] = options.tls_context(self._table)
            self._client = BurstClient()
            servers = [url.geturl() for url in self._urls]
            await self._client.start(servers, connect_timeout=CONNECT_SECONDS, **settings)
        return await work(self._client)

    def _disconnect(self) -> None:
        import nats.errors

        client, self._client = self._client, None
        if client is not None:
            with contextlib.suppress(nats.errors.Error, OSError):
                self._runner.get_loop().run_until_complete(asyncio.wait_for(client.close(), 1))

    def _named(self, cause: Exception) -> TailraceError:
        reason = str(cause).removeprefix("nats: ").strip("'")
        if "authorization" in reason.lower():
            return TailraceError(
                f"{self.name} refused the credentials of table {self._table.name}."
            )
        if "permissions violation" in reason.lower():
            return TailraceError(f"{self.name} refused table {self._table.name}: {reason}.")
        return connection_error(self.name, cause if isinstance(cause, OSError) else reason)
