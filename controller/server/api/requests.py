"""The bodies that the REST API takes."""

import os
import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tailrace.controller.protocol import schedules
from tailrace.controller.protocol.records import Intent
from tailrace.controller.protocol.replicas import MAX_REPLICAS
from tailrace.dataflow.process.machine import MAX_PARALLELISM
from tailrace.dataflow.scripts.flags import Flags
from tailrace.dataflow.scripts.outline import MAX_INCLUDES, Outline, include_name
from tailrace.dataflow.units import parse_duration, parse_size

MAX_BODY_BYTES = 2 << 20
MAX_CHECKPOINT = 2**63 - 1
# What turns a schedule or autoscaling off.
OFF = ("none", "off")
_STORED_NAMES = {"memory": "memory_bytes"}


def _unicode(text: str) -> str:
    text.encode()  # JSON can spell half a surrogate pair.
    return text


def _absolute(path: str) -> str:
    if not os.path.isabs(path) or "\0" in path:
        raise ValueError("it must be an absolute path")
    return path


def _normal_paths(files: dict[str, str]) -> dict[str, str]:
    if any("\0" in text for text in files.values()):
        raise ValueError("a file holds a NUL, which is not text")
    return {include_name("", path): text for path, text in files.items()}


def _seconds(given: object) -> object:
    return parse_duration(given[:100]).total_seconds() if isinstance(given, str) else given


def _bytes(given: object) -> object:
    return parse_size(given[:100]) if isinstance(given, str) else given


def _schedule(text: str) -> str:
    text = " ".join(text.split())
    if text not in OFF:
        schedules.parse(text)
    return text


def _zone(name: str) -> str:
    return schedules.zone_named(name).key


def _range(text: str) -> str:
    bounds = re.fullmatch(r"([0-9]{1,4}):([0-9]{1,4})", text)
    if text in OFF or (bounds and 1 <= int(bounds[1]) <= int(bounds[2]) <= MAX_PARALLELISM):
        return text
    raise ValueError(f"it takes MIN:MAX, such as '1:8', between 1 and {MAX_PARALLELISM}, or 'off'")


Text = Annotated[str, AfterValidator(_unicode)]
Variables = Annotated[dict[Text, Text], Field(description="The values of ${name} in the query.")]
Includes = Annotated[
    dict[Annotated[Text, Field(min_length=1, max_length=4096)], Text],
    AfterValidator(_normal_paths),
    Field(
        max_length=MAX_INCLUDES,
        description="The text of each included file, by its path from the script's folder.",
    ),
]
BaseFolder = Annotated[
    Text,
    AfterValidator(_absolute),
    Field(max_length=4096, description="Where relative paths start from."),
]
Parallelism = Annotated[int, Field(ge=1, le=MAX_PARALLELISM)]
Replicas = Annotated[
    int, Field(ge=1, le=MAX_REPLICAS, description="Independent copies, each on a port of its own.")
]
Interval = Annotated[
    float,
    Field(ge=0.001, le=365 * 86400, description="Seconds, or a duration such as '500ms'."),
    BeforeValidator(_seconds, json_schema_input_type=float | str),
]
Memory = Annotated[
    int,
    Field(ge=0, le=1 << 50, description="Bytes, or a size such as '2GB'."),
    BeforeValidator(_bytes, json_schema_input_type=int | str),
]


Schedule = Annotated[
    Text,
    Field(max_length=200, description="Cron, or 'every:5m', 'manual' or 'none'."),
    AfterValidator(_schedule),
]
Zone = Annotated[
    Text,
    Field(max_length=100, description="The time zone of a cron schedule, if not UTC."),
    AfterValidator(_zone),
]
Range = Annotated[
    Text, AfterValidator(_range), Field(description="The least and most parallelism, or 'off'.")
]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class UdfFile(_Body):
    """A file of Python functions."""

    name: Text = Field(min_length=1, max_length=4096, description="Such as 'udfs.py'.")
    source: Text


def _named_apart(files: list[UdfFile]) -> list[UdfFile]:
    if len({file.name for file in files}) < len(files):
        raise ValueError("each file needs a name of its own")
    return files


UdfFiles = Annotated[
    list[UdfFile], AfterValidator(_named_apart), Field(description="Files of Python functions.")
]


class Script(_Body):
    """A SQL script, and all that it is compiled with."""

    query: Text
    variables: Variables = {}
    includes: Includes = {}
    udfs: UdfFiles = []
    base_folder: BaseFolder | None = None
    filename: Text = Field("<query>", max_length=4096, description="What errors call the query.")


