from tailrace.protos import udf_pb2 as _udf_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Plan(_message.Message):
    __slots__ = ("nodes", "base_folder", "bare_select", "state_ttl_us", "rejects_failed_rows", "udf_files", "inferred", "retired_sinks", "superseded", "shortest_ttl_us", "backfill", "is_lasting", "choices")
    class InferredEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    class Backfill(_message.Message):
        __slots__ = ("id", "udf_files")
        ID_FIELD_NUMBER: _ClassVar[int]
        UDF_FILES_FIELD_NUMBER: _ClassVar[int]
        id: str
        udf_files: _containers.RepeatedCompositeFieldContainer[_udf_pb2.UdfFile]
        def __init__(self, id: _Optional[str] = ..., udf_files: _Optional[_Iterable[_Union[_udf_pb2.UdfFile, _Mapping]]] = ...) -> None: ...
    class Choices(_message.Message):
        __slots__ = ("counts", "closed", "rules", "in_order")
        class Rules(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            ANY: _ClassVar[Plan.Choices.Rules]
            ALL: _ClassVar[Plan.Choices.Rules]
            FOR_TTL: _ClassVar[Plan.Choices.Rules]
            NONE: _ClassVar[Plan.Choices.Rules]
        ANY: Plan.Choices.Rules
        ALL: Plan.Choices.Rules
        FOR_TTL: Plan.Choices.Rules
        NONE: Plan.Choices.Rules
        class CountsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: int
            def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
        COUNTS_FIELD_NUMBER: _ClassVar[int]
        CLOSED_FIELD_NUMBER: _ClassVar[int]
        RULES_FIELD_NUMBER: _ClassVar[int]
        IN_ORDER_FIELD_NUMBER: _ClassVar[int]
        counts: _containers.ScalarMap[str, int]
        closed: _containers.RepeatedScalarFieldContainer[str]
        rules: Plan.Choices.Rules
        in_order: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, counts: _Optional[_Mapping[str, int]] = ..., closed: _Optional[_Iterable[str]] = ..., rules: _Optional[_Union[Plan.Choices.Rules, str]] = ..., in_order: _Optional[_Iterable[str]] = ...) -> None: ...
    NODES_FIELD_NUMBER: _ClassVar[int]
    BASE_FOLDER_FIELD_NUMBER: _ClassVar[int]
    BARE_SELECT_FIELD_NUMBER: _ClassVar[int]
    STATE_TTL_US_FIELD_NUMBER: _ClassVar[int]
    REJECTS_FAILED_ROWS_FIELD_NUMBER: _ClassVar[int]
    UDF_FILES_FIELD_NUMBER: _ClassVar[int]
    INFERRED_FIELD_NUMBER: _ClassVar[int]
    RETIRED_SINKS_FIELD_NUMBER: _ClassVar[int]
    SUPERSEDED_FIELD_NUMBER: _ClassVar[int]
    SHORTEST_TTL_US_FIELD_NUMBER: _ClassVar[int]
    BACKFILL_FIELD_NUMBER: _ClassVar[int]
    IS_LASTING_FIELD_NUMBER: _ClassVar[int]
    CHOICES_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    base_folder: str
    bare_select: bool
    state_ttl_us: int
    rejects_failed_rows: bool
    udf_files: _containers.RepeatedCompositeFieldContainer[_udf_pb2.UdfFile]
    inferred: _containers.ScalarMap[str, bytes]
    retired_sinks: _containers.RepeatedCompositeFieldContainer[Sink]
    superseded: Plan
    shortest_ttl_us: int
    backfill: Plan.Backfill
    is_lasting: bool
    choices: Plan.Choices
    def __init__(self, nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., base_folder: _Optional[str] = ..., bare_select: bool = ..., state_ttl_us: _Optional[int] = ..., rejects_failed_rows: bool = ..., udf_files: _Optional[_Iterable[_Union[_udf_pb2.UdfFile, _Mapping]]] = ..., inferred: _Optional[_Mapping[str, bytes]] = ..., retired_sinks: _Optional[_Iterable[_Union[Sink, _Mapping]]] = ..., superseded: _Optional[_Union[Plan, _Mapping]] = ..., shortest_ttl_us: _Optional[int] = ..., backfill: _Optional[_Union[Plan.Backfill, _Mapping]] = ..., is_lasting: bool = ..., choices: _Optional[_Union[Plan.Choices, _Mapping]] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("id", "inputs", "schema", "updating", "state", "is_backfilled", "source", "sink", "project", "reject_late", "assign_windows", "pane_aggregate", "window_aggregate", "partial_aggregate", "group_aggregate", "join", "top_n", "local_top_n", "over", "unnest", "upsert", "remember", "final_table", "python_call", "session_aggregate", "mirror", "ledger", "correction", "last_seen", "limit", "spool", "tally")
    ID_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    UPDATING_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    IS_BACKFILLED_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    SINK_FIELD_NUMBER: _ClassVar[int]
    PROJECT_FIELD_NUMBER: _ClassVar[int]
    REJECT_LATE_FIELD_NUMBER: _ClassVar[int]
    ASSIGN_WINDOWS_FIELD_NUMBER: _ClassVar[int]
    PANE_AGGREGATE_FIELD_NUMBER: _ClassVar[int]
    WINDOW_AGGREGATE_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_AGGREGATE_FIELD_NUMBER: _ClassVar[int]
    GROUP_AGGREGATE_FIELD_NUMBER: _ClassVar[int]
    JOIN_FIELD_NUMBER: _ClassVar[int]
    TOP_N_FIELD_NUMBER: _ClassVar[int]
    LOCAL_TOP_N_FIELD_NUMBER: _ClassVar[int]
    OVER_FIELD_NUMBER: _ClassVar[int]
    UNNEST_FIELD_NUMBER: _ClassVar[int]
    UPSERT_FIELD_NUMBER: _ClassVar[int]
    REMEMBER_FIELD_NUMBER: _ClassVar[int]
    FINAL_TABLE_FIELD_NUMBER: _ClassVar[int]
    PYTHON_CALL_FIELD_NUMBER: _ClassVar[int]
    SESSION_AGGREGATE_FIELD_NUMBER: _ClassVar[int]
    MIRROR_FIELD_NUMBER: _ClassVar[int]
    LEDGER_FIELD_NUMBER: _ClassVar[int]
    CORRECTION_FIELD_NUMBER: _ClassVar[int]
    LAST_SEEN_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    SPOOL_FIELD_NUMBER: _ClassVar[int]
    TALLY_FIELD_NUMBER: _ClassVar[int]
    id: str
    inputs: _containers.RepeatedCompositeFieldContainer[Input]
    schema: bytes
    updating: bool
    state: State
    is_backfilled: bool
    source: Source
    sink: Sink
    project: Project
    reject_late: RejectLate
    assign_windows: AssignWindows
    pane_aggregate: PaneAggregate
    window_aggregate: WindowAggregate
    partial_aggregate: PartialAggregate
    group_aggregate: GroupAggregate
    join: Join
    top_n: TopN
    local_top_n: TopN
    over: Over
    unnest: Unnest
    upsert: Upsert
    remember: Memoize
    final_table: FinalTable
    python_call: _udf_pb2.PythonCall
    session_aggregate: SessionAggregate
    mirror: CdcMaterializer
    ledger: RetractionFilter
    correction: Correction
    last_seen: LastSeen
    limit: Limit
    spool: Spool
    tally: KeylessMaterializer
    def __init__(self, id: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., schema: _Optional[bytes] = ..., updating: bool = ..., state: _Optional[_Union[State, _Mapping]] = ..., is_backfilled: bool = ..., source: _Optional[_Union[Source, _Mapping]] = ..., sink: _Optional[_Union[Sink, _Mapping]] = ..., project: _Optional[_Union[Project, _Mapping]] = ..., reject_late: _Optional[_Union[RejectLate, _Mapping]] = ..., assign_windows: _Optional[_Union[AssignWindows, _Mapping]] = ..., pane_aggregate: _Optional[_Union[PaneAggregate, _Mapping]] = ..., window_aggregate: _Optional[_Union[WindowAggregate, _Mapping]] = ..., partial_aggregate: _Optional[_Union[PartialAggregate, _Mapping]] = ..., group_aggregate: _Optional[_Union[GroupAggregate, _Mapping]] = ..., join: _Optional[_Union[Join, _Mapping]] = ..., top_n: _Optional[_Union[TopN, _Mapping]] = ..., local_top_n: _Optional[_Union[TopN, _Mapping]] = ..., over: _Optional[_Union[Over, _Mapping]] = ..., unnest: _Optional[_Union[Unnest, _Mapping]] = ..., upsert: _Optional[_Union[Upsert, _Mapping]] = ..., remember: _Optional[_Union[Memoize, _Mapping]] = ..., final_table: _Optional[_Union[FinalTable, _Mapping]] = ..., python_call: _Optional[_Union[_udf_pb2.PythonCall, _Mapping]] = ..., session_aggregate: _Optional[_Union[SessionAggregate, _Mapping]] = ..., mirror: _Optional[_Union[CdcMaterializer, _Mapping]] = ..., ledger: _Optional[_Union[RetractionFilter, _Mapping]] = ..., correction: _Optional[_Union[Correction, _Mapping]] = ..., last_seen: _Optional[_Union[LastSeen, _Mapping]] = ..., limit: _Optional[_Union[Limit, _Mapping]] = ..., spool: _Optional[_Union[Spool, _Mapping]] = ..., tally: _Optional[_Union[KeylessMaterializer, _Mapping]] = ...) -> None: ...

class State(_message.Message):
    __slots__ = ("name", "description", "lifetime", "fingerprint", "unfiltered_fingerprint", "inputs", "results", "earlier_fingerprints", "incomplete_columns", "group_by", "expiry", "spec")
    class Columns(_message.Message):
        __slots__ = ("fingerprints",)
        FINGERPRINTS_FIELD_NUMBER: _ClassVar[int]
        fingerprints: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, fingerprints: _Optional[_Iterable[str]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    LIFETIME_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    UNFILTERED_FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    EARLIER_FINGERPRINTS_FIELD_NUMBER: _ClassVar[int]
    INCOMPLETE_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    GROUP_BY_FIELD_NUMBER: _ClassVar[int]
    EXPIRY_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    lifetime: str
    fingerprint: str
    unfiltered_fingerprint: str
    inputs: _containers.RepeatedCompositeFieldContainer[State.Columns]
    results: _containers.RepeatedScalarFieldContainer[str]
    earlier_fingerprints: _containers.RepeatedScalarFieldContainer[str]
    incomplete_columns: _containers.RepeatedScalarFieldContainer[str]
    group_by: str
    expiry: Expiry
    spec: StateSpec
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., lifetime: _Optional[str] = ..., fingerprint: _Optional[str] = ..., unfiltered_fingerprint: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[State.Columns, _Mapping]]] = ..., results: _Optional[_Iterable[str]] = ..., earlier_fingerprints: _Optional[_Iterable[str]] = ..., incomplete_columns: _Optional[_Iterable[str]] = ..., group_by: _Optional[str] = ..., expiry: _Optional[_Union[Expiry, _Mapping]] = ..., spec: _Optional[_Union[StateSpec, _Mapping]] = ...) -> None: ...

