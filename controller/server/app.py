"""Everything on the HTTP port."""

from importlib.metadata import version

from fastapi import APIRouter, Depends, FastAPI, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from tailrace.controller.server.api.errors import ErrorBody, add_handlers
from tailrace.controller.server.cluster.relay import Relay
from tailrace.controller.server.console import add_console
from tailrace.controller.server.credentials import Credentials
from tailrace.controller.server.guard import OPEN_PATH, Guard
from tailrace.controller.server.metrics import Metrics
from tailrace.controller.server.pipelines import Pipelines
from tailrace.controller.server.routes import (
    PREFIX,
    cluster,
    commands,
    history,
    insight,
    state,
    workflows,
)
from tailrace.controller.server.routes.preview import router as preview_router


def guarded_app(token: str) -> FastAPI:
    # The interactive pages would load their scripts from a CDN.
    app = FastAPI(title="Tailrace", version=version("tailrace"), docs_url=None, redoc_url=None)
    app.state.credentials = Credentials(token)
    app.add_middleware(Guard, credentials=app.state.credentials)
    add_handlers(app)

    @app.get(OPEN_PATH)
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    return app


def create_app(pipelines: Pipelines, relay: Relay, token: str) -> FastAPI:
    app = guarded_app(token)
    app.state.pipelines, app.state.relay = pipelines, relay
    app.state.inspector = state.Inspector()
    app.state.workflows = pipelines.controller.workflows.service
    app.include_router(api_router())
    add_console(app, app.state.credentials)
    registry = CollectorRegistry()
    registry.register(Metrics(pipelines.controller))

    @app.get("/metrics", include_in_schema=False)
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @app.get(f"{PREFIX}/openapi.json", include_in_schema=False)
    async def openapi() -> Response:
        return JSONResponse(app.openapi())

    return app


def api_router() -> APIRouter:
    api = APIRouter(
        prefix=PREFIX,
        dependencies=[Depends(HTTPBearer())],  # For the OpenAPI document: the guard checks it.
        responses={
            "4XX": {"model": ErrorBody, "description": "Refused. Nothing was changed."},
            503: {"model": ErrorBody, "description": "The database or storage is not answering."},
        },
        generate_unique_id_function=lambda route: route.name,
    )
    for router in (cluster.router, commands.router, history.owners_router, history.router):
        api.include_router(router)
    api.include_router(insight.router)
    api.include_router(insight.owners_router)
    api.include_router(state.router)
    api.include_router(preview_router)
    api.include_router(workflows.router)
    return api
