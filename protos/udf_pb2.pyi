from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class UdfFile(_message.Message):
    __slots__ = ("name", "source")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    name: str
    source: str
    def __init__(self, name: _Optional[str] = ..., source: _Optional[str] = ...) -> None: ...

class PythonCall(_message.Message):
    __slots__ = ("function", "arguments", "guard", "passed")
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    GUARD_FIELD_NUMBER: _ClassVar[int]
    PASSED_FIELD_NUMBER: _ClassVar[int]
    function: str
    arguments: _containers.RepeatedScalarFieldContainer[str]
    guard: str
    passed: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, function: _Optional[str] = ..., arguments: _Optional[_Iterable[str]] = ..., guard: _Optional[str] = ..., passed: _Optional[_Iterable[str]] = ...) -> None: ...

class PythonShape(_message.Message):
    __slots__ = ("kind", "is_optional", "name", "members")
    KIND_FIELD_NUMBER: _ClassVar[int]
    IS_OPTIONAL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    kind: str
    is_optional: bool
    name: str
    members: _containers.RepeatedCompositeFieldContainer[PythonShape]
    def __init__(self, kind: _Optional[str] = ..., is_optional: bool = ..., name: _Optional[str] = ..., members: _Optional[_Iterable[_Union[PythonShape, _Mapping]]] = ...) -> None: ...

class UdfSignature(_message.Message):
    __slots__ = ("name", "place", "is_aggregate", "parameters", "required_count", "is_variadic", "result")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    IS_AGGREGATE_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    REQUIRED_COUNT_FIELD_NUMBER: _ClassVar[int]
    IS_VARIADIC_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    name: str
    place: str
    is_aggregate: bool
    parameters: _containers.RepeatedCompositeFieldContainer[PythonShape]
    required_count: int
    is_variadic: bool
    result: bytes
    def __init__(self, name: _Optional[str] = ..., place: _Optional[str] = ..., is_aggregate: bool = ..., parameters: _Optional[_Iterable[_Union[PythonShape, _Mapping]]] = ..., required_count: _Optional[int] = ..., is_variadic: bool = ..., result: _Optional[bytes] = ...) -> None: ...

class UdfInspection(_message.Message):
    __slots__ = ("files", "signatures", "error")
    FILES_FIELD_NUMBER: _ClassVar[int]
    SIGNATURES_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[UdfFile]
    signatures: _containers.RepeatedCompositeFieldContainer[UdfSignature]
    error: str
    def __init__(self, files: _Optional[_Iterable[_Union[UdfFile, _Mapping]]] = ..., signatures: _Optional[_Iterable[_Union[UdfSignature, _Mapping]]] = ..., error: _Optional[str] = ...) -> None: ...