class StateSpec(_message.Message):
    __slots__ = ("label", "summary", "tables", "first_input", "groups", "holds_result", "retracts_by_key", "passes_through", "column_edits", "rows_per_key", "copied_table", "awaits_watermark", "ordered_ports")
    class ColumnEdits(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        DROP: _ClassVar[StateSpec.ColumnEdits]
        ADD_IF_APPEND_ONLY: _ClassVar[StateSpec.ColumnEdits]
        ADD: _ClassVar[StateSpec.ColumnEdits]
        KEEP_ALL: _ClassVar[StateSpec.ColumnEdits]
    DROP: StateSpec.ColumnEdits
    ADD_IF_APPEND_ONLY: StateSpec.ColumnEdits
    ADD: StateSpec.ColumnEdits
    KEEP_ALL: StateSpec.ColumnEdits
    class Column(_message.Message):
        __slots__ = ("role", "index")
        class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            INTERNAL: _ClassVar[StateSpec.Column.Role]
            INPUT: _ClassVar[StateSpec.Column.Role]
            RESULT: _ClassVar[StateSpec.Column.Role]
        INTERNAL: StateSpec.Column.Role
        INPUT: StateSpec.Column.Role
        RESULT: StateSpec.Column.Role
        ROLE_FIELD_NUMBER: _ClassVar[int]
        INDEX_FIELD_NUMBER: _ClassVar[int]
        role: StateSpec.Column.Role
        index: int
        def __init__(self, role: _Optional[_Union[StateSpec.Column.Role, str]] = ..., index: _Optional[int] = ...) -> None: ...
    class Table(_message.Message):
        __slots__ = ("part", "port", "key_count", "columns", "result", "view", "holds")
        class View(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            HIDDEN: _ClassVar[StateSpec.Table.View]
            INPUT_ROWS: _ClassVar[StateSpec.Table.View]
            EMITTED_ROWS: _ClassVar[StateSpec.Table.View]
            TOTALS: _ClassVar[StateSpec.Table.View]
        HIDDEN: StateSpec.Table.View
        INPUT_ROWS: StateSpec.Table.View
        EMITTED_ROWS: StateSpec.Table.View
        TOTALS: StateSpec.Table.View
        PART_FIELD_NUMBER: _ClassVar[int]
        PORT_FIELD_NUMBER: _ClassVar[int]
        KEY_COUNT_FIELD_NUMBER: _ClassVar[int]
        COLUMNS_FIELD_NUMBER: _ClassVar[int]
        RESULT_FIELD_NUMBER: _ClassVar[int]
        VIEW_FIELD_NUMBER: _ClassVar[int]
        HOLDS_FIELD_NUMBER: _ClassVar[int]
        part: str
        port: int
        key_count: int
        columns: _containers.RepeatedCompositeFieldContainer[StateSpec.Column]
        result: int
        view: StateSpec.Table.View
        holds: str
        def __init__(self, part: _Optional[str] = ..., port: _Optional[int] = ..., key_count: _Optional[int] = ..., columns: _Optional[_Iterable[_Union[StateSpec.Column, _Mapping]]] = ..., result: _Optional[int] = ..., view: _Optional[_Union[StateSpec.Table.View, str]] = ..., holds: _Optional[str] = ...) -> None: ...
    class Groups(_message.Message):
        __slots__ = ("key_count", "holds")
        KEY_COUNT_FIELD_NUMBER: _ClassVar[int]
        HOLDS_FIELD_NUMBER: _ClassVar[int]
        key_count: int
        holds: str
        def __init__(self, key_count: _Optional[int] = ..., holds: _Optional[str] = ...) -> None: ...
    LABEL_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    FIRST_INPUT_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    HOLDS_RESULT_FIELD_NUMBER: _ClassVar[int]
    RETRACTS_BY_KEY_FIELD_NUMBER: _ClassVar[int]
    PASSES_THROUGH_FIELD_NUMBER: _ClassVar[int]
    COLUMN_EDITS_FIELD_NUMBER: _ClassVar[int]
    ROWS_PER_KEY_FIELD_NUMBER: _ClassVar[int]
    COPIED_TABLE_FIELD_NUMBER: _ClassVar[int]
    AWAITS_WATERMARK_FIELD_NUMBER: _ClassVar[int]
    ORDERED_PORTS_FIELD_NUMBER: _ClassVar[int]
    label: str
    summary: _containers.RepeatedScalarFieldContainer[str]
    tables: _containers.RepeatedCompositeFieldContainer[StateSpec.Table]
    first_input: int
    groups: StateSpec.Groups
    holds_result: bool
    retracts_by_key: bool
    passes_through: bool
    column_edits: StateSpec.ColumnEdits
    rows_per_key: int
    copied_table: str
    awaits_watermark: bool
    ordered_ports: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, label: _Optional[str] = ..., summary: _Optional[_Iterable[str]] = ..., tables: _Optional[_Iterable[_Union[StateSpec.Table, _Mapping]]] = ..., first_input: _Optional[int] = ..., groups: _Optional[_Union[StateSpec.Groups, _Mapping]] = ..., holds_result: bool = ..., retracts_by_key: bool = ..., passes_through: bool = ..., column_edits: _Optional[_Union[StateSpec.ColumnEdits, str]] = ..., rows_per_key: _Optional[int] = ..., copied_table: _Optional[str] = ..., awaits_watermark: bool = ..., ordered_ports: _Optional[_Iterable[int]] = ...) -> None: ...

class Expiry(_message.Message):
    __slots__ = ("ttl_us", "group", "key", "retracts", "is_unmet", "ignores_repeats", "resent_ports")
    TTL_US_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    RETRACTS_FIELD_NUMBER: _ClassVar[int]
    IS_UNMET_FIELD_NUMBER: _ClassVar[int]
    IGNORES_REPEATS_FIELD_NUMBER: _ClassVar[int]
    RESENT_PORTS_FIELD_NUMBER: _ClassVar[int]
    ttl_us: _containers.RepeatedScalarFieldContainer[int]
    group: int
    key: _containers.RepeatedScalarFieldContainer[int]
    retracts: bool
    is_unmet: bool
    ignores_repeats: bool
    resent_ports: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, ttl_us: _Optional[_Iterable[int]] = ..., group: _Optional[int] = ..., key: _Optional[_Iterable[int]] = ..., retracts: bool = ..., is_unmet: bool = ..., ignores_repeats: bool = ..., resent_ports: _Optional[_Iterable[int]] = ...) -> None: ...

