"""Loads users' functions, once for each worker, and applies them to columns of arguments."""

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.udfs.annotations import Annotated
from tailrace.dataflow.udfs.definition import Definition
from tailrace.dataflow.udfs.library import Library
from tailrace.protos.udf_pb2 import UdfFile, UdfInspection
from tailrace.worker.rejects.failed_rows import Failed, PartFailed, in_parts
from tailrace.worker.udfs.async_calls import Awaiter, CallTimedOut, Numbered
from tailrace.worker.udfs.results import WrongResult, check_for, is_same_sort

# A standing worker meets ever more versions. Those in use outlive their place here.
_LIBRARIES_KEPT = 16
_finding = threading.Lock()


class Function:
    """A user's Python function, applied to columns by row or by batch, with its results checked."""

    def __init__(
        self,
        library: Library,
        definition: Definition,
        call: Callable[..., Any],
        awaiter: Awaiter | None,
    ) -> None:
        self._library = library
        self._definition = definition
        self._call = call
        self._awaiter = awaiter
        self._check = check_for(definition.result_type)
        self._title = f"The function {definition.name}"

    def needs_value(self, place: int) -> bool:
        """Whether a NULL for this argument gives NULL without a call."""
        return not (self._definition.takes_batches or self._parameter(place).shape.is_optional)

    def apply(
        self, arguments: Sequence[pa.Array], row_count: int, kind: pa.DataType, *, finds_all: bool
    ) -> tuple[pa.Array, Failed]:
        """The results of the rows that did not fail. Unless it `finds_all`, it stops at one."""
        if not self._definition.takes_batches:
            return self._by_row(arguments, row_count, kind, finds_all)

        def compute(start: int, end: int) -> pa.Array:
            part = [column.slice(start, end - start) for column in arguments]
            return self._for_batch(part, end - start, kind)

        parts, failed = in_parts(compute, row_count, finds_all=finds_all)
        column = parts[0] if len(parts) == 1 else pa.concat_arrays([pa.nulls(0, kind), *parts])
        return column, failed

    def _parameter(self, place: int) -> Annotated:
        parameters = self._definition.parameters
        return parameters[min(place, len(parameters) - 1)]

    def _by_row(
        self, arguments: Sequence[pa.Array], row_count: int, kind: pa.DataType, finds_all: bool
    ) -> tuple[pa.Array, Failed]:
        results: list[Any] = [None] * row_count
        details: dict[int, str] = {}
        call, check = self._call, self._check

        def on_result(row: int, result: Any) -> None:
            results[row] = check(result)

        def on_error(row: int, error: BaseException) -> bool:
            details[row] = self._describe(error)
            return finds_all

        rows = self._python_rows(arguments, row_count, on_error)
        if self._awaiter:
            self._awaiter.call_each(call, rows, on_result, on_error)
        else:
            for row, values in rows:
                try:
                    results[row] = check(call(*values))
                except BaseException as error:  # Not even sys.exit() may end the task unexplained.
                    if not on_error(row, error):
                        break
        column, failed = pa.array(results, kind), Failed.of(details)
        if failed:
            column = column.take(np.delete(np.arange(row_count), failed.rows))
        return column, failed

    def _python_rows(
        self,
        arguments: Sequence[pa.Array],
        row_count: int,
        on_error: Callable[[int, BaseException], bool],
    ) -> Iterator[Numbered]:
        """Convert the arguments to Python. Some values fail, such as the year 10000."""

        def convert(start: int, end: int) -> Iterator[Numbered]:
            try:
                columns = [
                    _python_values(column.slice(start, end - start), self._parameter(place))
                    for place, column in enumerate(arguments)
                ]
            except Exception as error:
                if end - start == 1:
                    on_error(start, error)
                raise PartFailed from None
            return enumerate(zip(*columns, strict=True) if columns else repeat((), end), start)

        for part in in_parts(convert, row_count, finds_all=True)[0]:
            yield from part

    def _for_batch(self, arguments: list[pa.Array], row_count: int, kind: pa.DataType) -> pa.Array:
        try:
            result = self._awaited(arguments) if self._awaiter else self._call(*arguments)
            if isinstance(result, list):
                result = pa.array(map(self._check, result), kind)
        except BaseException as error:
            raise PartFailed(self._describe(error)) from None
        column = self._as_array(result)
        if len(column) != row_count:
            raise self._broken(f"a batch of length {len(column):,} for one of length {row_count:,}")
        if not is_same_sort(column.type, kind):
            declared = self._definition.result_type
            raise self._broken(f"an array of {column.type}, but declares returns={declared}")
        try:
            return column if column.type == kind else column.cast(kind)
        except pa.ArrowException as error:
            raise PartFailed(f"{self._title} returned a value out of range: {error}") from None

    def _awaited(self, arguments: list[pa.Array]) -> Any:
        outcomes: list[Any] = []

        def keep(_: int, outcome: Any) -> Any:
            outcomes.append(outcome)

        assert self._awaiter
        self._awaiter.call_each(self._call, [(0, tuple(arguments))], keep, keep)
        if isinstance(outcomes[0], BaseException):
            raise outcomes[0]
        return outcomes[0]

    def _as_array(self, result: Any) -> pa.Array:
        if not isinstance(result, pa.Array | pa.ChunkedArray):
            problem = self._broken(f"a {type(result).__name__} that is not an array")
            if not hasattr(result, "__array__"):
                raise problem
            try:
                result = pa.array(result)
            except (pa.ArrowException, TypeError, ValueError):
                raise problem from None
        return result.combine_chunks() if isinstance(result, pa.ChunkedArray) else result

    def _broken(self, result: str) -> TailraceError:
        """The error for a bad batch result. No row is to blame, so it is never a reject."""
        return TailraceError(f"{self._title} ({self._definition.place}) returned {result}.")

    def _describe(self, error: BaseException) -> str:
        if isinstance(error, WrongResult):
            return f"{self._title} ({self._definition.place}) returned {error}"
        if isinstance(error, CallTimedOut):
            return f"{self._title} ({self._definition.place}) timed out after {error}"
        return f"{self._title} failed: {self._library.describe(error)}"


