from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Plan(_message.Message):
    __slots__ = ("nodes", "base_folder", "bare_select")
    NODES_FIELD_NUMBER: _ClassVar[int]
    BASE_FOLDER_FIELD_NUMBER: _ClassVar[int]
    BARE_SELECT_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    base_folder: str
    bare_select: bool
    def __init__(self, nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., base_folder: _Optional[str] = ..., bare_select: bool = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("id", "inputs", "schema", "updating", "unique_key", "source", "sink", "project", "reject_late", "assign_windows", "pane_aggregate", "window_aggregate")
    ID_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    UPDATING_FIELD_NUMBER: _ClassVar[int]
    UNIQUE_KEY_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    SINK_FIELD_NUMBER: _ClassVar[int]
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    REJECT_LATE_FIELD_NUMBER: _ClassVar[int]
    ASSIGN_WINDOWS_FIELD_NUMBER: _ClassVar[int]
    PANE_AGGREGATE_FIELD_NUMBER: _ClassVar[int]
    WINDOW_AGGREGATE_FIELD_NUMBER: _ClassVar[int]
    id: str
    inputs: _containers.RepeatedCompositeFieldContainer[Input]
    schema: bytes
    updating: bool
    unique_key: _containers.RepeatedScalarFieldContainer[str]
    source: Source
    sink: Sink
    project: Project
    reject_late: RejectLate
    assign_windows: AssignWindows
    pane_aggregate: PaneAggregate
    window_aggregate: WindowAggregate
    def __init__(self, id: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., schema: _Optional[bytes] = ..., updating: bool = ..., unique_key: _Optional[_Iterable[str]] = ..., source: _Optional[_Union[Source, _Mapping]] = ..., sink: _Optional[_Union[Sink, _Mapping]] = ..., project: _Optional[_Union[Project, _Mapping]] = ..., reject_late: _Optional[_Union[RejectLate, _Mapping]] = ..., assign_windows: _Optional[_Union[AssignWindows, _Mapping]] = ..., pane_aggregate: _Optional[_Union[PaneAggregate, _Mapping]] = ..., window_aggregate: _Optional[_Union[WindowAggregate, _Mapping]] = ...) -> None: ...

class Input(_message.Message):
    __slots__ = ("node", "routing", "keys")
    class Routing(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        FORWARD: _ClassVar[Input.Routing]
        HASH: _ClassVar[Input.Routing]
    FORWARD: Input.Routing
    HASH: Input.Routing
    NODE_FIELD_NUMBER: _ClassVar[int]
    ROUTING_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    node: str
    routing: Input.Routing
    keys: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, node: _Optional[str] = ..., routing: _Optional[_Union[Input.Routing, str]] = ..., keys: _Optional[_Iterable[str]] = ...) -> None: ...

class ConnectorTable(_message.Message):
    __slots__ = ("name", "connector", "options", "schema", "primary_key", "changes")
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONNECTOR_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    PRIMARY_KEY_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    name: str
    connector: str
    options: _containers.ScalarMap[str, str]
    schema: bytes
    primary_key: _containers.RepeatedScalarFieldContainer[str]
    changes: bool
    def __init__(self, name: _Optional[str] = ..., connector: _Optional[str] = ..., options: _Optional[_Mapping[str, str]] = ..., schema: _Optional[bytes] = ..., primary_key: _Optional[_Iterable[str]] = ..., changes: bool = ...) -> None: ...

class Source(_message.Message):
    __slots__ = ("table", "state_name", "columns", "metadata", "computed", "event_time", "bad_data", "rate_limit", "bounded")
    class BadData(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        FAIL: _ClassVar[Source.BadData]
        REJECT: _ClassVar[Source.BadData]
        DROP: _ClassVar[Source.BadData]
    FAIL: Source.BadData
    REJECT: Source.BadData
    DROP: Source.BadData
    class Metadata(_message.Message):
        __slots__ = ("name", "key")
        NAME_FIELD_NUMBER: _ClassVar[int]
        KEY_FIELD_NUMBER: _ClassVar[int]
        name: str
        key: str
        def __init__(self, name: _Optional[str] = ..., key: _Optional[str] = ...) -> None: ...
    class EventTime(_message.Message):
        __slots__ = ("column", "delay_us", "max_future_us", "idle_timeout_us", "idle_advance")
        COLUMN_FIELD_NUMBER: _ClassVar[int]
        DELAY_US_FIELD_NUMBER: _ClassVar[int]
        MAX_FUTURE_US_FIELD_NUMBER: _ClassVar[int]
        IDLE_TIMEOUT_US_FIELD_NUMBER: _ClassVar[int]
        IDLE_ADVANCE_FIELD_NUMBER: _ClassVar[int]
        column: str
        delay_us: int
        max_future_us: int
        idle_timeout_us: int
        idle_advance: bool
        def __init__(self, column: _Optional[str] = ..., delay_us: _Optional[int] = ..., max_future_us: _Optional[int] = ..., idle_timeout_us: _Optional[int] = ..., idle_advance: bool = ...) -> None: ...
    TABLE_FIELD_NUMBER: _ClassVar[int]
    STATE_NAME_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    COMPUTED_FIELD_NUMBER: _ClassVar[int]
    EVENT_TIME_FIELD_NUMBER: _ClassVar[int]
    BAD_DATA_FIELD_NUMBER: _ClassVar[int]
    RATE_LIMIT_FIELD_NUMBER: _ClassVar[int]
    BOUNDED_FIELD_NUMBER: _ClassVar[int]
    table: ConnectorTable
    state_name: str
    columns: _containers.RepeatedScalarFieldContainer[str]
    metadata: _containers.RepeatedCompositeFieldContainer[Source.Metadata]
    computed: _containers.RepeatedScalarFieldContainer[str]
    event_time: Source.EventTime
    bad_data: Source.BadData
    rate_limit: float
    bounded: bool
    def __init__(self, table: _Optional[_Union[ConnectorTable, _Mapping]] = ..., state_name: _Optional[str] = ..., columns: _Optional[_Iterable[str]] = ..., metadata: _Optional[_Iterable[_Union[Source.Metadata, _Mapping]]] = ..., computed: _Optional[_Iterable[str]] = ..., event_time: _Optional[_Union[Source.EventTime, _Mapping]] = ..., bad_data: _Optional[_Union[Source.BadData, str]] = ..., rate_limit: _Optional[float] = ..., bounded: bool = ...) -> None: ...

class Sink(_message.Message):
    __slots__ = ("table",)
    TABLE_FIELD_NUMBER: _ClassVar[int]
    table: ConnectorTable
    def __init__(self, table: _Optional[_Union[ConnectorTable, _Mapping]] = ...) -> None: ...

class Project(_message.Message):
    __slots__ = ("predicate", "columns", "reads")
    class Column(_message.Message):
        __slots__ = ("input", "sql")
        INPUT_FIELD_NUMBER: _ClassVar[int]
        SQL_FIELD_NUMBER: _ClassVar[int]
        input: str
        sql: str
        def __init__(self, input: _Optional[str] = ..., sql: _Optional[str] = ...) -> None: ...
    PREDICATE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    READS_FIELD_NUMBER: _ClassVar[int]
    predicate: str
    columns: _containers.RepeatedCompositeFieldContainer[Project.Column]
    reads: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, predicate: _Optional[str] = ..., columns: _Optional[_Iterable[_Union[Project.Column, _Mapping]]] = ..., reads: _Optional[_Iterable[str]] = ...) -> None: ...

class Window(_message.Message):
    __slots__ = ("size_us", "slide_us", "offset_us")
    SIZE_US_FIELD_NUMBER: _ClassVar[int]
    SLIDE_US_FIELD_NUMBER: _ClassVar[int]
    OFFSET_US_FIELD_NUMBER: _ClassVar[int]
    size_us: int
    slide_us: int
    offset_us: int
    def __init__(self, size_us: _Optional[int] = ..., slide_us: _Optional[int] = ..., offset_us: _Optional[int] = ...) -> None: ...

class RejectLate(_message.Message):
    __slots__ = ("time_column", "window", "state_names")
    TIME_COLUMN_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    STATE_NAMES_FIELD_NUMBER: _ClassVar[int]
    time_column: str
    window: Window
    state_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, time_column: _Optional[str] = ..., window: _Optional[_Union[Window, _Mapping]] = ..., state_names: _Optional[_Iterable[str]] = ...) -> None: ...

