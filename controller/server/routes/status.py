"""Routes that read a pipeline's status, history, graph and charts."""

import math
import time
from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated, Self

from fastapi import APIRouter, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from tailrace.controller.metrics.trends import Point
from tailrace.controller.protocol.replicas import set_of
from tailrace.controller.replicas.store import find_log, reject_lines
from tailrace.controller.server.api.requests import Script
from tailrace.controller.server.api.responses import ByName, ByNumber, Page
from tailrace.controller.server.pipelines.updating import script_of
from tailrace.controller.server.routes.dependencies import (
    OwnersRoute,
    PipelineOrSetRow,
    PipelineRow,
    Registry,
    Snapshot,
    Target,
)
from tailrace.controller.views.graphs import Graph
from tailrace.controller.views.history import KeptCheckpoint, LogLine, RunView, VersionView
from tailrace.controller.views.status import FullStatus
from tailrace.dataflow.process.threads import run_in_own_thread

_LINES_AT_A_TIME = 1000
_THROUGHPUT_SECONDS = 60

router = APIRouter()
# What the owner knows a moment before the database does.
owners_router = APIRouter(prefix="/pipelines/{name}", route_class=OwnersRoute)


@owners_router.get("")
async def status(target: Target) -> FullStatus:
    """A pipeline's status. That of a replica set sums up its replicas, and lists them."""
    return await target.status()


@owners_router.get("/runs")
async def list_runs(snapshot: Snapshot, registry: Registry, paging: ByNumber) -> Page[RunView]:
    """List a scheduled pipeline's runs, oldest first."""
    store = registry.controller.folder.store(snapshot.id)
    runs = await run_in_own_thread(RunView.all, snapshot, store)
    return paging.page(runs, lambda run: run.id)


@owners_router.get("/logs")
async def list_logs(
    stored: PipelineOrSetRow, registry: Registry, paging: ByNumber
) -> Page[LogLine]:
    """List a pipeline's log. That of a replica set has its replicas' lines too."""
    for driver in registry.all():
        if stored.name in (driver.name, set_of(driver.name)):
            await driver.housekeeping.flush_log(timeout=1)
    database = registry.controller.folder.database
    entries = await run_in_own_thread(find_log, database, stored)
    return paging.page(map(LogLine.of, entries), lambda line: line.id)


@router.get("/pipelines/{name}/versions")
async def list_versions(
    stored: PipelineOrSetRow, registry: Registry, paging: ByNumber
) -> Page[VersionView]:
    """List a pipeline's versions, oldest first."""
    store = registry.controller.folder.store(stored.id)
    versions = await run_in_own_thread(VersionView.all, stored, store)
    return paging.page(versions, lambda version: version.version)


@router.get("/pipelines/{name}/checkpoints")
async def list_checkpoints(
    stored: PipelineRow, registry: Registry, paging: ByNumber
) -> Page[KeptCheckpoint]:
    """List the checkpoints that are kept, oldest first."""
    kept = await run_in_own_thread(registry.controller.folder.store(stored.id).checkpoints)
    return paging.page(map(KeptCheckpoint.of, kept), lambda each: each.number)


@router.get(
    "/pipelines/{name}/rejects",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/x-ndjson": {}}}},
)
async def list_rejects(stored: PipelineOrSetRow, registry: Registry) -> StreamingResponse:
    """The committed rejects, as JSON lines."""
    lines = reject_lines(registry.controller.folder, stored)
    blocks: Iterator[bytes] = iter(lambda: b"".join(islice(lines, _LINES_AT_A_TIME)), b"")
    first = await run_in_own_thread(lambda: next(blocks, b""))  # While an error can still be told.
    return StreamingResponse(chain([first], blocks), media_type="application/x-ndjson")


Values = list[float | None]


class Series(BaseModel):
    """A pipeline's charts: a value for each time, oldest first. Rates are over ten seconds."""

    time: list[float] = Field(description="In Unix seconds.")
    rows_read_per_second: list[float]
    rows_written_per_second: list[float]
    rejects_per_second: list[float]
    busy: Values = Field(description="The share of time that the busiest subtask worked.")
    back_pressured: Values = Field(description="The highest share of time that a step was blocked.")
    watermark_lag_seconds: Values = Field(description="The highest lag of any table.")
    state_bytes: Values

    @classmethod
    def of(cls, points: list[Point]) -> Self:
        return cls.model_validate(
            {
                name: [None if math.isnan(each[at]) else round(each[at], 3) for each in points]
                for at, name in enumerate(Point._fields)
            }
        )


class Throughput(BaseModel):
    """The recent rates of one pipeline."""

    name: str
    rows_read_per_second: list[float] = Field(description="Over the last minute, oldest first.")
    rows_written_per_second: float
    watermark_lag_seconds: float | None


@owners_router.get("/graph")
async def graph(snapshot: Snapshot, registry: Registry) -> Graph:
    """The dataflow that is running, with what an edit has added, or else the one that would."""
    plan = snapshot.progress.running_plan() or snapshot.record.settings.plan
    return Graph.of(plan, await registry.compiler.describe_nodes(plan))


@owners_router.get("/script")
async def script(snapshot: Snapshot) -> Script:
    """The current version's SQL and all that it is compiled with."""
    return script_of(snapshot.record.settings)


@owners_router.get("/trend")
async def trend(snapshot: Snapshot, seconds: Annotated[int, Query(ge=1, le=86400)] = 900) -> Series:
    """The last `seconds`, as far as its present controller has seen them."""
    return Series.of(snapshot.progress.trend.since(time.time() - seconds))


@router.get("/throughput")
async def list_throughput(request: Request, registry: Registry, paging: ByName) -> Page[Throughput]:
    """List the recent rates of each pipeline and replica that has been sampled."""
    theirs = await registry.relay.gather(request, paging)
    found = {item["name"]: Throughput(**item) for item in theirs}
    start = time.time() - _THROUGHPUT_SECONDS
    for driver in registry.all():
        if points := driver.progress.trend.since(start):
            lag = points[-1].watermark_lag_seconds
            found[driver.name] = Throughput(
                name=driver.name,
                rows_read_per_second=[round(each.rows_read_per_second, 3) for each in points],
                rows_written_per_second=points[-1].rows_written_per_second,
                watermark_lag_seconds=None if math.isnan(lag) else lag,
            )
    return paging.page(found.values(), lambda each: each.name)
