"""Authentication on the HTTP port: the token, sign-in codes and sessions, and their check."""

import hmac
import secrets
import time
from collections.abc import Callable

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tailrace.controller.server.api import PREFIX
from tailrace.controller.server.api.requests import MAX_BODY_BYTES
from tailrace.controller.server.api.responses import error_response
from tailrace.dataflow.network.rpc import bearer, is_authorized

CODE_SECONDS = 10 * 60
SESSION_SECONDS = 12 * 3600
CODES_PATH, SESSIONS_PATH = f"{PREFIX}/console/codes", f"{PREFIX}/console/sessions"

OPEN_PATH, FILES_PATH = "/healthz", "/static"

_KEPT_CODES = 100


class Credentials:
    """Checks the token, and issues and checks the console's sign-in codes and sessions."""

    def __init__(self, token: str, clock: Callable[[], float] = time.time) -> None:
        self._token = token
        self._clock = clock
        self._code_deadlines: dict[str, float] = {}

    def new_code(self) -> str:
        """Issue a code that buys one session, so that a remembered link is worthless."""
        code = secrets.token_urlsafe(24)
        self._code_deadlines[code] = self._clock() + CODE_SECONDS
        self._code_deadlines = dict(list(self._code_deadlines.items())[-_KEPT_CODES:])
        return code

    def new_session(self) -> str:
        """Issue a session. It is signed, so every controller with the token accepts it."""
        return self._session_until(str(int(self._clock()) + SESSION_SECONDS))

    def admit(self, authorization: str, path: str) -> bool:
        if is_authorized(authorization, self._token):
            return True
        if path == SESSIONS_PATH:
            return self._spend_code(authorization)
        # A session must not be able to prolong itself.
        return path != CODES_PATH and self._is_session(authorization)

    def _spend_code(self, authorization: str) -> bool:
        code = next((c for c in self._code_deadlines if is_authorized(authorization, c)), "")
        return self._clock() < self._code_deadlines.pop(code, 0)

    def _is_session(self, authorization: str) -> bool:
        deadline = authorization.removeprefix(bearer("")).partition(".")[0]
        is_signed = is_authorized(authorization, self._session_until(deadline))
        return is_signed and self._clock() < int(deadline)

    def _session_until(self, deadline: str) -> str:
        signature = hmac.digest(self._token.encode(), f"session {deadline}".encode(), "sha256")
        return f"{deadline}.{signature.hex()}"


_TOO_LARGE = f"A request's body may hold up to {MAX_BODY_BYTES >> 20} MiB."


class Guard:
    """Middleware that refuses a request with no valid credential, or with too large a body.

    It takes no cookie and allows no other origin, so no other site can act for a user.
    """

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
        is_open = path in (OPEN_PATH, "/") or path.startswith(f"{FILES_PATH}/")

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
