"""The types of what `Client` returns. At run time they are the REST API's plain dictionaries.

Times are ISO 8601 text. The server's OpenAPI document describes each field.
"""

from typing import Any, Literal, NotRequired, TypedDict, final

StatusName = Literal[
    "Created",
    "Scheduling",
    "Running",
    "Waiting",
    "Rescaling",
    "Restarting",
    "Recovering",
    "Stopping",
    "Stopped",
    "Finishing",
    "Finished",
    "Failed",
]


class _Counts(TypedDict):
    rows_read: int
    rows_written: int
    rejects: int
    dropped: int


class _Standing(_Counts):
    name: str
    status: StatusName
    version: int
    parallelism: int
    restarts: int
    last_checkpoint: int | None
    error: str | None
    controller: str | None


class _Definition(TypedDict):
    query: str
    variables: dict[str, str]
    udfs: list[str]
    checkpoint_interval: float
    keep_checkpoints: int
    max_restarts: int
    memory: int
    timezone: str | None
    autoscale: str | None
    autoscale_window: float


class PipelineSummary(_Standing):
    waiting_for: str | None
    state_bytes: int
    schedule: str | None
    next_run_at: str | None


class PastError(TypedDict):
    time: str
    message: str


class Table(_Counts):
    name: str
    watermark: str | None


class Step(TypedDict):
    name: str
    table: str | None
    nodes: list[str]
    subtasks: int
    rows_in: int
    rows_out: int
    rows_in_per_second: float
    rows_out_per_second: float
    busy: float
    busiest: float
    back_pressured: float
    behind: float


class Split(TypedDict):
    table: str
    id: str
    subtask: int
    activity: Literal["reading", "caught_up", "idle"]
    watermark: str | None
    lag_seconds: float | None


class Replica(_Standing):
    address: str
    addresses: dict[str, str]
    leaving: bool


class Status(PipelineSummary, _Definition):
    errors: list[PastError]
    tables: list[Table]
    steps: list[Step]
    splits: list[Split]
    addresses: dict[str, str]
    replicas: list[Replica] | None


class Started(Status):
    notes: list[str]


class Effect(TypedDict):
    changed: list[str]
    kept: list[str]
    new: list[str]
    dropped: list[str]
    losses: list[str]


class Updated(Status):
    effect: Effect | None


class Version(_Definition):
    version: int
    current: bool
    origin: str | None
    created_at: str | None
    parallelism: int
    schedule: str | None
    last_checkpoint: int | None


@final
class Checkpoint(_Counts):
    number: int
    completed_at: str
    state_bytes: int
    pinned: bool


class ReplicaCheckpoint(TypedDict):
    name: str
    number: int


@final
class SetSavepoint(TypedDict):
    replicas: list[ReplicaCheckpoint]


class Run(_Counts):
    id: int
    cause: Literal["schedule", "trigger", "recovery", "rewind", "drain", "update"]
    version: int
    result: Literal["Queued", "Running", "Succeeded", "Failed", "Stopped", "Interrupted"]
    started_at: str | None
    ended_at: str | None
    restarts: int
    error: str | None


class LogLine(TypedDict):
    id: int
    time: str
    level: str
    message: str


class Reject(TypedDict):
    reason: str
    table: str
    position: str
    row: str
    detail: str


class Worker(TypedDict):
    id: str
    host: str
    pid: int
    slots: int
    free_slots: int
    memory_bytes: int
    free_memory_bytes: int
    pipelines: list[str]
    leaving: bool


class Controller(TypedDict):
    id: str
    url: str
    grpc_address: str
    live: bool
    load: int
    pipelines: list[str]


class Cluster(TypedDict):
    version: str
    controller: str
    grpc_port: int
    controllers: list[Controller]


class Column(TypedDict):
    name: str
    type: str


class PreviewTable(TypedDict):
    table: str
    columns: list[Column]
    updating: bool
    rows: list[dict[str, Any]]


class Preview(TypedDict):
    rows: list[dict[str, Any]]
    tables: list[PreviewTable]
    end: Literal["finished", "row_limit", "time_limit", "failed"]
    error: str | None
    warnings: NotRequired[list[str]]


class StateTable(TypedDict):
    name: str
    description: str
    columns: list[Column]
    rows: int | None
    bytes: int


class ReadPosition(TypedDict):
    table: str
    connector: str
    split: str
    position: Any
    watermark: str | None
    finished: bool


class State(TypedDict):
    checkpoint: int
    tables: list[StateTable]
    sources: list[ReadPosition]


class Stage(TypedDict):
    name: str
    after: list[str]
    has_consumer: bool
    ready: int
    leased: int


class Workflow(TypedDict):
    name: str
    pipeline: str
    triggers: list[str]
    stages: list[Stage]
    max_parallel: int
    max_backlog: int
    max_attempts: int
    queued: int
    running: int
    parked: int
    started: int
    completed: int
    cancelled: int
    waiting_for: str | None


class Task(TypedDict):
    stage: str
    status: Literal["blocked", "ready", "leased", "done", "parked"]
    attempts: int
    consumer: str | None
    error: str | None


class Instance(TypedDict):
    id: str
    number: int
    status: Literal["queued", "running", "parked", "completed"]
    started_at: str
    stage: str | None
    error: str | None
    event: Any
    tasks: list[Task]