class LastSeen(_message.Message):
    __slots__ = ("expiry", "state_name")
    EXPIRY_FIELD_NUMBER: _ClassVar[int]
    STATE_NAME_FIELD_NUMBER: _ClassVar[int]
    expiry: Expiry
    state_name: str
    def __init__(self, expiry: _Optional[_Union[Expiry, _Mapping]] = ..., state_name: _Optional[str] = ...) -> None: ...

class Input(_message.Message):
    __slots__ = ("node", "routing", "keys", "port", "lag_us", "broadcasts_null_keys", "is_placed")
    class Routing(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        FORWARD: _ClassVar[Input.Routing]
        HASH: _ClassVar[Input.Routing]
    FORWARD: Input.Routing
    HASH: Input.Routing
    NODE_FIELD_NUMBER: _ClassVar[int]
    ROUTING_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    LAG_US_FIELD_NUMBER: _ClassVar[int]
    BROADCASTS_NULL_KEYS_FIELD_NUMBER: _ClassVar[int]
    IS_PLACED_FIELD_NUMBER: _ClassVar[int]
    node: str
    routing: Input.Routing
    keys: _containers.RepeatedScalarFieldContainer[str]
    port: int
    lag_us: int
    broadcasts_null_keys: bool
    is_placed: bool
    def __init__(self, node: _Optional[str] = ..., routing: _Optional[_Union[Input.Routing, str]] = ..., keys: _Optional[_Iterable[str]] = ..., port: _Optional[int] = ..., lag_us: _Optional[int] = ..., broadcasts_null_keys: bool = ..., is_placed: bool = ...) -> None: ...

class ConnectorTable(_message.Message):
    __slots__ = ("name", "connector", "options", "schema", "primary_key", "changes", "secret_options", "reconcile", "wants_history")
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
    SECRET_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    RECONCILE_FIELD_NUMBER: _ClassVar[int]
    WANTS_HISTORY_FIELD_NUMBER: _ClassVar[int]
    name: str
    connector: str
    options: _containers.ScalarMap[str, str]
    schema: bytes
    primary_key: _containers.RepeatedScalarFieldContainer[str]
    changes: bool
    secret_options: _containers.RepeatedScalarFieldContainer[str]
    reconcile: bool
    wants_history: bool
    def __init__(self, name: _Optional[str] = ..., connector: _Optional[str] = ..., options: _Optional[_Mapping[str, str]] = ..., schema: _Optional[bytes] = ..., primary_key: _Optional[_Iterable[str]] = ..., changes: bool = ..., secret_options: _Optional[_Iterable[str]] = ..., reconcile: bool = ..., wants_history: bool = ...) -> None: ...

class Source(_message.Message):
    __slots__ = ("table", "state_name", "columns", "metadata", "computed", "event_time", "bad_data", "rate_limit", "bounded", "runs_python", "can_replay", "preview_harm", "new_copy", "needs_whole_rows", "is_read_once", "has_history", "is_replayed", "feeds_appends", "wanted")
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
        __slots__ = ("column", "delay_us", "max_future_us", "idle_timeout_us", "idle_advance", "follows_clock", "is_unordered", "joined_to", "awaits_first_record")
        COLUMN_FIELD_NUMBER: _ClassVar[int]
        DELAY_US_FIELD_NUMBER: _ClassVar[int]
        MAX_FUTURE_US_FIELD_NUMBER: _ClassVar[int]
        IDLE_TIMEOUT_US_FIELD_NUMBER: _ClassVar[int]
        IDLE_ADVANCE_FIELD_NUMBER: _ClassVar[int]
        FOLLOWS_CLOCK_FIELD_NUMBER: _ClassVar[int]
        IS_UNORDERED_FIELD_NUMBER: _ClassVar[int]
        JOINED_TO_FIELD_NUMBER: _ClassVar[int]
        AWAITS_FIRST_RECORD_FIELD_NUMBER: _ClassVar[int]
        column: str
        delay_us: int
        max_future_us: int
        idle_timeout_us: int
        idle_advance: bool
        follows_clock: bool
        is_unordered: bool
        joined_to: _containers.RepeatedScalarFieldContainer[str]
        awaits_first_record: bool
        def __init__(self, column: _Optional[str] = ..., delay_us: _Optional[int] = ..., max_future_us: _Optional[int] = ..., idle_timeout_us: _Optional[int] = ..., idle_advance: bool = ..., follows_clock: bool = ..., is_unordered: bool = ..., joined_to: _Optional[_Iterable[str]] = ..., awaits_first_record: bool = ...) -> None: ...
    class NewCopy(_message.Message):
        __slots__ = ("keeps_history",)
        KEEPS_HISTORY_FIELD_NUMBER: _ClassVar[int]
        keeps_history: bool
        def __init__(self, keeps_history: bool = ...) -> None: ...
    TABLE_FIELD_NUMBER: _ClassVar[int]
    STATE_NAME_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    COMPUTED_FIELD_NUMBER: _ClassVar[int]
    EVENT_TIME_FIELD_NUMBER: _ClassVar[int]
    BAD_DATA_FIELD_NUMBER: _ClassVar[int]
    RATE_LIMIT_FIELD_NUMBER: _ClassVar[int]
    BOUNDED_FIELD_NUMBER: _ClassVar[int]
    RUNS_PYTHON_FIELD_NUMBER: _ClassVar[int]
    CAN_REPLAY_FIELD_NUMBER: _ClassVar[int]
    PREVIEW_HARM_FIELD_NUMBER: _ClassVar[int]
    NEW_COPY_FIELD_NUMBER: _ClassVar[int]
    NEEDS_WHOLE_ROWS_FIELD_NUMBER: _ClassVar[int]
    IS_READ_ONCE_FIELD_NUMBER: _ClassVar[int]
    HAS_HISTORY_FIELD_NUMBER: _ClassVar[int]
    IS_REPLAYED_FIELD_NUMBER: _ClassVar[int]
    FEEDS_APPENDS_FIELD_NUMBER: _ClassVar[int]
    WANTED_FIELD_NUMBER: _ClassVar[int]
    table: ConnectorTable
    state_name: str
    columns: _containers.RepeatedScalarFieldContainer[str]
    metadata: _containers.RepeatedCompositeFieldContainer[Source.Metadata]
    computed: _containers.RepeatedScalarFieldContainer[str]
    event_time: Source.EventTime
    bad_data: Source.BadData
    rate_limit: float
    bounded: bool
    runs_python: bool
    can_replay: bool
    preview_harm: str
    new_copy: Source.NewCopy
    needs_whole_rows: bool
    is_read_once: bool
    has_history: bool
    is_replayed: bool
    feeds_appends: bool
    wanted: RowFilter
    def __init__(self, table: _Optional[_Union[ConnectorTable, _Mapping]] = ..., state_name: _Optional[str] = ..., columns: _Optional[_Iterable[str]] = ..., metadata: _Optional[_Iterable[_Union[Source.Metadata, _Mapping]]] = ..., computed: _Optional[_Iterable[str]] = ..., event_time: _Optional[_Union[Source.EventTime, _Mapping]] = ..., bad_data: _Optional[_Union[Source.BadData, str]] = ..., rate_limit: _Optional[float] = ..., bounded: bool = ..., runs_python: bool = ..., can_replay: bool = ..., preview_harm: _Optional[str] = ..., new_copy: _Optional[_Union[Source.NewCopy, _Mapping]] = ..., needs_whole_rows: bool = ..., is_read_once: bool = ..., has_history: bool = ..., is_replayed: bool = ..., feeds_appends: bool = ..., wanted: _Optional[_Union[RowFilter, _Mapping]] = ...) -> None: ...

class RowFilter(_message.Message):
    __slots__ = ("column", "operator", "value", "all_of", "any_of")
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    OPERATOR_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    ALL_OF_FIELD_NUMBER: _ClassVar[int]
    ANY_OF_FIELD_NUMBER: _ClassVar[int]
    column: str
    operator: str
    value: str
    all_of: _containers.RepeatedCompositeFieldContainer[RowFilter]
    any_of: _containers.RepeatedCompositeFieldContainer[RowFilter]
    def __init__(self, column: _Optional[str] = ..., operator: _Optional[str] = ..., value: _Optional[str] = ..., all_of: _Optional[_Iterable[_Union[RowFilter, _Mapping]]] = ..., any_of: _Optional[_Iterable[_Union[RowFilter, _Mapping]]] = ...) -> None: ...

class Sink(_message.Message):
    __slots__ = ("table", "bad_data", "fingerprint", "is_retired")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    BAD_DATA_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    IS_RETIRED_FIELD_NUMBER: _ClassVar[int]
    table: ConnectorTable
    bad_data: Source.BadData
    fingerprint: str
    is_retired: bool
    def __init__(self, table: _Optional[_Union[ConnectorTable, _Mapping]] = ..., bad_data: _Optional[_Union[Source.BadData, str]] = ..., fingerprint: _Optional[str] = ..., is_retired: bool = ...) -> None: ...

class Project(_message.Message):
    __slots__ = ("predicate", "columns", "reads")
    class Column(_message.Message):
        __slots__ = ("input", "sql", "is_null", "members")
        INPUT_FIELD_NUMBER: _ClassVar[int]
        SQL_FIELD_NUMBER: _ClassVar[int]
        IS_NULL_FIELD_NUMBER: _ClassVar[int]
        MEMBERS_FIELD_NUMBER: _ClassVar[int]
        input: str
        sql: str
        is_null: bool
        members: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, input: _Optional[str] = ..., sql: _Optional[str] = ..., is_null: bool = ..., members: _Optional[_Iterable[str]] = ...) -> None: ...
    PREDICATE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    READS_FIELD_NUMBER: _ClassVar[int]
    predicate: str
    columns: _containers.RepeatedCompositeFieldContainer[Project.Column]
    reads: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, predicate: _Optional[str] = ..., columns: _Optional[_Iterable[_Union[Project.Column, _Mapping]]] = ..., reads: _Optional[_Iterable[str]] = ...) -> None: ...

