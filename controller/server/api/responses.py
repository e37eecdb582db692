"""The shapes that many responses share: an error, and one page of a list."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from tailrace.dataflow.advice import for_server
from tailrace.dataflow.errors import (
    CompileError,
    NotFoundError,
    RetryableError,
    TailraceError,
    UsageError,
)
from tailrace.dataflow.secrets import references
from tailrace.dataflow.text import shorten, valid_text

_PROBLEMS_SHOWN = 5
_STATUSES = ((UsageError, 400), (NotFoundError, 404), (RetryableError, 503), (TailraceError, 409))
_CODES = {
    400: "invalid_request",
    401: "unauthorized",
    404: "not_found",
    405: "method_not_allowed",
    409: "conflict",
    413: "too_large",
    422: "invalid_request",
    503: "unavailable",
}
Item = TypeVar("Item")
Key = TypeVar("Key", int, str)

DEFAULT_LIMIT, MAX_LIMIT = 100, 1000
Limit = Annotated[int, Query(ge=1, le=MAX_LIMIT)]


class Problem(BaseModel):
    """What was wrong with a request."""

    code: str = Field(examples=["invalid_sql", *dict.fromkeys(_CODES.values())])
    message: str
    line: int | None = Field(None, description="The line of a SQL error, from 1.")
    column: int | None = None
    include: str | None = Field(None, description="The included file that the line is in, if any.")


class ErrorBody(BaseModel):
    """The body of every error response."""

    error: Problem


def error_response(
    status: int, message: str, headers: Mapping[str, str] | None = None, **fields: object
) -> JSONResponse:
    """Build the response for an error. `fields` are further fields of its Problem."""
    problem = {"code": _CODES.get(status, "internal"), "message": valid_text(message), **fields}
    return JSONResponse({"error": problem}, status, headers)


def add_handlers(app: FastAPI) -> None:
    """Have an application answer every exception with an ErrorBody."""
    for kind in (TailraceError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _respond)


async def _respond(request: Request, error: Exception) -> JSONResponse:
    message = for_server(references.redact(str(error)), request.path_params.get("name", "NAME"))
    match error:
        case CompileError(line=line, column=column):
            place: dict[str, Any] = {"line": line, "column": column}
            place |= {"include": error.include} if error.include else {}
            return error_response(400, message, code="invalid_sql", **place)
        case TailraceError():
            status = next(status for kind, status in _STATUSES if isinstance(error, kind))
            return error_response(status, message)
        case RequestValidationError():
            problems = error.errors()[:_PROBLEMS_SHOWN]
            return error_response(422, " ".join(_describe(problem) for problem in problems))
        case HTTPException():
            return error_response(error.status_code, error.detail, error.headers)
    return error_response(500, "An internal error. The server's log has the cause.")


def _describe(problem: Mapping[str, Any]) -> str:
    place = problem["loc"]
    if problem["type"] == "json_invalid" or isinstance(problem.get("input"), bytes):
        return "The body must be a JSON object, sent with Content-Type: application/json."
    field = ".".join(map(str, place[1:])) or place[0]
    return shorten(f"{field}: {str(problem['msg']).removeprefix('Value error, ')}.")


class Page(BaseModel, Generic[Item]):
    """One page of a list."""

    items: list[Item]
    next: str | None = Field(description="Give it as `after` for the next page. Null on the last.")


@dataclass(frozen=True)
class Paging(Generic[Key]):
    """The page that a request asks for: up to `limit` items whose keys are above `after`."""

    after: Key | None
    limit: int

    def page(self, items: Iterable[Item], key: Callable[[Item], Key]) -> Page[Item]:
        """Cut by key rather than by offset, so that a change between requests skips nothing."""
        after, limit = self.after, self.limit
        later = sorted((item for item in items if after is None or key(item) > after), key=key)
        next_after = str(key(later[limit - 1])) if len(later) > limit else None
        return Page(items=later[:limit], next=next_after)


async def _by_name(after: str | None = None, limit: Limit = DEFAULT_LIMIT) -> Paging[str]:
    return Paging(after, limit)


async def _by_number(after: int | None = None, limit: Limit = DEFAULT_LIMIT) -> Paging[int]:
    return Paging(after, limit)


ByName = Annotated[Paging[str], Depends(_by_name)]
ByNumber = Annotated[Paging[int], Depends(_by_number)]
