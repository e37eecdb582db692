"""One function, from columns of arguments to a column of results."""

from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.udfs.annotations import Annotated
from tailrace.dataflow.udfs.definition import Definition
from tailrace.dataflow.udfs.library import Library
from tailrace.worker.rejects.failed_rows import Failed, PartFailed, in_parts
from tailrace.worker.udfs.awaiting import Awaiter, CallTimedOut, Numbered
from tailrace.worker.udfs.results import WrongResult, check_for, is_same_sort


class Function:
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
        return parts[0] if len(parts) == 1 else pa.concat_arrays(
            [pa.nulls(0, kind), *parts]
        ), failed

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
        """A value may have no Python form, as the year 10000 has not."""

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
        """No row is to blame for these, so they are never rejects."""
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