class Window(_message.Message):
    __slots__ = ("size_us", "slide_us", "offset_us", "size_months", "slide_months", "offset_months", "time_zone", "cumulates")
    SIZE_US_FIELD_NUMBER: _ClassVar[int]
    SLIDE_US_FIELD_NUMBER: _ClassVar[int]
    OFFSET_US_FIELD_NUMBER: _ClassVar[int]
    SIZE_MONTHS_FIELD_NUMBER: _ClassVar[int]
    SLIDE_MONTHS_FIELD_NUMBER: _ClassVar[int]
    OFFSET_MONTHS_FIELD_NUMBER: _ClassVar[int]
    TIME_ZONE_FIELD_NUMBER: _ClassVar[int]
    CUMULATES_FIELD_NUMBER: _ClassVar[int]
    size_us: int
    slide_us: int
    offset_us: int
    size_months: int
    slide_months: int
    offset_months: int
    time_zone: str
    cumulates: bool
    def __init__(self, size_us: _Optional[int] = ..., slide_us: _Optional[int] = ..., offset_us: _Optional[int] = ..., size_months: _Optional[int] = ..., slide_months: _Optional[int] = ..., offset_months: _Optional[int] = ..., time_zone: _Optional[str] = ..., cumulates: bool = ...) -> None: ...

