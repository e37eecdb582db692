"""The calling program's Python functions, as UDFs of a query that runs in its process."""

import contextlib
import copy
import gc
import inspect
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tailrace.dataflow.errors import OutputClosedError, UsageError
from tailrace.dataflow.process.handles import handle_for
from tailrace.dataflow.scripts.files import read_udf_files
from tailrace.dataflow.udfs.declaration import Declaration, declaration_of
from tailrace.dataflow.udfs.definition import Definition, sql_name
from tailrace.dataflow.udfs.library import Library
from tailrace.protos.udf_pb2 import UdfFile
from tailrace.worker.udfs.function import forget_libraries

Udf = Callable[..., Any] | str | os.PathLike[str]
"""A decorated function or class, or the path of a file of them."""

_PLACE = "<python>"


@contextlib.contextmanager
def program_udf_files(
    listed: Iterable[Udf] | Udf,
    sql: str,
    visible: Mapping[str, object],
    is_over: Callable[[], bool],
) -> Iterator[dict[str, str]]:
    """Yield a query's UDF files, which hold a handle to its listed and `visible` functions."""
    udfs: list[Udf] = (
        [listed] if callable(listed) or isinstance(listed, str | os.PathLike) else [*listed]
    )
    paths = [each for each in udfs if isinstance(each, str | os.PathLike)]
    files = [UdfFile(name=name, source=text) for name, text in read_udf_files(paths).items()]
    with handle_for([_listed(each) for each in udfs if each not in paths]) as key:
        library = Library([*files, UdfFile(name=_PLACE, source=key)])
    definitions = dict(library.definitions)
    words, decorated = set(re.findall(r"\w+", sql.lower())), _decorated(visible)
    del visible  # Or all of the caller's variables would live as long as the query.
    for name, (target, declaration, variable) in decorated.items():
        if name in words and name not in definitions:
            definitions[name] = Definition(target, declaration, variable, _PLACE)
    if not definitions:
        yield {}
        return
    try:
        with handle_for([_until(is_over, each) for each in definitions.values()]) as key:
            yield {_PLACE: key}
    finally:
        # No later query has this key, so its models would stay loaded for nothing.
        forget_libraries()
        if any(each.is_async for each in definitions.values()):
            gc.collect()  # Their event loops end when they are collected.


def _listed(target: object) -> Definition:
    if (declaration := declaration_of(target)) is None:
        raise UsageError(
            f"udfs takes files, and functions with @tailrace.udf or @tailrace.udaf, not {target!r}."
        )
    return Definition(target, declaration, "", _PLACE)


def _decorated(visible: Mapping[str, object]) -> dict[str, tuple[object, Declaration, str]]:
    found: dict[str, tuple[object, Declaration, str]] = {}
    for variable, value in visible.items():
        with contextlib.suppress(Exception):  # A proxy object may refuse any attribute.
            if callable(value) and (declaration := declaration_of(value)):
                name = sql_name(value, declaration, variable)
                # In a notebook, another variable may hold an earlier version of the function.
                if name not in found or variable == getattr(value, "__name__", None):
                    found[name] = (value, declaration, variable)
    return found


def _until(is_over: Callable[[], bool], definition: Definition) -> Definition:
    """Make a function raise once the query is over, which a task sees only between batches."""

    def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            if is_over():
                raise OutputClosedError("The query has ended.")
            return function(*arguments)

        return call

    class Built:
        def __new__(cls) -> Any:
            return guarded(definition.target())

    changed = copy.copy(definition)
    changed.target = Built if inspect.isclass(definition.target) else guarded(definition.target)
    return changed
