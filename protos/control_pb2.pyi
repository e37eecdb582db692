from tailrace.protos import checkpoint_pb2 as _checkpoint_pb2
from tailrace.protos import plan_pb2 as _plan_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WorkerMessage(_message.Message):
    __slots__ = ("hello", "heartbeat", "report", "leaving", "reservations")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    LEAVING_FIELD_NUMBER: _ClassVar[int]
    RESERVATIONS_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    heartbeat: Heartbeat
    report: Report
    leaving: Leaving
    reservations: ReservationTable
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., report: _Optional[_Union[Report, _Mapping]] = ..., leaving: _Optional[_Union[Leaving, _Mapping]] = ..., reservations: _Optional[_Union[ReservationTable, _Mapping]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("worker", "host", "pid", "slots", "flight_url", "memory_bytes", "reservations", "address", "cores")
    WORKER_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    FLIGHT_URL_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    RESERVATIONS_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    CORES_FIELD_NUMBER: _ClassVar[int]
    worker: str
    host: str
    pid: int
    slots: int
    flight_url: str
    memory_bytes: int
    reservations: ReservationTable
    address: str
    cores: int
    def __init__(self, worker: _Optional[str] = ..., host: _Optional[str] = ..., pid: _Optional[int] = ..., slots: _Optional[int] = ..., flight_url: _Optional[str] = ..., memory_bytes: _Optional[int] = ..., reservations: _Optional[_Union[ReservationTable, _Mapping]] = ..., address: _Optional[str] = ..., cores: _Optional[int] = ...) -> None: ...

class Reservation(_message.Message):
    __slots__ = ("slots", "memory_bytes")
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    slots: int
    memory_bytes: int
    def __init__(self, slots: _Optional[int] = ..., memory_bytes: _Optional[int] = ...) -> None: ...

class ReservationTable(_message.Message):
    __slots__ = ("answered", "own", "others")
    class OwnEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Reservation
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Reservation, _Mapping]] = ...) -> None: ...
    class OthersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Reservation
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Reservation, _Mapping]] = ...) -> None: ...
    ANSWERED_FIELD_NUMBER: _ClassVar[int]
    OWN_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    answered: int
    own: _containers.MessageMap[str, Reservation]
    others: _containers.MessageMap[str, Reservation]
    def __init__(self, answered: _Optional[int] = ..., own: _Optional[_Mapping[str, Reservation]] = ..., others: _Optional[_Mapping[str, Reservation]] = ...) -> None: ...