class RejectLate(_message.Message):
    __slots__ = ("time_column", "window", "state_names", "lag_us")
    TIME_COLUMN_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    STATE_NAMES_FIELD_NUMBER: _ClassVar[int]
    LAG_US_FIELD_NUMBER: _ClassVar[int]
    time_column: str
    window: Window
    state_names: _containers.RepeatedScalarFieldContainer[str]
    lag_us: int
    def __init__(self, time_column: _Optional[str] = ..., window: _Optional[_Union[Window, _Mapping]] = ..., state_names: _Optional[_Iterable[str]] = ..., lag_us: _Optional[int] = ...) -> None: ...

class AssignWindows(_message.Message):
    __slots__ = ("time_column", "window")
    TIME_COLUMN_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    time_column: str
    window: Window
    def __init__(self, time_column: _Optional[str] = ..., window: _Optional[_Union[Window, _Mapping]] = ...) -> None: ...

class Accumulator(_message.Message):
    __slots__ = ("function", "column", "quantile_numerators", "quantile_denominator")
    class Function(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        COUNT: _ClassVar[Accumulator.Function]
        SUM: _ClassVar[Accumulator.Function]
        MIN: _ClassVar[Accumulator.Function]
        MAX: _ClassVar[Accumulator.Function]
        MOMENTS: _ClassVar[Accumulator.Function]
        LIST: _ClassVar[Accumulator.Function]
        BIT_AND: _ClassVar[Accumulator.Function]
        BIT_OR: _ClassVar[Accumulator.Function]
        BIT_XOR: _ClassVar[Accumulator.Function]
        BIT_DIFFERENCES: _ClassVar[Accumulator.Function]
    COUNT: Accumulator.Function
    SUM: Accumulator.Function
    MIN: Accumulator.Function
    MAX: Accumulator.Function
    MOMENTS: Accumulator.Function
    LIST: Accumulator.Function
    BIT_AND: Accumulator.Function
    BIT_OR: Accumulator.Function
    BIT_XOR: Accumulator.Function
    BIT_DIFFERENCES: Accumulator.Function
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    QUANTILE_NUMERATORS_FIELD_NUMBER: _ClassVar[int]
    QUANTILE_DENOMINATOR_FIELD_NUMBER: _ClassVar[int]
    function: Accumulator.Function
    column: str
    quantile_numerators: _containers.RepeatedScalarFieldContainer[int]
    quantile_denominator: int
    def __init__(self, function: _Optional[_Union[Accumulator.Function, str]] = ..., column: _Optional[str] = ..., quantile_numerators: _Optional[_Iterable[int]] = ..., quantile_denominator: _Optional[int] = ...) -> None: ...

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
    __slots__ = ("window", "key_count", "functions")
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    KEY_COUNT_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    window: Window
    key_count: int
    functions: _containers.RepeatedScalarFieldContainer[Accumulator.Function]
    def __init__(self, window: _Optional[_Union[Window, _Mapping]] = ..., key_count: _Optional[int] = ..., functions: _Optional[_Iterable[_Union[Accumulator.Function, str]]] = ...) -> None: ...

class SessionAggregate(_message.Message):
    __slots__ = ("gap_us", "key_count", "partition_count", "functions", "repeats_rows")
    GAP_US_FIELD_NUMBER: _ClassVar[int]
    KEY_COUNT_FIELD_NUMBER: _ClassVar[int]
    PARTITION_COUNT_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    REPEATS_ROWS_FIELD_NUMBER: _ClassVar[int]
    gap_us: int
    key_count: int
    partition_count: int
    functions: _containers.RepeatedScalarFieldContainer[Accumulator.Function]
    repeats_rows: bool
    def __init__(self, gap_us: _Optional[int] = ..., key_count: _Optional[int] = ..., partition_count: _Optional[int] = ..., functions: _Optional[_Iterable[_Union[Accumulator.Function, str]]] = ..., repeats_rows: bool = ...) -> None: ...

class PartialAggregate(_message.Message):
    __slots__ = ("keys", "accumulators", "combines")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    ACCUMULATORS_FIELD_NUMBER: _ClassVar[int]
    COMBINES_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[str]
    accumulators: _containers.RepeatedCompositeFieldContainer[Accumulator]
    combines: bool
    def __init__(self, keys: _Optional[_Iterable[str]] = ..., accumulators: _Optional[_Iterable[_Union[Accumulator, _Mapping]]] = ..., combines: bool = ...) -> None: ...

class GroupAggregate(_message.Message):
    __slots__ = ("key_count", "accumulators", "takes_partials", "rounds")
    KEY_COUNT_FIELD_NUMBER: _ClassVar[int]
    ACCUMULATORS_FIELD_NUMBER: _ClassVar[int]
    TAKES_PARTIALS_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    key_count: int
    accumulators: _containers.RepeatedCompositeFieldContainer[Accumulator]
    takes_partials: bool
    rounds: bool
    def __init__(self, key_count: _Optional[int] = ..., accumulators: _Optional[_Iterable[_Union[Accumulator, _Mapping]]] = ..., takes_partials: bool = ..., rounds: bool = ...) -> None: ...

class Join(_message.Message):
    __slots__ = ("kind", "nulls_match", "outputs", "condition", "reads", "interval", "as_of", "lookup", "is_shared")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        INNER: _ClassVar[Join.Kind]
        LEFT: _ClassVar[Join.Kind]
        RIGHT: _ClassVar[Join.Kind]
        FULL: _ClassVar[Join.Kind]
        SEMI: _ClassVar[Join.Kind]
        ANTI: _ClassVar[Join.Kind]
        MARK: _ClassVar[Join.Kind]
    INNER: Join.Kind
    LEFT: Join.Kind
    RIGHT: Join.Kind
    FULL: Join.Kind
    SEMI: Join.Kind
    ANTI: Join.Kind
    MARK: Join.Kind
    class Column(_message.Message):
        __slots__ = ("port", "place")
        PORT_FIELD_NUMBER: _ClassVar[int]
        PLACE_FIELD_NUMBER: _ClassVar[int]
        port: int
        place: int
        def __init__(self, port: _Optional[int] = ..., place: _Optional[int] = ...) -> None: ...
    class Interval(_message.Message):
        __slots__ = ("lower_us", "upper_us")
        LOWER_US_FIELD_NUMBER: _ClassVar[int]
        UPPER_US_FIELD_NUMBER: _ClassVar[int]
        lower_us: int
        upper_us: int
        def __init__(self, lower_us: _Optional[int] = ..., upper_us: _Optional[int] = ...) -> None: ...
    class AsOf(_message.Message):
        __slots__ = ("excludes_equal_time", "has_deletions")
        EXCLUDES_EQUAL_TIME_FIELD_NUMBER: _ClassVar[int]
        HAS_DELETIONS_FIELD_NUMBER: _ClassVar[int]
        excludes_equal_time: bool
        has_deletions: bool
        def __init__(self, excludes_equal_time: bool = ..., has_deletions: bool = ...) -> None: ...
    class Lookup(_message.Message):
        __slots__ = ("table", "columns")
        TABLE_FIELD_NUMBER: _ClassVar[int]
        COLUMNS_FIELD_NUMBER: _ClassVar[int]
        table: ConnectorTable
        columns: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, table: _Optional[_Union[ConnectorTable, _Mapping]] = ..., columns: _Optional[_Iterable[str]] = ...) -> None: ...
    KIND_FIELD_NUMBER: _ClassVar[int]
    NULLS_MATCH_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    CONDITION_FIELD_NUMBER: _ClassVar[int]
    READS_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_FIELD_NUMBER: _ClassVar[int]
    AS_OF_FIELD_NUMBER: _ClassVar[int]
    LOOKUP_FIELD_NUMBER: _ClassVar[int]
    IS_SHARED_FIELD_NUMBER: _ClassVar[int]
    kind: Join.Kind
    nulls_match: _containers.RepeatedScalarFieldContainer[bool]
    outputs: _containers.RepeatedCompositeFieldContainer[Join.Column]
    condition: str
    reads: _containers.RepeatedCompositeFieldContainer[Join.Column]
    interval: Join.Interval
    as_of: Join.AsOf
    lookup: Join.Lookup
    is_shared: bool
    def __init__(self, kind: _Optional[_Union[Join.Kind, str]] = ..., nulls_match: _Optional[_Iterable[bool]] = ..., outputs: _Optional[_Iterable[_Union[Join.Column, _Mapping]]] = ..., condition: _Optional[str] = ..., reads: _Optional[_Iterable[_Union[Join.Column, _Mapping]]] = ..., interval: _Optional[_Union[Join.Interval, _Mapping]] = ..., as_of: _Optional[_Union[Join.AsOf, _Mapping]] = ..., lookup: _Optional[_Union[Join.Lookup, _Mapping]] = ..., is_shared: bool = ...) -> None: ...

