"""The ports of `tailrace run`, on which workflow consumers and `tailrace workflow` find it."""

import contextlib
from collections.abc import AsyncIterator

from fastapi import FastAPI

from tailrace.controller.checkpoints.state_folder import StateFolder
from tailrace.controller.controller import SchedulerFactory
from tailrace.controller.driver.driver import Echo
from tailrace.controller.listening import ListeningController
from tailrace.controller.server.api import PREFIX
from tailrace.controller.server.routes import workflows
from tailrace.controller.server.web import http
from tailrace.controller.server.web.app import guarded_app
from tailrace.dataflow.errors import NotFoundError, TailraceError
from tailrace.dataflow.network.rpc import Endpoint
from tailrace.dataflow.network.tokens import server_token


@contextlib.asynccontextmanager
async def listening(
    folder: StateFolder,
    ports: tuple[int, int],
    make_scheduler: SchedulerFactory,
    echo: Echo,
    pipeline: str,
) -> AsyncIterator[ListeningController]:
    """Run a controller that serves one pipeline's workflows, on an HTTP and a gRPC port."""
    web, grpc = (Endpoint(port=port) for port in ports)
    async with contextlib.AsyncExitStack() as opened:
        try:
            controller = await opened.enter_async_context(
                ListeningController(folder, grpc, server_token(), make_scheduler, echo, pipeline)
            )
            listener = opened.enter_context(http.listen(web))
        except TailraceError as error:
            raise TailraceError(
                f"{error} A script with a workflow listens for its consumers: submit it to the "
                "server, or give it a free --port."
            ) from None
        async with http.answering(_app(controller), web, listener):
            yield controller


def _app(controller: ListeningController) -> FastAPI:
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
