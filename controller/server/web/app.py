"""The FastAPI application, with all its routes."""

from importlib.metadata import version

from fastapi import APIRouter, Depends, FastAPI, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from tailrace.controller.server.api import PREFIX
from tailrace.controller.server.api.errors import ErrorBody, add_handlers
from tailrace.controller.server.metrics import Metrics
from tailrace.controller.server.pipelines.registry import PipelineRegistry
from tailrace.controller.server.replica_sets.reconciler import Reconciler
from tailrace.controller.server.routes import cluster, commands, preview, state, status, workflows
from tailrace.controller.server.web.auth import OPEN_PATH, Credentials, Guard
from tailrace.controller.server.web.console import add_console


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
    app.state.inspector = state.Inspector()
    app.state.workflows = registry.controller.workflows.service
    app.include_router(api_router())
    add_console(app, app.state.credentials)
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
    for module in (cluster, commands, status, state, preview, workflows):
        api.include_router(module.router)
    api.include_router(status.owners_router)
    return api
