"""The part of a pipeline's state that outlives its controller."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from tailrace.protos.plan_pb2 import Plan


class Status(enum.StrEnum):
    CREATED = "Created"
    SCHEDULING = "Scheduling"
    RUNNING = "Running"
    RESCALING = "Rescaling"
    RESTARTING = "Restarting"
    RECOVERING = "Recovering"
    STOPPING = "Stopping"
    STOPPED = "Stopped"
    FINISHING = "Finishing"
    FINISHED = "Finished"
    FAILED = "Failed"


AT_REST = frozenset({Status.STOPPED, Status.FINISHED, Status.FAILED})


class Intent(enum.StrEnum):
    RUN = "run"
    DRAIN = "drain"
    STOP = "stop"


@dataclass(frozen=True)
class Branch:
    """Leave a lineage for a new one. It lapses once the latest checkpoint is in another, so no
    crash can make it happen twice."""

    lineage: str
    from_checkpoint: int | None = None
    """None starts from nothing."""


@dataclass(frozen=True)
class Settings:
    plan: Plan
    query: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)
    version: int = 1
    parallelism: int = 1
    memory_bytes: int = 0
    checkpoint_interval: float = 10.0
    checkpoint_url: str | None = None
    """None is the state folder's own storage, wherever that folder is moved."""
    keep_checkpoints: int = 3
    max_restarts: int = 10
    keep_open: bool = False
    overwrite: bool = False
    branch: Branch | None = None
    autoscale: str | None = None
    """The least and the most parallelism, as '2:8'."""


@dataclass(frozen=True)
class Record:
    settings: Settings
    intent: Intent = Intent.RUN
    status: Status = Status.CREATED
    rescale_to: int | None = None
    restarts: int = 0
    error: str | None = None
