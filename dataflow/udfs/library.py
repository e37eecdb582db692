"""The functions of one pipeline's files, apart from those of any other pipeline."""

import builtins
import sys
import traceback
import uuid
import weakref
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from types import ModuleType
from typing import Any

from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.process.handles import object_of
from tailrace.dataflow.text import shorten
from tailrace.dataflow.udfs.declaration import declaration_of
from tailrace.dataflow.udfs.definition import Definition
from tailrace.protos.udf_pb2 import UdfFile


class Library:
    """Imports a pipeline's UDF files, or raises UsageError. They can import each other by stem.

    A file's source may instead be a handle to Definitions that are in this process.
    """

    def __init__(self, files: Sequence[UdfFile]) -> None:
        self.definitions: dict[str, Definition] = {}
        self._file_names = {file.name for file in files}
        importer = _Importer(files)
        weakref.finalize(self, importer.forget)
        for file in files:
            if (own := object_of(file.source)) is not None:
                for definition in own:
                    self._file_names.add(definition.file)
                    self._add(definition)
                continue
            try:
                module = importer.module(file)
            except BaseException as error:  # Such as sys.exit().
                raise UsageError(f"Cannot import {file.name}: {self.describe(error)}") from None
            for variable, value in list(vars(module).items()):
                if declaration := declaration_of(value):
                    self._add(Definition(value, declaration, variable, file.name))

    def describe(self, error: BaseException) -> str:
        """An exception, with the last line of these files that it came through."""
        places = [
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        message = str(error)
        if isinstance(error, SyntaxError) and error.filename in self._file_names:
            places, message = [(error.filename, error.lineno or 1)], error.msg
        own = [f" ({name} line {line})" for name, line in places if name in self._file_names]
        kind = type(error).__name__
        return shorten(f"{kind}: {message}" if message else kind) + "".join(own[-1:])

    def _add(self, definition: Definition) -> None:
        first = self.definitions.setdefault(definition.name, definition)
        if first.target is not definition.target:
            raise UsageError(
                f"Two functions are called {first.name}, at {first.place} and at "
                f"{definition.place}. Rename one."
            )


class _Importer:
    def __init__(self, files: Iterable[UdfFile]) -> None:
        self._by_stem = {PurePath(file.name).stem: file for file in files}
        self._modules: dict[str, ModuleType] = {}

    def module(self, file: UdfFile) -> ModuleType:
        if file.name not in self._modules:
            module = self._modules[file.name] = ModuleType(f"tailrace_udf_{uuid.uuid4().hex}")
            module.__file__ = file.name
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
            sys.modules[module.__name__] = module  # Dataclasses look their module up there.
            exec(compile(file.source, file.name, "exec", dont_inherit=True), vars(module))
        return self._modules[file.name]

    def forget(self) -> None:
        for module in self._modules.values():
            sys.modules.pop(module.__name__, None)

    def _import(self, name: str, globals: Any = None, *others: Any, **named: Any) -> ModuleType:
        file = self._by_stem.get(name)
        # A file called math.py that imports math means the other one.
        is_own = file is not None and (globals or {}).get("__file__") == file.name
        if file is None or is_own or name in sys.stdlib_module_names:
            return builtins.__import__(name, globals, *others, **named)
        return self.module(file)
