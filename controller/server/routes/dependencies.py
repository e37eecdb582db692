"""What FastAPI passes to the routes, and how a request reaches the pipeline's controller."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute

from tailrace.controller.server.cluster.relay import Relay
from tailrace.controller.server.pipelines.commands import Commands
from tailrace.controller.server.pipelines.registry import PipelineRegistry, snapshot_of
from tailrace.controller.server.replica_sets.commands import one_replica_needed
from tailrace.controller.server.replica_sets.reconciler import Reconciler
from tailrace.controller.server.targets import commands_for
from tailrace.controller.store.rows import StoredPipeline
from tailrace.controller.views.status import StatusSnapshot


class OwnersRoute(APIRoute):
    """A route that is relayed to the controller that owns the pipeline."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            relay: Relay = request.app.state.registry.relay
            return await relay.answer(request.path_params["name"], request, handle)

        return answer


async def _registry(request: Request) -> PipelineRegistry:
    registry: PipelineRegistry = request.app.state.registry
    return registry


async def _reconciler(request: Request) -> Reconciler:
    reconciler: Reconciler = request.app.state.reconciler
    return reconciler


Registry = Annotated[PipelineRegistry, Depends(_registry)]
SetReconciler = Annotated[Reconciler, Depends(_reconciler)]


async def _target(name: str, reconciler: SetReconciler) -> Commands:
    return await commands_for(reconciler, name)


async def _row(name: str, registry: Registry) -> StoredPipeline:
    return await registry.stored(name)


async def _pipeline_row(name: str, registry: Registry) -> StoredPipeline:
    if (stored := await registry.stored(name)).desired_state is not None:
        raise one_replica_needed(stored)
    return stored


async def _snapshot(name: str, registry: Registry) -> StatusSnapshot:
    if driver := registry.find(name):
        return snapshot_of(driver)
    return await registry.stored_snapshot(await registry.stored(name))


Target = Annotated[Commands, Depends(_target)]
"""The commands of the pipeline or replica set in the path. Needs an OwnersRoute."""
Snapshot = Annotated[StatusSnapshot, Depends(_snapshot)]
"""The status of the pipeline in the path. Needs an OwnersRoute."""
PipelineRow = Annotated[StoredPipeline, Depends(_pipeline_row)]
"""The row of the pipeline in the path, which any controller can read. Refuses a replica set."""
PipelineOrSetRow = Annotated[StoredPipeline, Depends(_row)]
"""The row of the pipeline or replica set in the path."""
