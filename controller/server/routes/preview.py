"""The route that shows a script's rows, and writes them nowhere."""

import json
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from tailrace.controller.server.api.requests import ScriptRequest
from tailrace.controller.server.compilation.previews import start_preview
from tailrace.controller.server.routes.dependencies import Registry
from tailrace.dataflow.messages.preview import Changed, End, Heading, Message

_LINES = "application/x-ndjson"

router = APIRouter()


class PreviewRequest(ScriptRequest):
    """A script to preview, and when to stop."""

    max_rows: int = Field(100, ge=1, le=10_000, description="Net rows, of all sinks together.")
    seconds: float = Field(10, gt=0, le=60, description="From when it begins to run.")


class PreviewTable(Heading):
    """The rows that a preview would have written to one table."""

    rows: list[dict[str, Any]]


class Preview(End):
    """The rows of a preview, and why it ended."""

    rows: list[dict[str, Any]] = Field(description="The net rows of all the tables.")
    tables: list[PreviewTable]


@router.post("/preview", response_model=Preview, responses={200: {"content": {_LINES: {}}}})
async def preview(request: Request, body: PreviewRequest, registry: Registry) -> Response:
    """Run a script, or a bare SELECT, until a limit. It writes to no sink.

    With `Accept: application/x-ndjson` rows come as they are made. Closing the request stops it.
    """

    async def disconnection() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    plan = await registry.compiler.compile(body)
    messages = await start_preview(plan, body.max_rows, body.seconds, disconnection)
    if _LINES in request.headers.get("accept", ""):
        return StreamingResponse((_line(each) async for each in messages), media_type=_LINES)
    return Response(await _document(messages), media_type="application/json")


def _line(message: Message) -> str:
    if isinstance(message, Changed):
        fields = {"table": message.table, "weights": message.weights}
        return _with_lists(fields, rows=message.rows) + "\n"
    return json.dumps(_fields(message)) + "\n"


async def _document(messages: AsyncIterator[Message]) -> str:
    net: dict[str, Counter[str]] = {}
    arrived: dict[str, list[str]] = {}
    headings: list[Heading] = []
    async for message in messages:
        if isinstance(message, Heading):
            headings.append(message)
            net[message.table], arrived[message.table] = Counter(), []
        elif isinstance(message, Changed):
            arrived[message.table] += message.rows
            for row, weight in zip(message.rows, message.weights, strict=True):
                net[message.table][row] += weight
        else:
            end = message
    rows = [list(net[h.table].elements()) if h.updating else arrived[h.table] for h in headings]
    tables = [_with_lists(_fields(h), rows=own) for h, own in zip(headings, rows, strict=True)]
    return _with_lists(_fields(end), rows=(row for own in rows for row in own), tables=tables)


def _fields(message: Heading | End) -> dict[str, Any]:
    return {name: value for name, value in message.model_dump().items() if value != []}


def _with_lists(fields: dict[str, Any], **lists: Iterable[str]) -> str:
    """An object of these fields, and of lists whose items are JSON already."""
    more = "".join(f', "{name}": [{", ".join(items)}]' for name, items in lists.items())
    return f"{json.dumps(fields)[:-1]}{more}}}"
