"""Everything on the HTTP port."""

from importlib.metadata import version

from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from tailrace.controller.server.errors import add_handlers
from tailrace.controller.server.guard import OPEN_PATH, Guard
from tailrace.controller.server.metrics import Metrics
from tailrace.controller.server.pipelines import Pipelines
from tailrace.controller.server.routes import router


def create_app(pipelines: Pipelines, token: str) -> FastAPI:
    # The interactive pages would load their scripts from a CDN.
    app = FastAPI(title="Tailrace", version=version("tailrace"), docs_url=None, redoc_url=None)
    app.state.pipelines = pipelines
    app.add_middleware(Guard, token=token)
    app.include_router(router)
    add_handlers(app)
    registry = CollectorRegistry()
    registry.register(Metrics(pipelines.controller))

    @app.get(OPEN_PATH)
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", include_in_schema=False)
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @app.get(f"{router.prefix}/openapi.json", include_in_schema=False)
    async def openapi() -> Response:
        return JSONResponse(app.openapi())

    return app
