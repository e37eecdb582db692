"""Routes that list and query a checkpoint's state."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from tailrace.controller.checkpoints.inspection import Question, inspect_state, seconds_in
from tailrace.controller.server.api.requests import MAX_CHECKPOINT, Text
from tailrace.controller.server.routes.dependencies import PipelineRow
from tailrace.controller.server.turns import take_turn
from tailrace.controller.store.rows import StoredPipeline
from tailrace.dataflow.errors import RetryableError, UsageError
from tailrace.dataflow.messages.inspection import Format
from tailrace.dataflow.process.threads import run_in_own_thread

# Each takes a core, and up to 2 GiB.
AT_ONCE = 2
# With the waits before and after, a request still ends before a client gives up on it.
_LONGEST_SECONDS = 90
_QUEUE_SECONDS = _STORAGE_GRACE_SECONDS = 10
_KEPT = "A kept checkpoint. The default is the latest."
_TIMEOUT = f"Seconds, or a duration such as '5s', up to {_LONGEST_SECONDS} s. The default is 60 s."

router = APIRouter(prefix="/pipelines/{name}/state")


class Column(BaseModel):
    """A column's name and SQL type."""

    name: str
    type: str


class StateTable(BaseModel):
    """One piece of a checkpoint's state, as a table that can be queried."""

    name: str
    description: str
    columns: list[Column]
    rows: int | None = Field(description="Null if they were not counted in half the timeout.")
    bytes: int = Field(description="As stored, with rows that a merge has yet to remove.")


class ReadPosition(BaseModel):
    """How far a split had been read at a checkpoint."""

    table: str
    connector: str
    split: str
    position: Any = Field(description="In the connector's own terms.")
    watermark: str | None
    finished: bool


class StateListing(BaseModel):
    """A checkpoint's state tables and read positions."""

    checkpoint: int
    tables: list[StateTable]
    sources: list[ReadPosition]


class StateQuery(BaseModel):
    """A query over a checkpoint's state tables."""

    model_config = ConfigDict(extra="forbid")

    query: Text = Field(description="One SELECT, in DuckDB's SQL.")
    checkpoint: int | None = Field(None, ge=0, le=MAX_CHECKPOINT, description=_KEPT)
    timeout: float | str | None = Field(None, description=_TIMEOUT)
    format: Format = "json"


class StateResult(BaseModel):
    """The result of a query over a checkpoint's state tables."""

    checkpoint: int
    columns: list[Column]
    rows: list[dict[str, Any]] = Field([], description="In the format `json`.")
    arrow: str = Field("", description="In the format `arrow`: an Arrow IPC stream, in base64.")


async def _inspect(request: Request, stored: StoredPipeline, question: Question) -> Response:
    """Read state, a few requests at a time. The answer is not parsed, to spare the event loop."""
    turns, folder = request.app.state.inspections, request.app.state.registry.controller.folder
    if question.seconds > _LONGEST_SECONDS:
        raise UsageError(
            f"A server reads state for at most {_LONGEST_SECONDS} s. With --state-dir, the "
            "command can take longer."
        )
    with await take_turn(turns, _QUEUE_SECONDS, f"reading state for {AT_ONCE} other requests"):
        try:
            async with asyncio.timeout(question.seconds + _STORAGE_GRACE_SECONDS):
                body = await run_in_own_thread(inspect_state, folder, stored, question)
        except TimeoutError:
            raise RetryableError("The database or checkpoint storage is not answering.") from None
    return Response(body, media_type="application/json")


@router.get("", response_model=StateListing)
async def list_state(
    request: Request,
    stored: PipelineRow,
    checkpoint: Annotated[int | None, Query(ge=0, le=MAX_CHECKPOINT, description=_KEPT)] = None,
    timeout: Annotated[
        float | str | None, Field(union_mode="left_to_right"), Query(description=_TIMEOUT)
    ] = None,
) -> Response:
    """A checkpoint's state as tables, and how far its sources have read."""
    question = Question(checkpoint, seconds=seconds_in(timeout))
    return await _inspect(request, stored, question)


@router.post("/query", response_model=StateResult)
async def query_state(request: Request, stored: PipelineRow, body: StateQuery) -> Response:
    """Run one SELECT over those tables. It changes nothing."""
    question = Question(body.checkpoint, body.query, body.format, seconds_in(body.timeout))
    return await _inspect(request, stored, question)
