from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WorkflowCaller(_message.Message):
    __slots__ = ("pipeline", "attempt", "workflow")
    PIPELINE_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    pipeline: str
    attempt: int
    workflow: str
    def __init__(self, pipeline: _Optional[str] = ..., attempt: _Optional[int] = ..., workflow: _Optional[str] = ...) -> None: ...

class WorkflowDone(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DefineRequest(_message.Message):
    __slots__ = ("caller", "definition_json")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    DEFINITION_JSON_FIELD_NUMBER: _ClassVar[int]
    caller: WorkflowCaller
    definition_json: str
    def __init__(self, caller: _Optional[_Union[WorkflowCaller, _Mapping]] = ..., definition_json: _Optional[str] = ...) -> None: ...

class StartRequest(_message.Message):
    __slots__ = ("caller", "writer", "writer_attempt", "parcel", "events_json")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    WRITER_FIELD_NUMBER: _ClassVar[int]
    WRITER_ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    PARCEL_FIELD_NUMBER: _ClassVar[int]
    EVENTS_JSON_FIELD_NUMBER: _ClassVar[int]
    caller: WorkflowCaller
    writer: str
    writer_attempt: int
    parcel: int
    events_json: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, caller: _Optional[_Union[WorkflowCaller, _Mapping]] = ..., writer: _Optional[str] = ..., writer_attempt: _Optional[int] = ..., parcel: _Optional[int] = ..., events_json: _Optional[_Iterable[str]] = ...) -> None: ...

class StartResponse(_message.Message):
    __slots__ = ("is_started",)
    IS_STARTED_FIELD_NUMBER: _ClassVar[int]
    is_started: bool
    def __init__(self, is_started: bool = ...) -> None: ...

class BacklogRequest(_message.Message):
    __slots__ = ("caller", "writer")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    WRITER_FIELD_NUMBER: _ClassVar[int]
    caller: WorkflowCaller
    writer: str
    def __init__(self, caller: _Optional[_Union[WorkflowCaller, _Mapping]] = ..., writer: _Optional[str] = ...) -> None: ...

class BacklogResponse(_message.Message):
    __slots__ = ("started", "share", "held")
    STARTED_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    started: int
    share: int
    held: int
    def __init__(self, started: _Optional[int] = ..., share: _Optional[int] = ..., held: _Optional[int] = ...) -> None: ...

class WorkflowPlace(_message.Message):
    __slots__ = ("workflow_id", "place")
    WORKFLOW_ID_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    workflow_id: str
    place: int
    def __init__(self, workflow_id: _Optional[str] = ..., place: _Optional[int] = ...) -> None: ...

class ReadRequest(_message.Message):
    __slots__ = ("caller", "after", "max_instances")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    MAX_INSTANCES_FIELD_NUMBER: _ClassVar[int]
    caller: WorkflowCaller
    after: WorkflowPlace
    max_instances: int
    def __init__(self, caller: _Optional[_Union[WorkflowCaller, _Mapping]] = ..., after: _Optional[_Union[WorkflowPlace, _Mapping]] = ..., max_instances: _Optional[int] = ...) -> None: ...

class ReadResponse(_message.Message):
    __slots__ = ("instance_ids", "events_json", "outputs_json", "started_us", "completed_us", "reached", "has_ended")
    INSTANCE_IDS_FIELD_NUMBER: _ClassVar[int]
    EVENTS_JSON_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_JSON_FIELD_NUMBER: _ClassVar[int]
    STARTED_US_FIELD_NUMBER: _ClassVar[int]
    COMPLETED_US_FIELD_NUMBER: _ClassVar[int]
    REACHED_FIELD_NUMBER: _ClassVar[int]
    HAS_ENDED_FIELD_NUMBER: _ClassVar[int]
    instance_ids: _containers.RepeatedScalarFieldContainer[str]
    events_json: _containers.RepeatedScalarFieldContainer[str]
    outputs_json: _containers.RepeatedScalarFieldContainer[str]
    started_us: _containers.RepeatedScalarFieldContainer[int]
    completed_us: _containers.RepeatedScalarFieldContainer[int]
    reached: WorkflowPlace
    has_ended: bool
    def __init__(self, instance_ids: _Optional[_Iterable[str]] = ..., events_json: _Optional[_Iterable[str]] = ..., outputs_json: _Optional[_Iterable[str]] = ..., started_us: _Optional[_Iterable[int]] = ..., completed_us: _Optional[_Iterable[int]] = ..., reached: _Optional[_Union[WorkflowPlace, _Mapping]] = ..., has_ended: bool = ...) -> None: ...

class RemoveRequest(_message.Message):
    __slots__ = ("caller", "definition")
    CALLER_FIELD_NUMBER: _ClassVar[int]
    DEFINITION_FIELD_NUMBER: _ClassVar[int]
    caller: WorkflowCaller
    definition: bool
    def __init__(self, caller: _Optional[_Union[WorkflowCaller, _Mapping]] = ..., definition: bool = ...) -> None: ...