def _python_values(column: pa.Array, parameter: Annotated) -> list[Any]:
    if parameter.shape.kind == "arrow":  # An aggregate that takes each group as an array.
        return [group.values for group in column]
    values: list[Any] = (
        column.to_pylist(maps_as_pydicts="strict")
        if "map<" in str(column.type)
        else column.to_pylist()
    )
    return list(map(parameter.loaded, values)) if parameter.load else values


def load_function(files: Sequence[UdfFile], name: str) -> Function:
    """Get a function from a pipeline's UDF files, which are imported on first use."""
    with _finding:
        loader = _loader_for(UdfInspection(files=files).SerializeToString())
    return loader.function(name)


def forget_libraries() -> None:
    """Drop the imported UDF files, so that the next call imports them anew."""
    _loader_for.cache_clear()


class _Loader:
    """Builds one library's functions. It has its own lock, so a slow import blocks no other."""

    def __init__(self, files: Sequence[UdfFile]) -> None:
        self._files = files
        self._lock = threading.Lock()
        self._library: Library | None = None
        self._functions: dict[str, Function] = {}

    def function(self, name: str) -> Function:
        with self._lock:
            if name not in self._functions:
                self._library = self._library or Library(self._files)
                self._functions[name] = _build(self._library, name)
            return self._functions[name]


@lru_cache(_LIBRARIES_KEPT)
def _loader_for(files: bytes) -> _Loader:
    return _Loader(UdfInspection.FromString(files).files)


def _build(library: Library, name: str) -> Function:
    if (definition := library.definitions.get(name)) is None:
        raise TailraceError(f"On this worker, the UDF files define no function {name}.")
    awaiter = Awaiter(definition.declaration) if definition.is_async else None
    call: Any = definition.target
    if inspect.isclass(call):
        try:
            call = awaiter.on_loop(call) if awaiter else call()
        except (Exception, SystemExit) as error:
            reason = library.describe(error)
            raise TailraceError(f"The function {name} could not be built: {reason}") from None
    return Function(library, definition, call, awaiter)