class _WithOwnFlags(_Body):
    """A request that takes what it leaves out from its query's `-- tailrace:` lines."""

    @model_validator(mode="before")
    @classmethod
    def _add_flags(cls, body: Any) -> Any:
        if not (isinstance(body, dict) and isinstance(body.get("query"), str)):
            return body
        flags = Flags.of(body["query"], str(body.get("filename", "<query>")))
        own = {
            name: value
            for name, value in flags.settings.items()
            if name in cls.model_fields and body.get(name) is None
        }
        if isinstance(variables := body.get("variables", {}), dict):
            own["variables"] = flags.variables | variables
        return body | own


class ScriptRequest(Script, _WithOwnFlags):
    """A script to compile."""


class SettingsRequest(_Body):
    """The settings that a submission or an update may give."""

    parallelism: Parallelism | None = None
    checkpoint_interval: Interval | None = None
    keep_checkpoints: Annotated[int, Field(ge=1, le=1000)] | None = None
    max_restarts: Annotated[int, Field(ge=0, le=10**9)] | None = None
    memory: Memory | None = None
    schedule: Schedule | None = None
    timezone: Zone | None = None
    autoscale: Range | None = None
    autoscale_window: Interval | None = None

    def changes(self) -> dict[str, Any]:
        """Return the settings that are given, under their names in `Settings`."""
        given = self.model_dump(include=set(SettingsRequest.model_fields), exclude_none=True)
        return {_STORED_NAMES.get(n, n): None if v in OFF else v for n, v in given.items()}


REQUEST_SETTINGS = tuple(_STORED_NAMES.get(name, name) for name in SettingsRequest.model_fields)
"""The fields of `Settings` that a request can set."""


class Submission(SettingsRequest, ScriptRequest):
    """A new pipeline or replica set."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "name": "ticks",
                    "query": "CREATE TABLE ticks WITH (connector = 'impulse', event_rate = '10');"
                    " CREATE TABLE nowhere WITH (connector = 'blackhole');"
                    " INSERT INTO nowhere SELECT counter FROM ticks",
                }
            ]
        }
    )

    name: Text
    replicas: Replicas | None = None


class RebuildRequest(_Body):
    """A request to compute all of a pipeline's state again, from its sources' history."""

    dry_run: bool = Field(default=False, description="Change nothing, and say what it would do.")
    allow_state_loss: bool = False
    expected_version: Annotated[int, Field(ge=0, le=MAX_CHECKPOINT)] | None = Field(
        default=None,
        description="The version that the caller saw. A later one gives 409.",
    )


class UpdateOptions(RebuildRequest):
    """How an update or a rollback may treat the pipeline's state."""

    backfill: bool = Field(
        default=False, description="First compute from the sources' history what the edit needs."
    )
    keep_state: bool = Field(
        default=False, description="Keep state across a changed filter on append-only input."
    )


class RollbackRequest(UpdateOptions):
    """A request to make a new version from an earlier one."""

    version: Annotated[int, Field(ge=0, le=MAX_CHECKPOINT)]


class Update(SettingsRequest, UpdateOptions, _WithOwnFlags):
    """A change to a pipeline. What is left out stays. Variables are added, and files replaced."""

    replicas: Replicas | None = None
    query: Text | None = None
    variables: Variables = {}
    keep_variables: bool = Field(True, description="If false, `variables` replace the others.")
    includes: Includes | None = None
    udfs: UdfFiles | None = None
    base_folder: BaseFolder | None = None
    filename: Text = Field("<query>", max_length=4096)

    @model_validator(mode="after")
    def _drop_includes(self) -> Self:
        if self.query and self.includes is None and not Outline.of(self.query).includes:
            self.includes = {}
        return self


class ApplyRequest(SettingsRequest, UpdateOptions, ScriptRequest):
    """All that a pipeline should be. Its variables and files replace the earlier ones."""

    replicas: Replicas | None = None
    folder: Annotated[Text, Field(min_length=1, max_length=4096)] | None = Field(
        None, description="An id for where the script is kept, which `GET /applied` lists."
    )


class StopRequest(_Body):
    """How to stop. By default there is a last checkpoint, and windows stay open."""

    immediate: bool = Field(False, description="Take no last checkpoint.")
    drain: bool = Field(False, description="Close every window first.")

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.immediate and self.drain:
            raise ValueError("a stop is either immediate or drains, not both")
        return self

    @property
    def intent(self) -> Intent:
        """The way to stop that the two flags ask for."""
        if self.immediate:
            return Intent.STOP_IMMEDIATELY
        return Intent.DRAIN if self.drain else Intent.STOP


class StartRequest(_Body):
    """Where to start. By default that is the latest checkpoint."""

    from_checkpoint: Annotated[int, Field(ge=0, le=MAX_CHECKPOINT)] | None = None
    allow_state_loss: bool = False


class RestartRequest(_Body):
    """How to restart."""

    force: bool = Field(False, description="Take no last checkpoint.")


class RescaleRequest(_Body):
    """The parallelism to rescale to."""

    parallelism: Parallelism