class Pulse(_message.Message):
    __slots__ = ("patience_seconds",)
    PATIENCE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    patience_seconds: float
    def __init__(self, patience_seconds: _Optional[float] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Leaving(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Order(_message.Message):
    __slots__ = ("pipeline", "attempt", "recommit", "enumerate_splits", "deploy", "begin", "add_splits", "table_progress", "barrier", "commit", "cancel", "reserve", "pulse", "read_now", "drop_splits", "read_up_to", "check_edit")
    PIPELINE_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    RECOMMIT_FIELD_NUMBER: _ClassVar[int]
    ENUMERATE_SPLITS_FIELD_NUMBER: _ClassVar[int]
    DEPLOY_FIELD_NUMBER: _ClassVar[int]
    BEGIN_FIELD_NUMBER: _ClassVar[int]
    ADD_SPLITS_FIELD_NUMBER: _ClassVar[int]
    TABLE_PROGRESS_FIELD_NUMBER: _ClassVar[int]
    BARRIER_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    RESERVE_FIELD_NUMBER: _ClassVar[int]
    PULSE_FIELD_NUMBER: _ClassVar[int]
    READ_NOW_FIELD_NUMBER: _ClassVar[int]
    DROP_SPLITS_FIELD_NUMBER: _ClassVar[int]
    READ_UP_TO_FIELD_NUMBER: _ClassVar[int]
    CHECK_EDIT_FIELD_NUMBER: _ClassVar[int]
    pipeline: str
    attempt: int
    recommit: Recommit
    enumerate_splits: EnumerateSplits
    deploy: Deploy
    begin: Begin
    add_splits: AddSplits
    table_progress: TableProgress
    barrier: Barrier
    commit: Commit
    cancel: Cancel
    reserve: Reservation
    pulse: Pulse
    read_now: ReadNow
    drop_splits: ObsoleteSplits
    read_up_to: ReadUpTo
    check_edit: CheckEdit
    def __init__(self, pipeline: _Optional[str] = ..., attempt: _Optional[int] = ..., recommit: _Optional[_Union[Recommit, _Mapping]] = ..., enumerate_splits: _Optional[_Union[EnumerateSplits, _Mapping]] = ..., deploy: _Optional[_Union[Deploy, _Mapping]] = ..., begin: _Optional[_Union[Begin, _Mapping]] = ..., add_splits: _Optional[_Union[AddSplits, _Mapping]] = ..., table_progress: _Optional[_Union[TableProgress, _Mapping]] = ..., barrier: _Optional[_Union[Barrier, _Mapping]] = ..., commit: _Optional[_Union[Commit, _Mapping]] = ..., cancel: _Optional[_Union[Cancel, _Mapping]] = ..., reserve: _Optional[_Union[Reservation, _Mapping]] = ..., pulse: _Optional[_Union[Pulse, _Mapping]] = ..., read_now: _Optional[_Union[ReadNow, _Mapping]] = ..., drop_splits: _Optional[_Union[ObsoleteSplits, _Mapping]] = ..., read_up_to: _Optional[_Union[ReadUpTo, _Mapping]] = ..., check_edit: _Optional[_Union[CheckEdit, _Mapping]] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("pipeline", "attempt", "recommitted", "enumerated", "deployed", "splits_found", "progress", "saved", "save_failed", "committed", "statistics", "failure", "warning", "sink_full", "still_committing", "splits_obsolete", "limit_reached", "edit_checked")
    PIPELINE_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    RECOMMITTED_FIELD_NUMBER: _ClassVar[int]
    ENUMERATED_FIELD_NUMBER: _ClassVar[int]
    DEPLOYED_FIELD_NUMBER: _ClassVar[int]
    SPLITS_FOUND_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    SAVE_FAILED_FIELD_NUMBER: _ClassVar[int]
    COMMITTED_FIELD_NUMBER: _ClassVar[int]
    STATISTICS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    WARNING_FIELD_NUMBER: _ClassVar[int]
    SINK_FULL_FIELD_NUMBER: _ClassVar[int]
    STILL_COMMITTING_FIELD_NUMBER: _ClassVar[int]
    SPLITS_OBSOLETE_FIELD_NUMBER: _ClassVar[int]
    LIMIT_REACHED_FIELD_NUMBER: _ClassVar[int]
    EDIT_CHECKED_FIELD_NUMBER: _ClassVar[int]
    pipeline: str
    attempt: int
    recommitted: Recommitted
    enumerated: SplitsEnumerated
    deployed: Deployed
    splits_found: _checkpoint_pb2.SourceSnapshot
    progress: WorkerProgress
    saved: Saved
    save_failed: SaveFailed
    committed: Committed
    statistics: Statistics
    failure: Failure
    warning: str
    sink_full: SinkFull
    still_committing: StillCommitting
    splits_obsolete: ObsoleteSplits
    limit_reached: str
    edit_checked: EditChecked
    def __init__(self, pipeline: _Optional[str] = ..., attempt: _Optional[int] = ..., recommitted: _Optional[_Union[Recommitted, _Mapping]] = ..., enumerated: _Optional[_Union[SplitsEnumerated, _Mapping]] = ..., deployed: _Optional[_Union[Deployed, _Mapping]] = ..., splits_found: _Optional[_Union[_checkpoint_pb2.SourceSnapshot, _Mapping]] = ..., progress: _Optional[_Union[WorkerProgress, _Mapping]] = ..., saved: _Optional[_Union[Saved, _Mapping]] = ..., save_failed: _Optional[_Union[SaveFailed, _Mapping]] = ..., committed: _Optional[_Union[Committed, _Mapping]] = ..., statistics: _Optional[_Union[Statistics, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., warning: _Optional[str] = ..., sink_full: _Optional[_Union[SinkFull, _Mapping]] = ..., still_committing: _Optional[_Union[StillCommitting, _Mapping]] = ..., splits_obsolete: _Optional[_Union[ObsoleteSplits, _Mapping]] = ..., limit_reached: _Optional[str] = ..., edit_checked: _Optional[_Union[EditChecked, _Mapping]] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("plan", "owner", "lineage", "url", "name", "is_first_start", "is_scheduled", "backfill")
    class Backfill(_message.Message):
        __slots__ = ("id", "pipeline_url", "accepts_gaps")
        ID_FIELD_NUMBER: _ClassVar[int]
        PIPELINE_URL_FIELD_NUMBER: _ClassVar[int]
        ACCEPTS_GAPS_FIELD_NUMBER: _ClassVar[int]
        id: str
        pipeline_url: str
        accepts_gaps: bool
        def __init__(self, id: _Optional[str] = ..., pipeline_url: _Optional[str] = ..., accepts_gaps: bool = ...) -> None: ...
    PLAN_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    LINEAGE_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    IS_FIRST_START_FIELD_NUMBER: _ClassVar[int]
    IS_SCHEDULED_FIELD_NUMBER: _ClassVar[int]
    BACKFILL_FIELD_NUMBER: _ClassVar[int]
    plan: _plan_pb2.Plan
    owner: str
    lineage: str
    url: str
    name: str
    is_first_start: bool
    is_scheduled: bool
    backfill: Job.Backfill
    def __init__(self, plan: _Optional[_Union[_plan_pb2.Plan, _Mapping]] = ..., owner: _Optional[str] = ..., lineage: _Optional[str] = ..., url: _Optional[str] = ..., name: _Optional[str] = ..., is_first_start: bool = ..., is_scheduled: bool = ..., backfill: _Optional[_Union[Job.Backfill, _Mapping]] = ...) -> None: ...

class Recommit(_message.Message):
    __slots__ = ("job", "tickets", "remove_earlier_output", "remove_earlier_rejects", "checkpoint", "current")
    JOB_FIELD_NUMBER: _ClassVar[int]
    TICKETS_FIELD_NUMBER: _ClassVar[int]
    REMOVE_EARLIER_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    REMOVE_EARLIER_REJECTS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    CURRENT_FIELD_NUMBER: _ClassVar[int]
    job: Job
    tickets: _containers.RepeatedCompositeFieldContainer[_checkpoint_pb2.Ticket]
    remove_earlier_output: bool
    remove_earlier_rejects: bool
    checkpoint: int
    current: _plan_pb2.Plan
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., tickets: _Optional[_Iterable[_Union[_checkpoint_pb2.Ticket, _Mapping]]] = ..., remove_earlier_output: bool = ..., remove_earlier_rejects: bool = ..., checkpoint: _Optional[int] = ..., current: _Optional[_Union[_plan_pb2.Plan, _Mapping]] = ...) -> None: ...

class Recommitted(_message.Message):
    __slots__ = ("checkpoint",)
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    checkpoint: int
    def __init__(self, checkpoint: _Optional[int] = ...) -> None: ...

class CheckEdit(_message.Message):
    __slots__ = ("number", "plan", "tables", "backfill", "replayed")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    BACKFILL_FIELD_NUMBER: _ClassVar[int]
    REPLAYED_FIELD_NUMBER: _ClassVar[int]
    number: int
    plan: _plan_pb2.Plan
    tables: _containers.RepeatedScalarFieldContainer[str]
    backfill: Job
    replayed: _containers.RepeatedCompositeFieldContainer[_checkpoint_pb2.SourceSnapshot]
    def __init__(self, number: _Optional[int] = ..., plan: _Optional[_Union[_plan_pb2.Plan, _Mapping]] = ..., tables: _Optional[_Iterable[str]] = ..., backfill: _Optional[_Union[Job, _Mapping]] = ..., replayed: _Optional[_Iterable[_Union[_checkpoint_pb2.SourceSnapshot, _Mapping]]] = ...) -> None: ...

class EditChecked(_message.Message):
    __slots__ = ("number", "problems", "gaps")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    GAPS_FIELD_NUMBER: _ClassVar[int]
    number: int
    problems: _containers.RepeatedScalarFieldContainer[str]
    gaps: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, number: _Optional[int] = ..., problems: _Optional[_Iterable[str]] = ..., gaps: _Optional[_Iterable[str]] = ...) -> None: ...

class EnumerateSplits(_message.Message):
    __slots__ = ("job", "known", "refuse_earlier_output", "dropped", "check_removal")
    JOB_FIELD_NUMBER: _ClassVar[int]
    KNOWN_FIELD_NUMBER: _ClassVar[int]
    REFUSE_EARLIER_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    CHECK_REMOVAL_FIELD_NUMBER: _ClassVar[int]
    job: Job
    known: _containers.RepeatedCompositeFieldContainer[_checkpoint_pb2.SourceSnapshot]
    refuse_earlier_output: bool
    dropped: _containers.RepeatedCompositeFieldContainer[_plan_pb2.ConnectorTable]
    check_removal: bool
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., known: _Optional[_Iterable[_Union[_checkpoint_pb2.SourceSnapshot, _Mapping]]] = ..., refuse_earlier_output: bool = ..., dropped: _Optional[_Iterable[_Union[_plan_pb2.ConnectorTable, _Mapping]]] = ..., check_removal: bool = ...) -> None: ...

class SplitsEnumerated(_message.Message):
    __slots__ = ("found", "obsolete", "traits")
    FOUND_FIELD_NUMBER: _ClassVar[int]
    OBSOLETE_FIELD_NUMBER: _ClassVar[int]
    TRAITS_FIELD_NUMBER: _ClassVar[int]
    found: _containers.RepeatedCompositeFieldContainer[_checkpoint_pb2.SourceSnapshot]
    obsolete: _containers.RepeatedCompositeFieldContainer[ObsoleteSplits]
    traits: ConnectorTraits
    def __init__(self, found: _Optional[_Iterable[_Union[_checkpoint_pb2.SourceSnapshot, _Mapping]]] = ..., obsolete: _Optional[_Iterable[_Union[ObsoleteSplits, _Mapping]]] = ..., traits: _Optional[_Union[ConnectorTraits, _Mapping]] = ...) -> None: ...

class ObsoleteSplits(_message.Message):
    __slots__ = ("state_name", "ids", "is_reported")
    STATE_NAME_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    IS_REPORTED_FIELD_NUMBER: _ClassVar[int]
    state_name: str
    ids: _containers.RepeatedScalarFieldContainer[str]
    is_reported: bool
    def __init__(self, state_name: _Optional[str] = ..., ids: _Optional[_Iterable[str]] = ..., is_reported: bool = ...) -> None: ...

class ConnectorTraits(_message.Message):
    __slots__ = ("blocking_sources", "early_sinks")
    BLOCKING_SOURCES_FIELD_NUMBER: _ClassVar[int]
    EARLY_SINKS_FIELD_NUMBER: _ClassVar[int]
    blocking_sources: _containers.RepeatedScalarFieldContainer[str]
    early_sinks: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, blocking_sources: _Optional[_Iterable[str]] = ..., early_sinks: _Optional[_Iterable[str]] = ...) -> None: ...

class Deploy(_message.Message):
    __slots__ = ("job", "slots", "states", "known", "memory_bytes", "traits")
    class Slot(_message.Message):
        __slots__ = ("worker", "flight_url", "cores")
        WORKER_FIELD_NUMBER: _ClassVar[int]
        FLIGHT_URL_FIELD_NUMBER: _ClassVar[int]
        CORES_FIELD_NUMBER: _ClassVar[int]
        worker: str
        flight_url: str
        cores: int
        def __init__(self, worker: _Optional[str] = ..., flight_url: _Optional[str] = ..., cores: _Optional[int] = ...) -> None: ...
    JOB_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    KNOWN_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    TRAITS_FIELD_NUMBER: _ClassVar[int]
    job: Job
    slots: _containers.RepeatedCompositeFieldContainer[Deploy.Slot]
    states: _containers.RepeatedCompositeFieldContainer[_checkpoint_pb2.StateSnapshot]
    known: _containers.RepeatedCompositeFieldContainer[_checkpoint_pb2.SourceSnapshot]
    memory_bytes: int
    traits: ConnectorTraits
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., slots: _Optional[_Iterable[_Union[Deploy.Slot, _Mapping]]] = ..., states: _Optional[_Iterable[_Union[_checkpoint_pb2.StateSnapshot, _Mapping]]] = ..., known: _Optional[_Iterable[_Union[_checkpoint_pb2.SourceSnapshot, _Mapping]]] = ..., memory_bytes: _Optional[int] = ..., traits: _Optional[_Union[ConnectorTraits, _Mapping]] = ...) -> None: ...

class Deployed(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Begin(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class AddSplits(_message.Message):
    __slots__ = ("state_name", "subtask", "splits")
    STATE_NAME_FIELD_NUMBER: _ClassVar[int]
    SUBTASK_FIELD_NUMBER: _ClassVar[int]
    SPLITS_FIELD_NUMBER: _ClassVar[int]
    state_name: str
    subtask: int
    splits: _containers.RepeatedCompositeFieldContainer[_checkpoint_pb2.SplitState]
    def __init__(self, state_name: _Optional[str] = ..., subtask: _Optional[int] = ..., splits: _Optional[_Iterable[_Union[_checkpoint_pb2.SplitState, _Mapping]]] = ...) -> None: ...

class ReadUpTo(_message.Message):
    __slots__ = ("state_name", "target", "ends", "watermark_us")
    STATE_NAME_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    ENDS_FIELD_NUMBER: _ClassVar[int]
    WATERMARK_US_FIELD_NUMBER: _ClassVar[int]
    state_name: str
    target: int
    ends: _containers.RepeatedCompositeFieldContainer[_checkpoint_pb2.SplitState]
    watermark_us: int
    def __init__(self, state_name: _Optional[str] = ..., target: _Optional[int] = ..., ends: _Optional[_Iterable[_Union[_checkpoint_pb2.SplitState, _Mapping]]] = ..., watermark_us: _Optional[int] = ...) -> None: ...

class ReadNow(_message.Message):
    __slots__ = ("number",)
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    number: int
    def __init__(self, number: _Optional[int] = ...) -> None: ...

class WorkerProgress(_message.Message):
    __slots__ = ("sources",)
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    sources: _containers.RepeatedCompositeFieldContainer[SourceProgress]
    def __init__(self, sources: _Optional[_Iterable[_Union[SourceProgress, _Mapping]]] = ...) -> None: ...

class SourceProgress(_message.Message):
    __slots__ = ("state_name", "subtask", "split_count", "lowest_unfinished_us", "lowest_active_us", "lowest_busy_us", "highest_us", "quiet", "has_caught_up", "read_now", "is_opening", "reached")
    STATE_NAME_FIELD_NUMBER: _ClassVar[int]
    SUBTASK_FIELD_NUMBER: _ClassVar[int]
    SPLIT_COUNT_FIELD_NUMBER: _ClassVar[int]
    LOWEST_UNFINISHED_US_FIELD_NUMBER: _ClassVar[int]
    LOWEST_ACTIVE_US_FIELD_NUMBER: _ClassVar[int]
    LOWEST_BUSY_US_FIELD_NUMBER: _ClassVar[int]
    HIGHEST_US_FIELD_NUMBER: _ClassVar[int]
    QUIET_FIELD_NUMBER: _ClassVar[int]
    HAS_CAUGHT_UP_FIELD_NUMBER: _ClassVar[int]
    READ_NOW_FIELD_NUMBER: _ClassVar[int]
    IS_OPENING_FIELD_NUMBER: _ClassVar[int]
    REACHED_FIELD_NUMBER: _ClassVar[int]
    state_name: str
    subtask: int
    split_count: int
    lowest_unfinished_us: int
    lowest_active_us: int
    lowest_busy_us: int
    highest_us: int
    quiet: bool
    has_caught_up: bool
    read_now: int
    is_opening: bool
    reached: int
    def __init__(self, state_name: _Optional[str] = ..., subtask: _Optional[int] = ..., split_count: _Optional[int] = ..., lowest_unfinished_us: _Optional[int] = ..., lowest_active_us: _Optional[int] = ..., lowest_busy_us: _Optional[int] = ..., highest_us: _Optional[int] = ..., quiet: bool = ..., has_caught_up: bool = ..., read_now: _Optional[int] = ..., is_opening: bool = ..., reached: _Optional[int] = ...) -> None: ...

class TableProgress(_message.Message):
    __slots__ = ("state_name", "watermark_us", "idle_floor_us", "slowest_busy_us", "busy_subtasks", "is_empty", "has_caught_up")
    STATE_NAME_FIELD_NUMBER: _ClassVar[int]
    WATERMARK_US_FIELD_NUMBER: _ClassVar[int]
    IDLE_FLOOR_US_FIELD_NUMBER: _ClassVar[int]
    SLOWEST_BUSY_US_FIELD_NUMBER: _ClassVar[int]
    BUSY_SUBTASKS_FIELD_NUMBER: _ClassVar[int]
    IS_EMPTY_FIELD_NUMBER: _ClassVar[int]
    HAS_CAUGHT_UP_FIELD_NUMBER: _ClassVar[int]
    state_name: str
    watermark_us: int
    idle_floor_us: int
    slowest_busy_us: int
    busy_subtasks: int
    is_empty: bool
    has_caught_up: bool
    def __init__(self, state_name: _Optional[str] = ..., watermark_us: _Optional[int] = ..., idle_floor_us: _Optional[int] = ..., slowest_busy_us: _Optional[int] = ..., busy_subtasks: _Optional[int] = ..., is_empty: bool = ..., has_caught_up: bool = ...) -> None: ...

class Barrier(_message.Message):
    __slots__ = ("checkpoint", "halt", "close_windows", "skips_state")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    HALT_FIELD_NUMBER: _ClassVar[int]
    CLOSE_WINDOWS_FIELD_NUMBER: _ClassVar[int]
    SKIPS_STATE_FIELD_NUMBER: _ClassVar[int]
    checkpoint: int
    halt: bool
    close_windows: bool
    skips_state: bool
    def __init__(self, checkpoint: _Optional[int] = ..., halt: bool = ..., close_windows: bool = ..., skips_state: bool = ...) -> None: ...

class Saved(_message.Message):
    __slots__ = ("checkpoint", "snapshot")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    checkpoint: int
    snapshot: _checkpoint_pb2.Snapshot
    def __init__(self, checkpoint: _Optional[int] = ..., snapshot: _Optional[_Union[_checkpoint_pb2.Snapshot, _Mapping]] = ...) -> None: ...

class SaveFailed(_message.Message):
    __slots__ = ("checkpoint", "message")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    checkpoint: int
    message: str
    def __init__(self, checkpoint: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class Commit(_message.Message):
    __slots__ = ("checkpoint",)
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    checkpoint: int
    def __init__(self, checkpoint: _Optional[int] = ...) -> None: ...

class Committed(_message.Message):
    __slots__ = ("checkpoint",)
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    checkpoint: int
    def __init__(self, checkpoint: _Optional[int] = ...) -> None: ...

class SinkFull(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StillCommitting(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Cancel(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Statistics(_message.Message):
    __slots__ = ("counts", "state_bytes", "splits", "unsaved_tasks", "tasks")
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    STATE_BYTES_FIELD_NUMBER: _ClassVar[int]
    SPLITS_FIELD_NUMBER: _ClassVar[int]
    UNSAVED_TASKS_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    counts: _containers.RepeatedCompositeFieldContainer[_checkpoint_pb2.TableCounts]
    state_bytes: int
    splits: _containers.RepeatedCompositeFieldContainer[SplitStatus]
    unsaved_tasks: _containers.RepeatedScalarFieldContainer[str]
    tasks: _containers.RepeatedCompositeFieldContainer[TaskStatistics]
    def __init__(self, counts: _Optional[_Iterable[_Union[_checkpoint_pb2.TableCounts, _Mapping]]] = ..., state_bytes: _Optional[int] = ..., splits: _Optional[_Iterable[_Union[SplitStatus, _Mapping]]] = ..., unsaved_tasks: _Optional[_Iterable[str]] = ..., tasks: _Optional[_Iterable[_Union[TaskStatistics, _Mapping]]] = ...) -> None: ...

class TaskStatistics(_message.Message):
    __slots__ = ("nodes", "subtask", "elapsed_seconds", "busy_seconds", "blocked_seconds", "behind_seconds", "rows_in", "rows_out")
    NODES_FIELD_NUMBER: _ClassVar[int]
    SUBTASK_FIELD_NUMBER: _ClassVar[int]
    ELAPSED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    BUSY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    BLOCKED_SECONDS_FIELD_NUMBER: _ClassVar[int]
    BEHIND_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ROWS_IN_FIELD_NUMBER: _ClassVar[int]
    ROWS_OUT_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedScalarFieldContainer[str]
    subtask: int
    elapsed_seconds: float
    busy_seconds: float
    blocked_seconds: float
    behind_seconds: float
    rows_in: int
    rows_out: int
    def __init__(self, nodes: _Optional[_Iterable[str]] = ..., subtask: _Optional[int] = ..., elapsed_seconds: _Optional[float] = ..., busy_seconds: _Optional[float] = ..., blocked_seconds: _Optional[float] = ..., behind_seconds: _Optional[float] = ..., rows_in: _Optional[int] = ..., rows_out: _Optional[int] = ...) -> None: ...

class SplitStatus(_message.Message):
    __slots__ = ("table", "id", "subtask", "watermark_us", "activity")
    class Activity(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        READING: _ClassVar[SplitStatus.Activity]
        CAUGHT_UP: _ClassVar[SplitStatus.Activity]
        IDLE: _ClassVar[SplitStatus.Activity]
    READING: SplitStatus.Activity
    CAUGHT_UP: SplitStatus.Activity
    IDLE: SplitStatus.Activity
    TABLE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    SUBTASK_FIELD_NUMBER: _ClassVar[int]
    WATERMARK_US_FIELD_NUMBER: _ClassVar[int]
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    table: str
    id: str
    subtask: int
    watermark_us: int
    activity: SplitStatus.Activity
    def __init__(self, table: _Optional[str] = ..., id: _Optional[str] = ..., subtask: _Optional[int] = ..., watermark_us: _Optional[int] = ..., activity: _Optional[_Union[SplitStatus.Activity, str]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("kind", "message")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        RETRYABLE: _ClassVar[Failure.Kind]
        FATAL: _ClassVar[Failure.Kind]
        OUTPUT_CLOSED: _ClassVar[Failure.Kind]
    RETRYABLE: Failure.Kind
    FATAL: Failure.Kind
    OUTPUT_CLOSED: Failure.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    kind: Failure.Kind
    message: str
    def __init__(self, kind: _Optional[_Union[Failure.Kind, str]] = ..., message: _Optional[str] = ...) -> None: ...