class SortOrder(_message.Message):
    __slots__ = ("descending", "nulls_first")
    DESCENDING_FIELD_NUMBER: _ClassVar[int]
    NULLS_FIRST_FIELD_NUMBER: _ClassVar[int]
    descending: bool
    nulls_first: bool
    def __init__(self, descending: bool = ..., nulls_first: bool = ...) -> None: ...

class TopN(_message.Message):
    __slots__ = ("key_count", "orders", "ranking", "limit", "shows_rank", "arrival", "sink")
    class Ranking(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ROW_NUMBER: _ClassVar[TopN.Ranking]
        RANK: _ClassVar[TopN.Ranking]
        DENSE_RANK: _ClassVar[TopN.Ranking]
    ROW_NUMBER: TopN.Ranking
    RANK: TopN.Ranking
    DENSE_RANK: TopN.Ranking
    KEY_COUNT_FIELD_NUMBER: _ClassVar[int]
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    RANKING_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    SHOWS_RANK_FIELD_NUMBER: _ClassVar[int]
    ARRIVAL_FIELD_NUMBER: _ClassVar[int]
    SINK_FIELD_NUMBER: _ClassVar[int]
    key_count: int
    orders: _containers.RepeatedCompositeFieldContainer[SortOrder]
    ranking: TopN.Ranking
    limit: int
    shows_rank: bool
    arrival: SortOrder
    sink: str
    def __init__(self, key_count: _Optional[int] = ..., orders: _Optional[_Iterable[_Union[SortOrder, _Mapping]]] = ..., ranking: _Optional[_Union[TopN.Ranking, str]] = ..., limit: _Optional[int] = ..., shows_rank: bool = ..., arrival: _Optional[_Union[SortOrder, _Mapping]] = ..., sink: _Optional[str] = ...) -> None: ...

class Over(_message.Message):
    __slots__ = ("mode", "key_count", "orders", "calls", "reads", "running", "history_rows", "history_us", "arrival", "methods")
    class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        UPDATING: _ClassVar[Over.Mode]
        CLOSING: _ClassVar[Over.Mode]
        BY_TIME: _ClassVar[Over.Mode]
        BY_ARRIVAL: _ClassVar[Over.Mode]
    UPDATING: Over.Mode
    CLOSING: Over.Mode
    BY_TIME: Over.Mode
    BY_ARRIVAL: Over.Mode
    class Running(_message.Message):
        __slots__ = ("accumulator", "reach")
        class Reach(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            THIS_ROW: _ClassVar[Over.Running.Reach]
            LAST_PEER: _ClassVar[Over.Running.Reach]
            FIRST_PEER: _ClassVar[Over.Running.Reach]
            DISTINCT_PEERS: _ClassVar[Over.Running.Reach]
        THIS_ROW: Over.Running.Reach
        LAST_PEER: Over.Running.Reach
        FIRST_PEER: Over.Running.Reach
        DISTINCT_PEERS: Over.Running.Reach
        ACCUMULATOR_FIELD_NUMBER: _ClassVar[int]
        REACH_FIELD_NUMBER: _ClassVar[int]
        accumulator: Accumulator
        reach: Over.Running.Reach
        def __init__(self, accumulator: _Optional[_Union[Accumulator, _Mapping]] = ..., reach: _Optional[_Union[Over.Running.Reach, str]] = ...) -> None: ...
    class Edge(_message.Message):
        __slots__ = ("unit", "offset", "real_offset")
        class Unit(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            ROWS: _ClassVar[Over.Edge.Unit]
            GROUPS: _ClassVar[Over.Edge.Unit]
            RANGE: _ClassVar[Over.Edge.Unit]
        ROWS: Over.Edge.Unit
        GROUPS: Over.Edge.Unit
        RANGE: Over.Edge.Unit
        UNIT_FIELD_NUMBER: _ClassVar[int]
        OFFSET_FIELD_NUMBER: _ClassVar[int]
        REAL_OFFSET_FIELD_NUMBER: _ClassVar[int]
        unit: Over.Edge.Unit
        offset: int
        real_offset: float
        def __init__(self, unit: _Optional[_Union[Over.Edge.Unit, str]] = ..., offset: _Optional[int] = ..., real_offset: _Optional[float] = ...) -> None: ...
    class Frame(_message.Message):
        __slots__ = ("start", "end")
        START_FIELD_NUMBER: _ClassVar[int]
        END_FIELD_NUMBER: _ClassVar[int]
        start: Over.Edge
        end: Over.Edge
        def __init__(self, start: _Optional[_Union[Over.Edge, _Mapping]] = ..., end: _Optional[_Union[Over.Edge, _Mapping]] = ...) -> None: ...
    class Fold(_message.Message):
        __slots__ = ("name", "kind", "function", "argument", "distinct", "skips_nulls")
        class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            ACCUMULATOR: _ClassVar[Over.Fold.Kind]
            FIRST: _ClassVar[Over.Fold.Kind]
            LAST: _ClassVar[Over.Fold.Kind]
            PEER_GROUPS: _ClassVar[Over.Fold.Kind]
        ACCUMULATOR: Over.Fold.Kind
        FIRST: Over.Fold.Kind
        LAST: Over.Fold.Kind
        PEER_GROUPS: Over.Fold.Kind
        NAME_FIELD_NUMBER: _ClassVar[int]
        KIND_FIELD_NUMBER: _ClassVar[int]
        FUNCTION_FIELD_NUMBER: _ClassVar[int]
        ARGUMENT_FIELD_NUMBER: _ClassVar[int]
        DISTINCT_FIELD_NUMBER: _ClassVar[int]
        SKIPS_NULLS_FIELD_NUMBER: _ClassVar[int]
        name: str
        kind: Over.Fold.Kind
        function: Accumulator.Function
        argument: str
        distinct: bool
        skips_nulls: bool
        def __init__(self, name: _Optional[str] = ..., kind: _Optional[_Union[Over.Fold.Kind, str]] = ..., function: _Optional[_Union[Accumulator.Function, str]] = ..., argument: _Optional[str] = ..., distinct: bool = ..., skips_nulls: bool = ...) -> None: ...
    class Method(_message.Message):
        __slots__ = ("frame", "folds", "result")
        FRAME_FIELD_NUMBER: _ClassVar[int]
        FOLDS_FIELD_NUMBER: _ClassVar[int]
        RESULT_FIELD_NUMBER: _ClassVar[int]
        frame: Over.Frame
        folds: _containers.RepeatedCompositeFieldContainer[Over.Fold]
        result: str
        def __init__(self, frame: _Optional[_Union[Over.Frame, _Mapping]] = ..., folds: _Optional[_Iterable[_Union[Over.Fold, _Mapping]]] = ..., result: _Optional[str] = ...) -> None: ...
    MODE_FIELD_NUMBER: _ClassVar[int]
    KEY_COUNT_FIELD_NUMBER: _ClassVar[int]
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    READS_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    HISTORY_ROWS_FIELD_NUMBER: _ClassVar[int]
    HISTORY_US_FIELD_NUMBER: _ClassVar[int]
    ARRIVAL_FIELD_NUMBER: _ClassVar[int]
    METHODS_FIELD_NUMBER: _ClassVar[int]
    mode: Over.Mode
    key_count: int
    orders: _containers.RepeatedCompositeFieldContainer[SortOrder]
    calls: _containers.RepeatedScalarFieldContainer[str]
    reads: _containers.RepeatedScalarFieldContainer[str]
    running: _containers.RepeatedCompositeFieldContainer[Over.Running]
    history_rows: int
    history_us: int
    arrival: SortOrder
    methods: _containers.RepeatedCompositeFieldContainer[Over.Method]
    def __init__(self, mode: _Optional[_Union[Over.Mode, str]] = ..., key_count: _Optional[int] = ..., orders: _Optional[_Iterable[_Union[SortOrder, _Mapping]]] = ..., calls: _Optional[_Iterable[str]] = ..., reads: _Optional[_Iterable[str]] = ..., running: _Optional[_Iterable[_Union[Over.Running, _Mapping]]] = ..., history_rows: _Optional[int] = ..., history_us: _Optional[int] = ..., arrival: _Optional[_Union[SortOrder, _Mapping]] = ..., methods: _Optional[_Iterable[_Union[Over.Method, _Mapping]]] = ...) -> None: ...

class Unnest(_message.Message):
    __slots__ = ("passed", "lists", "keeps_empty")
    PASSED_FIELD_NUMBER: _ClassVar[int]
    LISTS_FIELD_NUMBER: _ClassVar[int]
    KEEPS_EMPTY_FIELD_NUMBER: _ClassVar[int]
    passed: _containers.RepeatedScalarFieldContainer[str]
    lists: _containers.RepeatedScalarFieldContainer[str]
    keeps_empty: bool
    def __init__(self, passed: _Optional[_Iterable[str]] = ..., lists: _Optional[_Iterable[str]] = ..., keeps_empty: bool = ...) -> None: ...

class Upsert(_message.Message):
    __slots__ = ("key_count", "revising")
    KEY_COUNT_FIELD_NUMBER: _ClassVar[int]
    REVISING_FIELD_NUMBER: _ClassVar[int]
    key_count: int
    revising: Revising
    def __init__(self, key_count: _Optional[int] = ..., revising: _Optional[_Union[Revising, _Mapping]] = ...) -> None: ...

class Revising(_message.Message):
    __slots__ = ("table", "columns", "computed", "bad_data")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    COMPUTED_FIELD_NUMBER: _ClassVar[int]
    BAD_DATA_FIELD_NUMBER: _ClassVar[int]
    table: str
    columns: _containers.RepeatedScalarFieldContainer[str]
    computed: _containers.RepeatedScalarFieldContainer[str]
    bad_data: Source.BadData
    def __init__(self, table: _Optional[str] = ..., columns: _Optional[_Iterable[str]] = ..., computed: _Optional[_Iterable[str]] = ..., bad_data: _Optional[_Union[Source.BadData, str]] = ...) -> None: ...

class KeylessMaterializer(_message.Message):
    __slots__ = ("revising", "is_partial", "key_count", "history_time")
    REVISING_FIELD_NUMBER: _ClassVar[int]
    IS_PARTIAL_FIELD_NUMBER: _ClassVar[int]
    KEY_COUNT_FIELD_NUMBER: _ClassVar[int]
    HISTORY_TIME_FIELD_NUMBER: _ClassVar[int]
    revising: Revising
    is_partial: bool
    key_count: int
    history_time: int
    def __init__(self, revising: _Optional[_Union[Revising, _Mapping]] = ..., is_partial: bool = ..., key_count: _Optional[int] = ..., history_time: _Optional[int] = ...) -> None: ...

class CdcMaterializer(_message.Message):
    __slots__ = ("table", "stored", "bad_data", "history_time")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    STORED_FIELD_NUMBER: _ClassVar[int]
    BAD_DATA_FIELD_NUMBER: _ClassVar[int]
    HISTORY_TIME_FIELD_NUMBER: _ClassVar[int]
    table: str
    stored: _containers.RepeatedScalarFieldContainer[str]
    bad_data: Source.BadData
    history_time: int
    def __init__(self, table: _Optional[str] = ..., stored: _Optional[_Iterable[str]] = ..., bad_data: _Optional[_Union[Source.BadData, str]] = ..., history_time: _Optional[int] = ...) -> None: ...

class Memoize(_message.Message):
    __slots__ = ("body",)
    BODY_FIELD_NUMBER: _ClassVar[int]
    body: Node
    def __init__(self, body: _Optional[_Union[Node, _Mapping]] = ...) -> None: ...

class FinalTable(_message.Message):
    __slots__ = ("orders",)
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    orders: _containers.RepeatedCompositeFieldContainer[SortOrder]
    def __init__(self, orders: _Optional[_Iterable[_Union[SortOrder, _Mapping]]] = ...) -> None: ...

class Limit(_message.Message):
    __slots__ = ("count",)
    COUNT_FIELD_NUMBER: _ClassVar[int]
    count: int
    def __init__(self, count: _Optional[int] = ...) -> None: ...

class RetractionFilter(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Spool(_message.Message):
    __slots__ = ("sink", "fingerprint", "root", "key")
    SINK_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    ROOT_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    sink: str
    fingerprint: str
    root: str
    key: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, sink: _Optional[str] = ..., fingerprint: _Optional[str] = ..., root: _Optional[str] = ..., key: _Optional[_Iterable[int]] = ...) -> None: ...

class Correction(_message.Message):
    __slots__ = ("routes",)
    class Route(_message.Message):
        __slots__ = ("root", "root_inputs", "steps", "is_earlier", "places")
        ROOT_FIELD_NUMBER: _ClassVar[int]
        ROOT_INPUTS_FIELD_NUMBER: _ClassVar[int]
        STEPS_FIELD_NUMBER: _ClassVar[int]
        IS_EARLIER_FIELD_NUMBER: _ClassVar[int]
        PLACES_FIELD_NUMBER: _ClassVar[int]
        root: Node
        root_inputs: _containers.RepeatedCompositeFieldContainer[Node]
        steps: _containers.RepeatedCompositeFieldContainer[Node]
        is_earlier: bool
        places: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, root: _Optional[_Union[Node, _Mapping]] = ..., root_inputs: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., steps: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., is_earlier: bool = ..., places: _Optional[_Iterable[int]] = ...) -> None: ...
    ROUTES_FIELD_NUMBER: _ClassVar[int]
    routes: _containers.RepeatedCompositeFieldContainer[Correction.Route]
    def __init__(self, routes: _Optional[_Iterable[_Union[Correction.Route, _Mapping]]] = ...) -> None: ...
