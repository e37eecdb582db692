"""A decorated function, with its annotations checked."""

import inspect
import re
import typing
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.plan.schemas import schema_to_bytes
from tailrace.dataflow.udfs.annotations import Annotated, UnusableAnnotation, understand
from tailrace.dataflow.udfs.declaration import Declaration
from tailrace.protos.udf_pb2 import UdfSignature


class Definition:
    """A UDF or UDAF, with the types of its parameters and its result."""

    def __init__(self, target: Any, declaration: Declaration, variable: str, file: str) -> None:
        """`target` is a function or a class, which `file` knows as `variable`."""
        self.target, self.declaration = target, declaration
        self.name = sql_name(target, declaration, variable)
        body = inspect.unwrap(_body_of(target))
        code = getattr(body, "__code__", None)
        self.file: str = code.co_filename if code else file
        self.place = f"{self.file} line {code.co_firstlineno}" if code else file
        self.is_async = any(map(inspect.iscoroutinefunction, (_body_of(target), body)))
        self._check_declaration()
        hints = self._hints(body)
        self._written = self._written_parameters()
        self.parameters = [self._parameter(each.name, hints) for each in self._written]
        kinds = {each.shape.kind for each in self.parameters}
        self.takes_batches = "arrow" in kinds and not declaration.is_aggregate
        if self.takes_batches and len(kinds) > 1:
            raise self._mistake("takes batches, so every parameter must be a pa.Array")
        if declaration.is_aggregate and not kinds & {"list", "arrow"}:
            raise self._mistake("is an aggregate, so it takes a group's values as in list[int]")
        self.result_type = self._result_type(hints)

    def signature(self) -> UdfSignature:
        fixed = [each for each in self._written if each.kind is not each.VAR_POSITIONAL]
        pairs = zip(self._written, self.parameters, strict=True)
        return UdfSignature(
            name=self.name,
            place=self.place,
            is_aggregate=self.declaration.is_aggregate,
            parameters=[parameter.named(written.name) for written, parameter in pairs],
            required_count=sum(each.default is each.empty for each in fixed),
            is_variadic=len(fixed) < len(self._written),
            result=schema_to_bytes(pa.schema([("result", self.result_type)])),
        )

    def _mistake(self, problem: str) -> UsageError:
        return UsageError(f"{self.place}: The function {self.name} {problem}.")

    def _check_declaration(self) -> None:
        declared = self.declaration
        if not re.fullmatch(r"[^\W\d]\w*", self.name):
            raise self._mistake("needs a name of letters, digits and underscores")
        if not (declared.returns is None or isinstance(declared.returns, pa.DataType)):
            raise self._mistake("needs an Arrow type for returns=, such as pa.float64()")
        if (declared.concurrency or declared.timeout_seconds) and not self.is_async:
            raise self._mistake("is not async, so it cannot have a concurrency or a timeout")
        if inspect.isclass(self.target):
            if not any("__call__" in vars(each) for each in self.target.__mro__):
                raise self._mistake("is a class, so it needs a __call__ method")
            try:
                inspect.signature(self.target).bind()
            except TypeError:
                raise self._mistake("is a class that cannot be built without arguments") from None

    def _hints(self, body: Callable[..., Any]) -> dict[str, Any]:
        try:
            return typing.get_type_hints(body)
        except Exception as error:
            raise self._mistake(f"has an annotation that cannot be read: {error}") from None

    def _written_parameters(self) -> list[inspect.Parameter]:
        written = list(inspect.signature(_body_of(self.target)).parameters.values())
        if inspect.isclass(self.target):
            is_static = isinstance(inspect.getattr_static(self.target, "__call__"), staticmethod)
            written = written if is_static else written[1:]
        for each in written:
            if each.kind is each.KEYWORD_ONLY and each.default is each.empty:
                raise self._mistake(f"cannot be given its keyword-only parameter '{each.name}'")
        return [each for each in written if each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD)]

    def _parameter(self, name: str, hints: dict[str, Any]) -> Annotated:
        if name in hints:
            return self._understood(f"its parameter '{name}'", hints[name])
        if self.declaration.returns is not None:
            return understand(pa.Array)
        raise self._mistake(f"needs an annotation on its parameter '{name}', as in {name}: str")

    def _result_type(self, hints: dict[str, Any]) -> pa.DataType:
        if self.declaration.returns is not None:
            return self.declaration.returns
        if self.takes_batches:
            raise self._mistake("takes batches, so it needs its type, as in returns=pa.float64()")
        if "return" not in hints:
            raise self._mistake("needs an annotation on its result, as in -> str")
        if (kind := self._understood("its result", hints["return"]).result_type) is None:
            raise self._mistake("needs the whole type of its result, as in list[int], or returns=")
        return kind

    def _understood(self, what: str, annotation: Any) -> Annotated:
        try:
            return understand(annotation)
        except (UnusableAnnotation, NameError) as error:
            raise self._mistake(f"has an unusable annotation on {what}: {error}") from None


def sql_name(target: Any, declaration: Declaration, variable: str) -> str:
    """Return a function's name in SQL."""
    own_name = getattr(target, "__name__", "")
    return (declaration.name or (own_name if own_name.isidentifier() else variable)).lower()


def _body_of(target: Any) -> Callable[..., Any]:
    is_function = inspect.isroutine(target) or hasattr(target, "__wrapped__")
    body: Callable[..., Any] = target if is_function else target.__call__
    return body
