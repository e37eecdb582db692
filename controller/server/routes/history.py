"""Operations that read what a pipeline is doing, and has done."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from tailrace.controller.server.dependencies import OwnersRoute, Seen, Served, Stored
from tailrace.controller.server.pages import DEFAULT_LIMIT, Limit, Page, page_of
from tailrace.controller.threads import run_in_own_thread
from tailrace.controller.views import KeptCheckpoint, LogLine, PipelineStatus, RunView, VersionView

_LINES_AT_A_TIME = 1000

router = APIRouter(prefix="/pipelines/{name}")
# What the owner knows a moment before the database does.
owners_router = APIRouter(prefix="/pipelines/{name}", route_class=OwnersRoute)


@owners_router.get("")
async def status(sight: Seen) -> PipelineStatus:
    return PipelineStatus.of(sight)


@owners_router.get("/runs")
async def list_runs(
    sight: Seen, pipelines: Served, after: int | None = None, limit: Limit = DEFAULT_LIMIT
) -> Page[RunView]:
    store = pipelines.controller.folder.store(sight.id)
    runs = await run_in_own_thread(partial(RunView.all, sight, store))
    return page_of(runs, lambda run: run.id, after, limit)


@owners_router.get("/logs")
async def list_logs(
    sight: Seen, pipelines: Served, after: int | None = None, limit: Limit = DEFAULT_LIMIT
) -> Page[LogLine]:
    if driver := pipelines.find(sight.name):
        await driver.chores.flush_log(timeout=1)
    entries = await run_in_own_thread(pipelines.controller.folder.store(sight.id).log)
    return page_of(map(LogLine.of, entries), lambda line: line.id, after, limit)


@router.get("/versions")
async def list_versions(
    stored: Stored, pipelines: Served, after: int | None = None, limit: Limit = DEFAULT_LIMIT
) -> Page[VersionView]:
    store = pipelines.controller.folder.store(stored.id)
    versions = await run_in_own_thread(partial(VersionView.all, stored, store))
    return page_of(versions, lambda version: version.version, after, limit)


@router.get("/checkpoints")
async def list_checkpoints(
    stored: Stored, pipelines: Served, after: int | None = None, limit: Limit = DEFAULT_LIMIT
) -> Page[KeptCheckpoint]:
    kept = await run_in_own_thread(pipelines.controller.folder.store(stored.id).checkpoints)
    return page_of(map(KeptCheckpoint.of, kept), lambda each: each.number, after, limit)


@router.get(
    "/rejects",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/x-ndjson": {}}}},
)
async def list_rejects(stored: Stored, pipelines: Served) -> StreamingResponse:
    """The committed rejects, as JSON lines."""
    lines = pipelines.controller.folder.archive(stored).reject_lines()
    blocks: Iterator[bytes] = iter(lambda: b"".join(islice(lines, _LINES_AT_A_TIME)), b"")
    first = await run_in_own_thread(lambda: next(blocks, b""))  # While an error can still be told.
    return StreamingResponse(chain([first], blocks), media_type="application/x-ndjson")
