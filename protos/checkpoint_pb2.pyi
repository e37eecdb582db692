from tailrace.protos import plan_pb2 as _plan_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Manifest(_message.Message):
    __slots__ = ("checkpoint", "attempt", "lineage", "plan", "snapshot", "replaces_output", "replaces_rejects", "earlier_plan")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    LINEAGE_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    REPLACES_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    REPLACES_REJECTS_FIELD_NUMBER: _ClassVar[int]
    EARLIER_PLAN_FIELD_NUMBER: _ClassVar[int]
    checkpoint: int
    attempt: int
    lineage: str
    plan: _plan_pb2.Plan
    snapshot: Snapshot
    replaces_output: bool
    replaces_rejects: bool
    earlier_plan: _plan_pb2.Plan
    def __init__(self, checkpoint: _Optional[int] = ..., attempt: _Optional[int] = ..., lineage: _Optional[str] = ..., plan: _Optional[_Union[_plan_pb2.Plan, _Mapping]] = ..., snapshot: _Optional[_Union[Snapshot, _Mapping]] = ..., replaces_output: bool = ..., replaces_rejects: bool = ..., earlier_plan: _Optional[_Union[_plan_pb2.Plan, _Mapping]] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ("sources", "states", "tickets", "counts")
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    TICKETS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    sources: _containers.RepeatedCompositeFieldContainer[SourceSnapshot]
    states: _containers.RepeatedCompositeFieldContainer[StateSnapshot]
    tickets: _containers.RepeatedCompositeFieldContainer[Ticket]
    counts: _containers.RepeatedCompositeFieldContainer[TableCounts]
    def __init__(self, sources: _Optional[_Iterable[_Union[SourceSnapshot, _Mapping]]] = ..., states: _Optional[_Iterable[_Union[StateSnapshot, _Mapping]]] = ..., tickets: _Optional[_Iterable[_Union[Ticket, _Mapping]]] = ..., counts: _Optional[_Iterable[_Union[TableCounts, _Mapping]]] = ...) -> None: ...

class SourceSnapshot(_message.Message):
    __slots__ = ("state_name", "splits", "watermark_us", "page_file", "has_ended")
    STATE_NAME_FIELD_NUMBER: _ClassVar[int]
    SPLITS_FIELD_NUMBER: _ClassVar[int]
    WATERMARK_US_FIELD_NUMBER: _ClassVar[int]
    PAGE_FILE_FIELD_NUMBER: _ClassVar[int]
    HAS_ENDED_FIELD_NUMBER: _ClassVar[int]
    state_name: str
    splits: _containers.RepeatedCompositeFieldContainer[SplitState]
    watermark_us: int
    page_file: str
    has_ended: bool
    def __init__(self, state_name: _Optional[str] = ..., splits: _Optional[_Iterable[_Union[SplitState, _Mapping]]] = ..., watermark_us: _Optional[int] = ..., page_file: _Optional[str] = ..., has_ended: bool = ...) -> None: ...

class SplitState(_message.Message):
    __slots__ = ("id", "position", "watermark_us", "finished", "starts_over", "end_checksum")
    ID_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    WATERMARK_US_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    STARTS_OVER_FIELD_NUMBER: _ClassVar[int]
    END_CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    id: str
    position: bytes
    watermark_us: int
    finished: bool
    starts_over: bool
    end_checksum: int
    def __init__(self, id: _Optional[str] = ..., position: _Optional[bytes] = ..., watermark_us: _Optional[int] = ..., finished: bool = ..., starts_over: bool = ..., end_checksum: _Optional[int] = ...) -> None: ...

class StateSnapshot(_message.Message):
    __slots__ = ("state_name", "runs", "closed_until_us", "expired_before_us", "part", "rearrangement")
    class Rearrangement(_message.Message):
        __slots__ = ("width", "places", "moves_keys")
        WIDTH_FIELD_NUMBER: _ClassVar[int]
        PLACES_FIELD_NUMBER: _ClassVar[int]
        MOVES_KEYS_FIELD_NUMBER: _ClassVar[int]
        width: int
        places: _containers.RepeatedScalarFieldContainer[int]
        moves_keys: bool
        def __init__(self, width: _Optional[int] = ..., places: _Optional[_Iterable[int]] = ..., moves_keys: bool = ...) -> None: ...
    STATE_NAME_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    CLOSED_UNTIL_US_FIELD_NUMBER: _ClassVar[int]
    EXPIRED_BEFORE_US_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    REARRANGEMENT_FIELD_NUMBER: _ClassVar[int]
    state_name: str
    runs: _containers.RepeatedCompositeFieldContainer[StoredRun]
    closed_until_us: int
    expired_before_us: int
    part: str
    rearrangement: StateSnapshot.Rearrangement
    def __init__(self, state_name: _Optional[str] = ..., runs: _Optional[_Iterable[_Union[StoredRun, _Mapping]]] = ..., closed_until_us: _Optional[int] = ..., expired_before_us: _Optional[int] = ..., part: _Optional[str] = ..., rearrangement: _Optional[_Union[StateSnapshot.Rearrangement, _Mapping]] = ...) -> None: ...

class StoredRun(_message.Message):
    __slots__ = ("file", "offset", "length", "crc32", "first_hash", "last_hash", "first_row", "file_length", "bucket_us")
    FILE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    CRC32_FIELD_NUMBER: _ClassVar[int]
    FIRST_HASH_FIELD_NUMBER: _ClassVar[int]
    LAST_HASH_FIELD_NUMBER: _ClassVar[int]
    FIRST_ROW_FIELD_NUMBER: _ClassVar[int]
    FILE_LENGTH_FIELD_NUMBER: _ClassVar[int]
    BUCKET_US_FIELD_NUMBER: _ClassVar[int]
    file: str
    offset: int
    length: int
    crc32: int
    first_hash: int
    last_hash: int
    first_row: int
    file_length: int
    bucket_us: int
    def __init__(self, file: _Optional[str] = ..., offset: _Optional[int] = ..., length: _Optional[int] = ..., crc32: _Optional[int] = ..., first_hash: _Optional[int] = ..., last_hash: _Optional[int] = ..., first_row: _Optional[int] = ..., file_length: _Optional[int] = ..., bucket_us: _Optional[int] = ...) -> None: ...

class Ticket(_message.Message):
    __slots__ = ("sink", "checkpoint", "payload", "deferred")
    SINK_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    DEFERRED_FIELD_NUMBER: _ClassVar[int]
    sink: str
    checkpoint: int
    payload: bytes
    deferred: bool
    def __init__(self, sink: _Optional[str] = ..., checkpoint: _Optional[int] = ..., payload: _Optional[bytes] = ..., deferred: bool = ...) -> None: ...

class TableCounts(_message.Message):
    __slots__ = ("table", "read", "late", "bad_rejected", "bad_dropped", "written", "forgotten_splits")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    LATE_FIELD_NUMBER: _ClassVar[int]
    BAD_REJECTED_FIELD_NUMBER: _ClassVar[int]
    BAD_DROPPED_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_FIELD_NUMBER: _ClassVar[int]
    FORGOTTEN_SPLITS_FIELD_NUMBER: _ClassVar[int]
    table: str
    read: int
    late: int
    bad_rejected: int
    bad_dropped: int
    written: int
    forgotten_splits: int
    def __init__(self, table: _Optional[str] = ..., read: _Optional[int] = ..., late: _Optional[int] = ..., bad_rejected: _Optional[int] = ..., bad_dropped: _Optional[int] = ..., written: _Optional[int] = ..., forgotten_splits: _Optional[int] = ...) -> None: ...
