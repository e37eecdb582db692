"""Routes that read what a pipeline is doing, and has done."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from tailrace.controller.protocol.replicas import set_of
from tailrace.controller.replicas.rejects import reject_lines
from tailrace.controller.replicas.store import find_log
from tailrace.controller.server.api.pages import DEFAULT_LIMIT, Limit, Page, page_of
from tailrace.controller.server.routes.dependencies import (
    OwnersRoute,
    PipelineOrSetRow,
    PipelineRow,
    Registry,
    Snapshot,
    Target,
)
from tailrace.controller.views.history import KeptCheckpoint, LogLine, RunView, VersionView
from tailrace.controller.views.status import FullStatus
from tailrace.dataflow.process.threads import run_in_own_thread

_LINES_AT_A_TIME = 1000

router = APIRouter(prefix="/pipelines/{name}")
# What the owner knows a moment before the database does.
owners_router = APIRouter(prefix="/pipelines/{name}", route_class=OwnersRoute)


@owners_router.get("")
async def status(target: Target) -> FullStatus:
    """A pipeline's status. That of a replica set sums up its replicas, and lists them."""
    return await target.status()


@owners_router.get("/runs")
async def list_runs(
    snapshot: Snapshot, registry: Registry, after: int | None = None, limit: Limit = DEFAULT_LIMIT
) -> Page[RunView]:
    store = registry.controller.folder.store(snapshot.id)
    runs = await run_in_own_thread(partial(RunView.all, snapshot, store))
    return page_of(runs, lambda run: run.id, after, limit)


@owners_router.get("/logs")
async def list_logs(
    stored: PipelineOrSetRow,
    registry: Registry,
    after: int | None = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[LogLine]:
    """List a pipeline's log. That of a replica set has its replicas' lines too."""
    for driver in registry.all():
        if stored.name in (driver.name, set_of(driver.name)):
            await driver.housekeeping.flush_log(timeout=1)
    database = registry.controller.folder.database
    entries = await run_in_own_thread(partial(find_log, database, stored))
    return page_of(map(LogLine.of, entries), lambda line: line.id, after, limit)


@router.get("/versions")
async def list_versions(
    stored: PipelineOrSetRow,
    registry: Registry,
    after: int | None = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[VersionView]:
    store = registry.controller.folder.store(stored.id)
    versions = await run_in_own_thread(partial(VersionView.all, stored, store))
    return page_of(versions, lambda version: version.version, after, limit)


@router.get("/checkpoints")
async def list_checkpoints(
    stored: PipelineRow, registry: Registry, after: int | None = None, limit: Limit = DEFAULT_LIMIT
) -> Page[KeptCheckpoint]:
    kept = await run_in_own_thread(registry.controller.folder.store(stored.id).checkpoints)
    return page_of(map(KeptCheckpoint.of, kept), lambda each: each.number, after, limit)


@router.get(
    "/rejects",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/x-ndjson": {}}}},
)
async def list_rejects(stored: PipelineOrSetRow, registry: Registry) -> StreamingResponse:
    """The committed rejects, as JSON lines."""
    lines = reject_lines(registry.controller.folder, stored)
    blocks: Iterator[bytes] = iter(lambda: b"".join(islice(lines, _LINES_AT_A_TIME)), b"")
    first = await run_in_own_thread(lambda: next(blocks, b""))  # While an error can still be told.
    return StreamingResponse(chain([first], blocks), media_type="application/x-ndjson")
