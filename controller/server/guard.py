"""What a request must pass before anything looks at it: the token, and the size of its body."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tailrace.controller.server.errors import error_response
from tailrace.controller.server.requests import MAX_BODY_BYTES
from tailrace.dataflow.rpc import is_authorized

OPEN_PATH = "/healthz"

_TOO_LARGE = f"A request's body may hold up to {MAX_BODY_BYTES >> 20} MiB."


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, app, received = Headers(scope=scope), self._app, 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        is_open = scope["path"] == OPEN_PATH
        if not (is_open or is_authorized(headers.get("authorization"), self._token)):
            advice = "A valid token is required, as the header `Authorization: Bearer TOKEN`."
            app = error_response(401, advice, {"WWW-Authenticate": "Bearer"})
        elif int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            app = error_response(413, _TOO_LARGE)
        await app(scope, receive_within_limit, send)
