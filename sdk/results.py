# Generated from the server's models by `make results`. Do not edit.
"""The types of what `Client` returns. At run time they are the REST API's plain dictionaries.

Times are ISO 8601 text.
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


class _Rows(TypedDict):
    """Row counts, since the pipeline was submitted."""

    rows_read: int
    rows_written: int
    rejects: int
    """Late rows, and bad ones under bad_data = 'reject'."""
    dropped: int
    """Bad rows under bad_data = 'drop'."""


class Backfill(TypedDict):
    """A backfill that is under way."""

    version: int
    """The version that it will switch to."""
    stage: Literal["catching_up", "switching", "paused"]
    started_at: str | None
    tables: list[str]
    """The sources that it reads."""
    rows_read: int
    rows_to_read: int
    """What the running version has read of those. A snapshot may have fewer."""
    state_bytes: int
    restarts: int
    waiting_for: str | None
    error: str | None
    """Why it is recovering."""


class PipelineSummary(_Rows):
    """A pipeline or a replica set, as it is listed."""

    name: str
    status: StatusName
    version: int
    parallelism: int
    restarts: int
    """Recoveries from failures."""
    last_checkpoint: int | None
    error: str | None
    """Why it has failed or is recovering."""
    waiting_for: str | None
    state_bytes: int
    controller: str | None
    """The controller that owns it."""
    schedule: str | None
    next_run_at: str | None
    backfill: Backfill | None
    """Null unless one is under way."""


class _Definition(TypedDict):
    """The script and settings that make up a version."""

    parallelism: int
    checkpoint_interval: float
    """In seconds."""
    keep_checkpoints: int
    max_restarts: int
    memory: int
    """Bytes to aim for, and to reserve on a fleet. 0 if not set."""
    schedule: str | None
    timezone: str | None
    autoscale: str | None
    autoscale_window: float
    """In seconds."""
    query: str
    variables: dict[str, str]
    includes: dict[str, str]
    """The text of each included file, by its path."""
    udfs: list[str]
    """The names of its files of Python functions."""


class PastError(TypedDict):
    """An error from a pipeline's log."""

    time: str
    message: str


class Table(_Rows):
    """The row counts and the watermark of a source or a sink."""

    name: str
    watermark: str | None


class Step(TypedDict):
    """The load of a chain, over all its subtasks."""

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
    """A split that a source is reading, such as a file or a partition."""

    table: str
    id: str
    subtask: int
    activity: Literal["reading", "caught_up", "idle"]
    watermark: str | None
    lag_seconds: float | None
    """How far the watermark is behind the clock."""


class Replica(_Rows):
    """A replica, in the status of its set."""

    name: str
    status: StatusName
    version: int
    address: str
    """The URL to post to: the first of `addresses`."""
    addresses: dict[str, str]
    """Its URL for each table."""
    leaving: bool
    """It is to be drained and deleted. Post to it no more."""
    parallelism: int
    restarts: int
    last_checkpoint: int | None
    controller: str | None
    error: str | None


class Status(_Definition, PipelineSummary):
    """The status of a pipeline, a replica or a replica set."""

    errors: list[PastError]
    """The latest errors, oldest first."""
    tables: list[Table]
    steps: list[Step]
    """Each chain's load over the last ten seconds."""
    splits: list[Split]
    """Unfinished splits, lowest watermark first."""
    addresses: dict[str, str]
    """A replica's URL for each table."""
    replicas: list[Replica] | None
    """Null unless it is a replica set."""


class Started(Status):
    """The status after a start."""

    notes: list[str]
    """After a rewind: what the sinks will see again."""


class Effect(TypedDict):
    """What an update or a rollback does to a pipeline's settings and state."""

    changed: list[str]
    """The settings that differ. If none, no version is made."""
    kept: list[str]
    new: list[str]
    dropped: list[str]
    losses: list[str]
    """What needs `allow_state_loss`."""
    advice: str | None
    """How to go on, if there are losses."""
    backfills: list[str]
    """The sources that a backfill reads first, if any."""


class Updated(Status):
    """The status after an update or a rollback."""

    effect: Effect | None
    """What it does to the settings and the state."""


class Version(_Definition):
    """One version of a pipeline: its script and settings."""

    version: int
    current: bool
    origin: str | None
    """Such as 'submit', 'update' or 'rollback to 2'."""
    created_at: str | None
    last_checkpoint: int | None
    """Pinned when it was replaced, if still kept."""


