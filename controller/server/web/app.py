"""The FastAPI application: the REST API, the metrics and the web console."""

import asyncio
import secrets
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Response
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from pydantic import BaseModel
from starlette.middleware.gzip import GZipMiddleware
from starlette.staticfiles import StaticFiles

from tailrace.controller.server.api import PREFIX
from tailrace.controller.server.api.responses import ErrorBody, add_handlers
from tailrace.controller.server.metrics import Metrics
from tailrace.controller.server.pipelines.registry import PipelineRegistry
from tailrace.controller.server.replica_sets.reconciler import Reconciler
from tailrace.controller.server.routes import (
    apply,
    cluster,
    commands,
    preview,
    state,
    status,
    workflows,
)
from tailrace.controller.server.web.auth import (
    CODES_PATH,
    FILES_PATH,
    OPEN_PATH,
    SESSIONS_PATH,
    Credentials,
    Guard,
)

_FILES = Path(__file__).with_name("static")
# The editor writes a style sheet of its own, which the nonce admits.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-{nonce}'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)


def guarded_app(token: str) -> FastAPI:
    """An application that has only authentication, error handling and the health check."""
    # The interactive pages would load their scripts from a CDN.
    app = FastAPI(title="Tailrace", version=version("tailrace"), docs_url=None, redoc_url=None)
    app.state.credentials = Credentials(token)
    app.add_middleware(Guard, credentials=app.state.credentials)
    add_handlers(app)

    @app.get(OPEN_PATH)
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    return app


def create_app(registry: PipelineRegistry, reconciler: Reconciler, token: str) -> FastAPI:
    """The application of a server: the REST API, the web console and the metrics."""
    app = guarded_app(token)
    app.state.registry, app.state.reconciler = registry, reconciler
    app.state.inspections = asyncio.Semaphore(state.AT_ONCE)
    app.state.workflows = registry.controller.workflows.service
    app.include_router(api_router())
    _add_console(app, app.state.credentials)
    collectors = CollectorRegistry()
    collectors.register(Metrics(registry.controller))

    @app.get("/metrics", include_in_schema=False)
    async def metrics() -> Response:
        return Response(generate_latest(collectors), media_type=CONTENT_TYPE_LATEST)

    @app.get(f"{PREFIX}/openapi.json", include_in_schema=False)
    async def openapi() -> Response:
        return JSONResponse(app.openapi())

    return app


def api_router() -> APIRouter:
    """All the routes of the REST API."""
    api = APIRouter(
        prefix=PREFIX,
        dependencies=[Depends(HTTPBearer())],  # For the OpenAPI document: the guard checks it.
        responses={
            "4XX": {"model": ErrorBody, "description": "Refused. Nothing was changed."},
            503: {"model": ErrorBody, "description": "The database or storage is not answering."},
        },
        generate_unique_id_function=lambda route: route.name,
    )
    for module in (cluster, commands, apply, status, state, preview, workflows):
        api.include_router(module.router)
    api.include_router(status.owners_router)
    api.include_router(apply.owners_router)
    return api


class SignInCode(BaseModel):
    """A code that a browser can trade for one session."""

    code: str


class Session(BaseModel):
    """The credential of a browser that has signed in."""

    session: str


def _add_console(app: FastAPI, credentials: Credentials) -> None:
    """Serve the console's files, which hold no data, and the routes that sign a browser in."""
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
