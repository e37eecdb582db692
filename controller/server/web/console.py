"""The web console: its files, which hold no data, and the operations that sign a browser in."""

import secrets
from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel
from starlette.middleware.gzip import GZipMiddleware
from starlette.staticfiles import StaticFiles

from tailrace.controller.server.web.auth import CODES_PATH, FILES_PATH, SESSIONS_PATH, Credentials

_FILES = Path(__file__).with_name("static")
# The editor writes a style sheet of its own, which the nonce admits.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-{nonce}'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)


class SignInCode(BaseModel):
    """A code that a browser can trade for one session."""

    code: str


class Session(BaseModel):
    """The credential of a browser that has signed in."""

    session: str


def add_console(app: FastAPI, credentials: Credentials) -> None:
    page = _FILES.with_name("console.html").read_text()
    app.mount(FILES_PATH, GZipMiddleware(StaticFiles(directory=_FILES), compresslevel=1))

    @app.get("/", include_in_schema=False)
    async def index() -> Response:
        nonce = secrets.token_urlsafe()
        headers = {
            "Content-Security-Policy": _POLICY.format(nonce=nonce),
            "Cross-Origin-Opener-Policy": "same-origin",
            "Referrer-Policy": "no-referrer",
        }
        return HTMLResponse(page.replace("{nonce}", nonce), headers=headers)

    @app.post(CODES_PATH, include_in_schema=False)
    async def new_code() -> SignInCode:
        return SignInCode(code=credentials.new_code())

    @app.post(SESSIONS_PATH, include_in_schema=False)
    async def new_session() -> Session:
        """The guard has had the token, or has spent a code."""
        return Session(session=credentials.new_session())
