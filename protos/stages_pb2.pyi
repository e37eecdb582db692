from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PollRequest(_message.Message):
    __slots__ = ("workflow", "stage", "consumer", "max_tasks", "reserve", "wait_seconds")
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    CONSUMER_FIELD_NUMBER: _ClassVar[int]
    MAX_TASKS_FIELD_NUMBER: _ClassVar[int]
    RESERVE_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    workflow: str
    stage: str
    consumer: str
    max_tasks: int
    reserve: int
    wait_seconds: float
    def __init__(self, workflow: _Optional[str] = ..., stage: _Optional[str] = ..., consumer: _Optional[str] = ..., max_tasks: _Optional[int] = ..., reserve: _Optional[int] = ..., wait_seconds: _Optional[float] = ...) -> None: ...

class PollResponse(_message.Message):
    __slots__ = ("tasks", "lease_seconds")
    TASKS_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    tasks: _containers.RepeatedCompositeFieldContainer[Task]
    lease_seconds: float
    def __init__(self, tasks: _Optional[_Iterable[_Union[Task, _Mapping]]] = ..., lease_seconds: _Optional[float] = ...) -> None: ...

class Task(_message.Message):
    __slots__ = ("id", "instance_id", "attempt", "lease", "event_json", "outputs_json")
    class OutputsJsonEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    EVENT_JSON_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_JSON_FIELD_NUMBER: _ClassVar[int]
    id: str
    instance_id: str
    attempt: int
    lease: str
    event_json: str
    outputs_json: _containers.ScalarMap[str, str]
    def __init__(self, id: _Optional[str] = ..., instance_id: _Optional[str] = ..., attempt: _Optional[int] = ..., lease: _Optional[str] = ..., event_json: _Optional[str] = ..., outputs_json: _Optional[_Mapping[str, str]] = ...) -> None: ...

class HeartbeatRequest(_message.Message):
    __slots__ = ("workflow", "stage", "leases")
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    LEASES_FIELD_NUMBER: _ClassVar[int]
    workflow: str
    stage: str
    leases: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, workflow: _Optional[str] = ..., stage: _Optional[str] = ..., leases: _Optional[_Iterable[str]] = ...) -> None: ...

class HeartbeatResponse(_message.Message):
    __slots__ = ("lost",)
    LOST_FIELD_NUMBER: _ClassVar[int]
    lost: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, lost: _Optional[_Iterable[str]] = ...) -> None: ...

class ReportRequest(_message.Message):
    __slots__ = ("workflow", "stage", "results")
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    workflow: str
    stage: str
    results: _containers.RepeatedCompositeFieldContainer[Result]
    def __init__(self, workflow: _Optional[str] = ..., stage: _Optional[str] = ..., results: _Optional[_Iterable[_Union[Result, _Mapping]]] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("lease", "output_json", "error", "released")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    RELEASED_FIELD_NUMBER: _ClassVar[int]
    lease: str
    output_json: str
    error: str
    released: bool
    def __init__(self, lease: _Optional[str] = ..., output_json: _Optional[str] = ..., error: _Optional[str] = ..., released: bool = ...) -> None: ...

class ReportResponse(_message.Message):
    __slots__ = ("refused",)
    class RefusedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    refused: _containers.ScalarMap[str, str]
    def __init__(self, refused: _Optional[_Mapping[str, str]] = ...) -> None: ...