class AssignWindows(_message.Message):
    __slots__ = ("time_column", "window")
    TIME_COLUMN_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    time_column: str
    window: Window
    def __init__(self, time_column: _Optional[str] = ..., window: _Optional[_Union[Window, _Mapping]] = ...) -> None: ...

class Accumulator(_message.Message):
    __slots__ = ("function", "column")
    class Function(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        COUNT: _ClassVar[Accumulator.Function]
        SUM: _ClassVar[Accumulator.Function]
        MIN: _ClassVar[Accumulator.Function]
        MAX: _ClassVar[Accumulator.Function]
    COUNT: Accumulator.Function
    SUM: Accumulator.Function
    MIN: Accumulator.Function
    MAX: Accumulator.Function
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    function: Accumulator.Function
    column: str
    def __init__(self, function: _Optional[_Union[Accumulator.Function, str]] = ..., column: _Optional[str] = ...) -> None: ...

class PaneAggregate(_message.Message):
    __slots__ = ("time_column", "window", "keys", "accumulators")
    TIME_COLUMN_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    ACCUMULATORS_FIELD_NUMBER: _ClassVar[int]
    time_column: str
    window: Window
    keys: _containers.RepeatedScalarFieldContainer[str]
    accumulators: _containers.RepeatedCompositeFieldContainer[Accumulator]
    def __init__(self, time_column: _Optional[str] = ..., window: _Optional[_Union[Window, _Mapping]] = ..., keys: _Optional[_Iterable[str]] = ..., accumulators: _Optional[_Iterable[_Union[Accumulator, _Mapping]]] = ...) -> None: ...

class WindowAggregate(_message.Message):
    __slots__ = ("window", "key_count", "functions", "state_name", "description")
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    KEY_COUNT_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    STATE_NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    window: Window
    key_count: int
    functions: _containers.RepeatedScalarFieldContainer[Accumulator.Function]
    state_name: str
    description: str
    def __init__(self, window: _Optional[_Union[Window, _Mapping]] = ..., key_count: _Optional[int] = ..., functions: _Optional[_Iterable[_Union[Accumulator.Function, str]]] = ..., state_name: _Optional[str] = ..., description: _Optional[str] = ...) -> None: ...
