"""A worker imports a pipeline's files, and builds each of its classes, once."""

import inspect
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.udfs.library import Library
from tailrace.protos.udf_pb2 import UdfFile, UdfInspection
from tailrace.worker.udfs.awaiting import Awaiter
from tailrace.worker.udfs.function import Function

# A standing worker meets ever more versions. Those in use outlive their place here.
_LIBRARIES_KEPT = 16
_finding = threading.Lock()


def load_function(files: Sequence[UdfFile], name: str) -> Function:
    with _finding:
        loader = _loader_for(UdfInspection(files=files).SerializeToString())
    return loader.function(name)


def forget_libraries() -> None:
    _loader_for.cache_clear()


class _Loader:
    """Each has its own lock, so that one pipeline's slow import holds up no other."""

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
