"""What opens the HTTP port: the token, and what stands in for it in a link and in a browser."""

import hmac
import secrets
import time
from collections.abc import Callable

from tailrace.controller.server.routes import PREFIX
from tailrace.dataflow.network.rpc import bearer, is_authorized

CODE_SECONDS = 10 * 60
SESSION_SECONDS = 12 * 3600
CODES_PATH, SESSIONS_PATH = f"{PREFIX}/console/codes", f"{PREFIX}/console/sessions"

_KEPT_CODES = 100


class Credentials:
    def __init__(self, token: str, clock: Callable[[], float] = time.time) -> None:
        self._token = token
        self._clock = clock
        self._code_deadlines: dict[str, float] = {}

    def new_code(self) -> str:
        """It buys one session, so a link that a terminal or a browser remembers is worthless."""
        code = secrets.token_urlsafe(24)
        self._code_deadlines[code] = self._clock() + CODE_SECONDS
        self._code_deadlines = dict(list(self._code_deadlines.items())[-_KEPT_CODES:])
        return code

    def new_session(self) -> str:
        """It is signed rather than stored, so every controller with the token accepts it."""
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