@final
class Checkpoint(_Rows):
    """A checkpoint that a pipeline can start from."""

    number: int
    completed_at: str
    state_bytes: int
    pinned: bool
    """A savepoint, which retention leaves alone."""


class ReplicaCheckpoint(TypedDict):
    """The checkpoint that a savepoint pinned in one replica."""

    name: str
    number: int


@final
class SetSavepoint(TypedDict):
    """A savepoint of a replica set: one checkpoint of each replica."""

    replicas: list[ReplicaCheckpoint]


class Run(_Rows):
    """A scheduled run. Its rows are those that it committed, or so far if it is running."""

    id: int
    cause: Literal["schedule", "trigger", "recovery", "rewind", "drain", "update"]
    version: int
    result: Literal["Queued", "Running", "Succeeded", "Failed", "Stopped", "Interrupted"]
    started_at: str | None
    ended_at: str | None
    """If interrupted, its last checkpoint."""
    restarts: int
    error: str | None


class LogLine(TypedDict):
    """A line of a pipeline's log."""

    id: int
    time: str
    level: str
    message: str


class Worker(TypedDict):
    """A worker that is connected to a controller."""

    id: str
    host: str
    pid: int
    slots: int
    free_slots: int
    memory_bytes: int
    free_memory_bytes: int
    pipelines: list[str]
    leaving: bool
    """It is handing its work over."""


class Controller(TypedDict):
    """A controller of the cluster."""

    id: str
    url: str
    grpc_address: str
    """Where workers connect."""
    live: bool
    """Its lease has not run out."""
    load: int
    """How many of its pipelines are not Stopped, Finished or Failed."""
    pipelines: list[str]


class Cluster(TypedDict):
    """The controllers that share a metadata database."""

    version: str
    controller: str
    """The controller that is answering."""
    grpc_port: int
    """Where workers connect to it."""
    controllers: list[Controller]


class _End(TypedDict):
    """The last message of a preview, which says why it ended."""

    end: Literal["finished", "row_limit", "time_limit", "failed"]
    error: str | None
    warnings: NotRequired[list[str]]
    """Only if late or bad rows were left out."""


class Column(TypedDict):
    """The name and SQL type of a column in a preview."""

    name: str
    type: str


class _Heading(TypedDict):
    """Announces one of a preview's tables, before its rows."""

    table: str
    """A sink or a workflow, or `result` for a bare SELECT."""
    columns: list[Column]
    updating: bool


class PreviewTable(_Heading):
    """The rows that a preview would have written to one table."""

    rows: list[dict[str, Any]]


class Preview(_End):
    """The rows of a preview, and why it ended."""

    rows: list[dict[str, Any]]
    """The net rows of all the tables."""
    tables: list[PreviewTable]


class StateTable(TypedDict):
    """One piece of a checkpoint's state, as a table that can be queried."""

    name: str
    description: str
    columns: list[Column]
    rows: int | None
    """Null if they were not counted in half the timeout."""
    bytes: int
    """As stored, with rows that a merge has yet to remove."""


class ReadPosition(TypedDict):
    """How far a split had been read at a checkpoint."""

    table: str
    connector: str
    split: str
    position: Any
    """In the connector's own terms."""
    watermark: str | None
    finished: bool


class State(TypedDict):
    """A checkpoint's state tables and read positions."""

    checkpoint: int
    tables: list[StateTable]
    sources: list[ReadPosition]


class Stage(TypedDict):
    """One stage of a workflow, with its counts of tasks."""

    name: str
    after: list[str]
    has_consumer: bool
    ready: int
    """Tasks that wait for a consumer, or for a back-off."""
    leased: int


class Workflow(TypedDict):
    """A workflow's definition, with its counts of instances."""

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
    """Instances in all, like `completed` and `cancelled`."""
    completed: int
    cancelled: int
    waiting_for: str | None


class Task(TypedDict):
    """One instance's task in one stage."""

    stage: str
    status: Literal["blocked", "ready", "leased", "done", "parked"]
    attempts: int
    consumer: str | None
    error: str | None


class Instance(TypedDict):
    """One instance of a workflow, with its event and tasks."""

    id: str
    number: int
    status: Literal["queued", "running", "parked", "completed"]
    started_at: str
    stage: str | None
    """The one that parked it, or else those under way."""
    error: str | None
    """The latest failure of a task that is not done."""
    event: Any
    tasks: list[Task]


class Reject(TypedDict):
    """A late or bad row that was set aside."""

    reason: str
    table: str
    position: str
    row: str
    detail: str
