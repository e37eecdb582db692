"""`@tailrace.udf` and `@tailrace.udaf`. They mark a function and give it back unchanged."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar, overload

from tailrace.dataflow.udfs.declaration import ATTRIBUTE, Declaration

_Target = TypeVar("_Target", bound=Callable[..., Any])


class _Decorator:
    """Makes a function or a class callable from SQL, with types from its annotations.

    `returns` is the result's Arrow type; a function that takes `pa.Array`s needs it. `name` is the
    name in SQL. An async function has at most `concurrency` calls in progress on each worker, each
    of which fails after `timeout`: seconds, a timedelta, or a duration such as '500ms'.
    """

    def __init__(self, *, is_aggregate: bool) -> None:
        self._is_aggregate = is_aggregate

    @overload
    def __call__(self, target: _Target, /) -> _Target: ...

    @overload
    def __call__(
        self,
        /,
        *,
        returns: Any = None,
        name: str | None = None,
        concurrency: int | None = None,
        timeout: float | timedelta | str | None = None,
    ) -> Callable[[_Target], _Target]: ...

    def __call__(
        self,
        target: Any = None,
        /,
        *,
        returns: Any = None,
        name: str | None = None,
        concurrency: int | None = None,
        timeout: float | timedelta | str | None = None,
    ) -> Any:
        if concurrency is not None and not (isinstance(concurrency, int) and concurrency > 0):
            raise ValueError("concurrency must be a whole number above 0")
        declaration = Declaration(self._is_aggregate, name, returns, concurrency, _seconds(timeout))

        def mark(marked: _Target) -> _Target:
            if not callable(marked):
                raise TypeError("a UDF is a function or a class; give options as in returns=...")
            setattr(marked, ATTRIBUTE, declaration)
            return marked

        return mark if target is None else mark(target)


def _seconds(timeout: float | timedelta | str | None) -> float | None:
    if isinstance(timeout, str):
        from tailrace.dataflow.units import parse_duration

        timeout = parse_duration(timeout)
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if seconds is not None and not seconds > 0:
        raise ValueError("timeout must be longer than zero")
    return seconds


udf = _Decorator(is_aggregate=False)
udaf = _Decorator(is_aggregate=True)
