"""Routes for workflows, which any controller answers from the database."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request

from tailrace.controller.server.api.requests import MAX_CHECKPOINT
from tailrace.controller.server.api.responses import DEFAULT_LIMIT, ByName, Limit, Page
from tailrace.workflows import admin
from tailrace.workflows.admin import InstanceView, WorkflowView
from tailrace.workflows.instances import State
from tailrace.workflows.service import WorkflowService

router = APIRouter(prefix="/workflows")


async def _service(request: Request) -> WorkflowService:
    service: WorkflowService = request.app.state.workflows
    return service


Service = Annotated[WorkflowService, Depends(_service)]


@router.get("")
async def list_workflows(service: Service, paging: ByName) -> Page[WorkflowView]:
    """List the workflows, with their counts of instances."""
    views = await service.run(admin.list_workflows)
    return paging.page(views, lambda view: view.name)


@router.get("/{workflow}/instances")
async def list_instances(
    workflow: str,
    service: Service,
    status: State | None = None,
    after: Annotated[int, Query(ge=0, le=MAX_CHECKPOINT)] = 0,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[InstanceView]:
    """List the instances in flight, oldest first. A completed one goes at the next checkpoint."""
    views, has_more = await service.run(admin.list_instances, workflow, status, after, limit)
    return Page(items=views, next=str(views[-1].number) if has_more else None)


@router.post("/{workflow}/instances/{instance}/retry", status_code=204)
async def retry_instance(workflow: str, instance: str, service: Service) -> None:
    """Give a parked instance's failed stages their attempts again."""
    await service.run(admin.retry, workflow, instance)


@router.post("/{workflow}/instances/{instance}/cancel", status_code=204)
async def cancel_instance(workflow: str, instance: str, service: Service) -> None:
    """Delete an instance. It gives no row, and the outputs of its running tasks are refused."""
    await service.run(admin.cancel, workflow, instance)
