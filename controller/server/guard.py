"""What a request must pass before anything looks at it: a credential, and the size of its body."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tailrace.controller.server.api.errors import error_response
from tailrace.controller.server.api.requests import MAX_BODY_BYTES
from tailrace.controller.server.console import is_console_file
from tailrace.controller.server.credentials import Credentials

OPEN_PATH = "/healthz"

_TOO_LARGE = f"A request's body may hold up to {MAX_BODY_BYTES >> 20} MiB."


class Guard:
    """It takes no cookie and allows no other origin, so no other site can act for a user."""

    def __init__(self, app: ASGIApp, credentials: Credentials) -> None:
        self._app = app
        self._credentials = credentials

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, app, received = Headers(scope=scope), self._app, 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        path = scope["path"]
        is_open = path == OPEN_PATH or is_console_file(path)

        async def send_with_precautions(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if is_open else "no-store"
                MutableHeaders(scope=message).update(
                    {"Cache-Control": caching, "X-Content-Type-Options": "nosniff"}
                )
            await send(message)

        if not (is_open or self._credentials.admit(headers.get("authorization", ""), path)):
            advice = "A valid token is required, as the header `Authorization: Bearer TOKEN`."
            app = error_response(401, advice, {"WWW-Authenticate": "Bearer"})
        elif int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            app = error_response(413, _TOO_LARGE)
        await app(scope, receive_within_limit, send_with_precautions)
