"""`web_server.py PORT FOLDER`: a bare FastAPI application, at the other end of the web connectors.

It serves the JSON lines of the file FOLDER/COUNT in three ways, and keeps the JSON that it is sent.
"""

import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response, WebSocket

ROWS_PER_BODY = 1000

app = FastAPI()
received: list[bytes] = []


def as_arrays(messages: list[bytes]) -> list[bytes]:
    starts = range(0, len(messages), ROWS_PER_BODY)
    return [b"[%s]" % b",".join(messages[start : start + ROWS_PER_BODY]) for start in starts]


@cache
def lines(count: int) -> list[bytes]:
    return Path(sys.argv[2], str(count)).read_bytes().splitlines()


@cache
def event_stream(count: int) -> bytes:
    return b"".join(b"id: %d\ndata: %s\n\n" % each for each in enumerate(lines(count)))


@cache
def pages(count: int, reader: str) -> Iterator[bytes]:
    return iter(as_arrays(lines(count)))


@app.get("/events/{count}")
async def events(count: int, request: Request) -> Response:
    content = b"" if "Last-Event-ID" in request.headers else event_stream(count)
    return Response(content, media_type="text/event-stream")


@app.get("/pages/{count}/{reader}")
async def page(count: int, reader: str) -> Response:
    return Response(next(pages(count, reader), b"[]"))


@app.websocket("/socket/{count}")
async def feed(count: int, socket: WebSocket) -> None:
    await socket.accept()
    for line in lines(count):
        await socket.send_text(line.decode())
    await socket.receive()


@app.post("/bodies")
async def keep(request: Request) -> Response:
    await request.json()
    received.append(await request.body())
    return Response()


@app.delete("/bodies")
async def take() -> Response:
    content, received[:] = b"\n".join(body.strip() for body in received), []
    return Response(content)


@app.get("/status")
async def status() -> dict[str, int]:
    return {"received": len(received)}


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
