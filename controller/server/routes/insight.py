"""Routes for the console: a pipeline's graph, script and charts."""

import math
import time
from typing import Annotated, Self

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from tailrace.controller.metrics.trends import Point
from tailrace.controller.server.api import PREFIX
from tailrace.controller.server.api.pages import DEFAULT_LIMIT, Limit, Page, page_of
from tailrace.controller.server.api.requests import Script
from tailrace.controller.server.cluster.relay import RELAYED_HEADER
from tailrace.controller.server.pipelines.updating import script_of
from tailrace.controller.server.routes.dependencies import OwnersRoute, Registry, Snapshot
from tailrace.controller.views.graphs import Graph

_THROUGHPUT_SECONDS = 60

router = APIRouter()
owners_router = APIRouter(prefix="/pipelines/{name}", route_class=OwnersRoute)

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
async def list_throughput(
    request: Request, registry: Registry, after: str | None = None, limit: Limit = DEFAULT_LIMIT
) -> Page[Throughput]:
    """List the recent rates of each pipeline and replica that has been sampled."""
    found, start = {}, time.time() - _THROUGHPUT_SECONDS
    if RELAYED_HEADER not in request.headers:
        pages = await registry.relay.gather(
            f"{PREFIX}/throughput", after=after, limit=min(limit + 1, 1000)
        )
        found = {item["name"]: Throughput(**item) for page in pages for item in page["items"]}
    for driver in registry.all():
        if points := driver.progress.trend.since(start):
            lag = points[-1].watermark_lag_seconds
            found[driver.name] = Throughput(
                name=driver.name,
                rows_read_per_second=[round(each.rows_read_per_second, 3) for each in points],
                rows_written_per_second=points[-1].rows_written_per_second,
                watermark_lag_seconds=None if math.isnan(lag) else lag,
            )
    return page_of(found.values(), lambda each: each.name, after, limit)
