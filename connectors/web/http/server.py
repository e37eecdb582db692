"""The `http` source's server, which checks tokens and limits the size and time of requests."""

import asyncio
import errno
import hmac
import os
import socket
import threading

import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from tailrace.connectors import RetryableError, RetryPolicy, Table, TailraceError
from tailrace.connectors.support.listening import MOST_CONNECTIONS, TimeoutProtocol, listen
from tailrace.connectors.web import bodies
from tailrace.connectors.web.http.intake import Intake, Refusal, busy, too_large, unavailable
from tailrace.connectors.web.http.options import HttpOptions

PORT_RETRY = RetryPolicy(3.0, first_pause=0.05, longest_pause=0.05, quiet=True)
_CLOSING_SECONDS = 2
_HELD_BODIES = 4
"""How many bodies of the largest size all the requests in progress may hold in memory."""


def bind(options: HttpOptions, table: Table, *, may_be_our_own: bool) -> socket.socket:
    """Bind the port, and wait a moment if it is in use: an ending attempt may still hold it."""

    def is_taken(error: OSError) -> bool:
        return error.errno == errno.EADDRINUSE

    try:
        return PORT_RETRY.call(lambda: listen(options.host, options.port), OSError, is_taken)
    except OSError as error:
        reason = "the port is in use" if is_taken(error) else os.strerror(error.errno or 0)
        kind = RetryableError if is_taken(error) and may_be_our_own else TailraceError
        raise kind(f"Table {table.name} cannot listen on {options.address}: {reason}.") from None


class Server:
    """A uvicorn server on a thread of its own, which hands request bodies to an `Intake`."""

    def __init__(
        self, listener: socket.socket, options: HttpOptions, table: Table, intake: Intake
    ) -> None:
        config = uvicorn.Config(
            _Application(options, intake),
            interface="asgi3",
            http=TimeoutProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=MOST_CONNECTIONS // 2,  # The others are told 503.
            timeout_keep_alive=options.request_timeout.total_seconds(),  # type: ignore[arg-type]
            timeout_graceful_shutdown=_CLOSING_SECONDS,
            ssl_certfile=options.cert_file and table.resolve(options.cert_file),
            ssl_keyfile=options.key_file and table.resolve(options.key_file),
            ssl_keyfile_password="none",  # Or else OpenSSL would ask for one on the terminal.
        )
        try:
            config.load()
        except OSError as error:
            raise TailraceError(
                f"Table {table.name} cannot load tls.cert_file and tls.key_file: {error.strerror}."
            ) from None
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._server.serve([listener])), name="http", daemon=True
        )
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        """Free the port, and let the requests in progress have their answers."""
        self._server.should_exit = True
        self._thread.join(2 * _CLOSING_SECONDS)


class _Application:
    def __init__(self, options: HttpOptions, intake: Intake) -> None:
        self._options = options
        self._intake = intake
        self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            answer = _answer_for(await self._accept(Request(scope, receive)))
        except Refusal as refusal:
            answer = _answer_for(refusal)
        except asyncio.CancelledError:
            answer = _answer_for(unavailable())
        except ClientDisconnect:
            return
        await answer(scope, receive, send)

    async def _accept(self, request: Request) -> int | Refusal:
        options = self._options
        encoding = request.headers.get("content-encoding", "").lower()
        self._check_sender(request)
        if request.scope["path"] != "/":
            raise Refusal(404, "Post events to /.")
        if request.method != "POST":
            raise Refusal(405, "Send events with POST.", {"Allow": "POST"})
        if encoding not in bodies.GZIP + bodies.PLAIN:
            raise Refusal(415, "Send the body plain, or with gzip.", {"Accept-Encoding": "gzip"})
        if int(request.headers.get("content-length", 0)) > options.max_body_size:
            raise too_large(options)
        if self._intake.is_behind:
            raise busy()
        body = bytearray()
        try:
            await self._read(request, body)
            return await asyncio.wrap_future(self._intake.submit(bytes(body), encoding))
        finally:
            self._held_bytes -= len(body)

    def _check_sender(self, request: Request) -> None:
        if (token := self._options.token) is None:
            # Any page that a browser on this machine shows can post to loopback.
            if "origin" in request.headers:
                raise Refusal(403, "A browser may post only to a table that has a token.")
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(), token.get_secret_value().encode())
        if not is_right or scheme.lower() != "bearer":
            reason = "Send the table's token as 'Authorization: Bearer TOKEN'."
            raise Refusal(401, reason, {"WWW-Authenticate": "Bearer"})

    async def _read(self, request: Request, body: bytearray) -> None:
        limit = self._options.max_body_size
        try:
            async with asyncio.timeout(self._options.request_timeout.total_seconds()):
                async for part in request.stream():
                    body += part
                    self._held_bytes += len(part)
                    if len(body) > limit:
                        raise too_large(self._options)
                    if self._held_bytes > _HELD_BODIES * max(limit, 16 << 20):
                        raise busy()
        except TimeoutError:
            reason = "The body took longer than request_timeout."
            raise Refusal(408, reason, {"Connection": "close"}) from None


def _answer_for(outcome: int | Refusal) -> JSONResponse:
    if isinstance(outcome, Refusal):
        return JSONResponse({"error": str(outcome)}, outcome.status, outcome.headers)
    return JSONResponse({"accepted": outcome})
