"""Routes for `apply`: making a pipeline what its script says, and which folder each came from."""

from fastapi import APIRouter
from pydantic import BaseModel

from tailrace.controller.server import applying
from tailrace.controller.server.api.requests import ApplyRequest
from tailrace.controller.server.api.responses import ByName, Page
from tailrace.controller.server.routes.dependencies import OwnersRoute, Registry, SetReconciler
from tailrace.controller.store.loads import folders_of_pipelines
from tailrace.dataflow.process.threads import run_in_own_thread

router = APIRouter()
owners_router = APIRouter(route_class=OwnersRoute)


class Origin(BaseModel):
    """A pipeline, and the folder that it was last applied from."""

    name: str
    folder: str


@owners_router.put("/pipelines/{name}")
async def apply(name: str, request: ApplyRequest, reconciler: SetReconciler) -> applying.Applied:
    """Submit, update or leave a pipeline, so that it is what this script says. It is repeatable."""
    return await applying.apply(reconciler, name, request)


@router.get("/applied")
async def list_applied(registry: Registry, paging: ByName) -> Page[Origin]:
    """List the pipelines that were applied from a folder."""
    found = await run_in_own_thread(folders_of_pipelines, registry.controller.folder.database)
    origins = (Origin(name=name, folder=folder) for name, folder in found.items())
    return paging.page(origins, lambda each: each.name)
