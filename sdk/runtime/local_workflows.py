"""Under `tailrace run`: the part of a server that consumers and `tailrace workflow` look for."""

import contextlib
from collections.abc import AsyncIterator, Iterator

from fastapi import FastAPI

from tailrace.controller.controller import Controller
from tailrace.controller.server.api import PREFIX
from tailrace.controller.server.routes import workflows
from tailrace.controller.server.web import http
from tailrace.controller.server.web.app import guarded_app
from tailrace.dataflow.errors import NotFoundError, TailraceError
from tailrace.dataflow.network.rpc import Endpoint


@contextlib.contextmanager
def naming_the_flags() -> Iterator[None]:
    try:
        yield
    except TailraceError as error:
        raise TailraceError(
            f"{error} A script with a workflow listens for its consumers: submit it to the "
            "server, or give it a free --port."
        ) from None


@contextlib.asynccontextmanager
async def answering(controller: Controller, endpoint: Endpoint) -> AsyncIterator[None]:
    with naming_the_flags():
        listener = http.listen(endpoint)
    with listener:
        async with http.answering(_app(controller), endpoint, listener):
            yield


def _app(controller: Controller) -> FastAPI:
    app = guarded_app(controller.service.token)
    app.state.workflows = controller.workflows.service
    app.include_router(workflows.router, prefix=PREFIX)

    @app.get(f"{PREFIX}/cluster")
    async def cluster() -> dict[str, object]:
        return {"grpc_port": controller.service.port, "controllers": []}

    @app.api_route(f"{PREFIX}/{{path:path}}", methods=["GET", "POST", "PATCH", "DELETE"])
    async def refuse() -> None:
        raise NotFoundError(
            "This port belongs to `tailrace run`, which answers only about its workflows. "
            "Other commands need `tailrace serve`, or --state-dir where they take it."
        )

    return app
