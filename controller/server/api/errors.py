"""One shape for every error that the REST API answers with."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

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


class Problem(BaseModel):
    """What was wrong with a request."""

    code: str = Field(examples=["invalid_sql", *dict.fromkeys(_CODES.values())])
    message: str
    line: int | None = Field(None, description="The line of a SQL error, from 1.")
    column: int | None = None


class ErrorBody(BaseModel):
    """The body of every error response."""

    error: Problem


def error_response(
    status: int, message: str, headers: Mapping[str, str] | None = None, **fields: object
) -> JSONResponse:
    problem = {"code": _CODES.get(status, "internal"), "message": valid_text(message), **fields}
    return JSONResponse({"error": problem}, status, headers)


def add_handlers(app: FastAPI) -> None:
    for kind in (TailraceError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _respond)


async def _respond(request: Request, error: Exception) -> JSONResponse:
    message = references.redact(str(error))
    match error:
        case CompileError(line=line, column=column):
            return error_response(400, message, code="invalid_sql", line=line, column=column)
        case UsageError():
            return error_response(400, message)
        case NotFoundError():
            return error_response(404, message)
        case RetryableError():
            return error_response(503, message)
        case TailraceError():
            return error_response(409, message)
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
