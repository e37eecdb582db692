"""`Client`, which manages a server's pipelines from Python."""

import builtins
import contextlib
import json
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, TypeVar, Unpack, cast, overload
from urllib.parse import quote

from tailrace.client.applying import Application, Change, Paths
from tailrace.client.connection import Connection
from tailrace.client.polling import TERMINAL_STATUSES, Poller
from tailrace.client.stage_task import StageFunction
from tailrace.dataflow.errors import (
    ConflictError,
    NotFoundError,
    RetryableError,
    TailraceError,
    UsageError,
)
from tailrace.dataflow.scripts.files import ScriptFiles, UdfFiles, read_udf_files
from tailrace.results import (
    Checkpoint,
    Cluster,
    Instance,
    LogLine,
    PipelineSummary,
    Preview,
    Reject,
    Run,
    SetSavepoint,
    Started,
    State,
    Status,
    Updated,
    Version,
    Worker,
    Workflow,
)

if TYPE_CHECKING:
    import pyarrow as pa

DEFAULT_TIMEOUT_SECONDS = 120.0

_MOST_CONCURRENCY = 1000
_FOLLOW_SECONDS = 0.5

Function = TypeVar("Function", bound=StageFunction)


class Options(TypedDict, total=False):
    """The settings that `Client.submit` and `Client.update` take as keywords."""

    parallelism: int | None
    replicas: int | None
    checkpoint_interval: float | str | None
    keep_checkpoints: int | None
    max_restarts: int | None
    memory: int | str | None
    schedule: str | None
    timezone: str | None
    autoscale: str | None
    autoscale_window: float | str | None
    variables: Mapping[str, str] | None
    base_folder: str | None
    filename: str | None
    udfs: UdfFiles | None
    includes: Mapping[str, str] | None


class Client:
    """Everything that the `tailrace` command does to a server. Results are plain dictionaries.

    A method that changes a pipeline returns its status once the change has taken effect, and
    raises TailraceError if it failed. With `wait=False`, it returns once the server has stored it.
    """

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        token: str | None = None,
        *,
        tls_ca: str | os.PathLike[str] | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        on_poll: Callable[[Status], None] = lambda status: None,
    ) -> None:
        """The defaults are TAILRACE_URL, TAILRACE_TOKEN and TAILRACE_TLS_CA, or a local server.

        `timeout` bounds each wait, and `on_poll` is given each status seen during one.
        """
        self._connection = Connection(url, token, tls_ca)
        self._poller = Poller(self.status, timeout, on_poll)
        self._stages: dict[tuple[str, str], tuple[StageFunction, int]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def submit(
        self, name: str, query: str, *, wait: bool = True, **options: Unpack[Options]
    ) -> Status:
        """Start a new pipeline. Relative paths in the query start from this process's folder.

        The files that it includes are read from the folder of `filename`, unless they are given.
        """
        body = {"name": name, **_script(query, options)}
        return self._poller.steady(self._connection.call("POST", "/pipelines", body), wait)

    def update(
        self,
        name: str,
        query: str | None = None,
        *,
        dry_run: bool = False,
        allow_state_loss: bool = False,
        keep_state: bool = False,
        backfill: bool = False,
        expected_version: int | None = None,
        wait: bool = True,
        **options: Unpack[Options],
    ) -> Updated:
        """Change what is given, and keep the rest. `udfs` replaces all the earlier files.

        The status's `effect` says which state is kept, new and dropped. With `backfill`, what the
        edit needs is first computed from the sources. It is refused if the pipeline is no longer at
        `expected_version`.
        """
        folder = None if query is None else os.getcwd()
        options = options if query is None else _with_files(query, options)
        body: dict[str, Any] = {"query": query, "base_folder": folder}
        body |= {"allow_state_loss": allow_state_loss, "expected_version": expected_version}
        body |= {"dry_run": dry_run, "keep_state": keep_state, "backfill": backfill}
        status = self._connection.call("PATCH", _path(name), body | _as_json(options))
        switched = self._poller.switched(status, wait and not dry_run)
        resized = self._poller.resized(switched, options.get("parallelism"), wait and not dry_run)
        return {**resized, "effect": status["effect"]}

    def rollback(
        self,
        name: str,
        version: int,
        *,
        dry_run: bool = False,
        allow_state_loss: bool = False,
        keep_state: bool = False,
        backfill: bool = False,
        expected_version: int | None = None,
        wait: bool = True,
    ) -> Updated:
        """Update a pipeline to an earlier version's SQL, variables, UDFs and settings."""
        how = {"dry_run": dry_run, "allow_state_loss": allow_state_loss, "keep_state": keep_state}
        seen = {"version": version, "expected_version": expected_version}
        status = self._order(name, "rollback", backfill=backfill, **seen, **how)
        return self._updated(status, wait and not dry_run)

    def rebuild(
        self,
        name: str,
        *,
        dry_run: bool = False,
        allow_state_loss: bool = False,
        expected_version: int | None = None,
        wait: bool = True,
    ) -> Updated:
        """Compute all of a pipeline's state again from its sources, while it runs on."""
        how = {"dry_run": dry_run, "allow_state_loss": allow_state_loss}
        status = self._order(name, "rebuild", expected_version=expected_version, **how)
        return self._updated(status, wait and not dry_run)

    def cancel_backfill(self, name: str) -> Status:
        """Give up the backfill that is under way. The running version stays."""
        return cast(Status, self._connection.call("DELETE", f"{_path(name)}/backfill"))

    def _updated(self, status: Updated, wait: bool) -> Updated:
        steady = self._poller.steady(self._poller.switched(status, wait), wait)
        return {**steady, "effect": status["effect"]}

    def apply(
        self,
        paths: Paths,
        *,
        dry_run: bool = False,
        allow_state_loss: bool = False,
        keep_state: bool = False,
        backfill: bool = False,
        prune: bool = False,
        folder_id: str | None = None,
        variables: Mapping[str, str] | None = None,
        wait: bool = True,
        on_plan: Callable[[builtins.list[Change]], None] | None = None,
        on_change: Callable[[Change], None] | None = None,
    ) -> builtins.list[Change]:
        """Submit, update or leave the pipeline of each script in these files and folders.

        If any is refused, it changes none and raises ConflictError. A dry run instead returns each
        `refusal`. `on_plan` is given the plan, and `on_change` each change once it is made.
        """
        how = {"backfill": backfill, "allow_state_loss": allow_state_loss, "keep_state": keep_state}
        application = Application(
            lambda method, name, body: self._connection.call(method, _path(name), body),
            paths,
            variables=variables,
            prune=prune,
            folder_id=folder_id,
            options=how,
        )
        origins = {each["name"]: each["folder"] for each in self._connection.items("/applied")}
        plan = application.plan(origins)
        if on_plan:
            on_plan(plan)
        if dry_run:
            return plan
        if refused := [f"{each['name']}: {each['refusal']}" for each in plan if each["refusal"]]:
            raise ConflictError("\n".join(["Nothing was changed, because of these.", *refused]))
        done = []
        for change in plan:
            done.append(application.carry_out(change, self._poller, wait))
            if on_change:
                on_change(done[-1])
        return done

    def trigger(self, name: str, *, wait: bool = False) -> Run:
        """Start a run and return it. With `wait`, once it has ended; raises unless it succeeded."""
        run: Run = self._order(name, "trigger")
        return self.wait_for_run(name, run["id"]) if wait else run

    def wait_for_run(self, name: str, run_id: int, timeout: float | None = None) -> Run:
        """Wait for a scheduled run to end, and return it. Raises unless it succeeded."""
        found: list[Run] = []

        def has_ended(status: Status) -> bool:
            found[:] = self._connection.items(f"{_path(name)}/runs", run_id - 1)[:1]
            if not found or found[0]["id"] != run_id:
                raise NotFoundError(f"The pipeline {name} has no run {run_id}.")
            return status["status"] in TERMINAL_STATUSES or found[0]["ended_at"] is not None

        status = self._poller.until(name, has_ended, timeout)
        if (run := found[0])["result"] != "Succeeded":
            reason = run["error"] or f"The pipeline is {status['status']}."
            raise TailraceError(f"Run {run_id} of {name} is {run['result']}. {reason}")
        return run

    def validate(
        self, query: str, variables: Mapping[str, str] | None = None, udfs: UdfFiles | None = None
    ) -> str:
        """Compile a query on the server, and return its plan as `tailrace explain` shows it."""
        body = _script(query, {"variables": variables, "udfs": udfs})
        return str(self._connection.call("POST", "/validate", body)["plan"])

    def preview(
        self,
        query: str,
        variables: Mapping[str, str] | None = None,
        udfs: UdfFiles | None = None,
        *,
        max_rows: int | None = None,
        seconds: float | None = None,
    ) -> Preview:
        """Run a script on the server until a limit, and return its rows. It writes to no sink."""
        body = _script(query, {"variables": variables, "udfs": udfs})
        body |= {"max_rows": max_rows, "seconds": seconds}
        return cast(Preview, self._connection.call("POST", "/preview", body))

    def stop(
        self, name: str, *, immediate: bool = False, drain: bool = False, wait: bool = True
    ) -> Status:
        """Stop after a last checkpoint. `immediate` takes none, and `drain` closes every window."""
        status: Status = self._order(name, "stop", immediate=immediate, drain=drain)
        if not wait or status["status"] in TERMINAL_STATUSES:
            return status
        status = self._poller.steady(status, wait)
        if status["status"] not in TERMINAL_STATUSES:
            raise TailraceError(f"The pipeline {name} was started again meanwhile.")
        return status

    def start(
        self,
        name: str,
        *,
        from_checkpoint: int | None = None,
        allow_state_loss: bool = False,
        wait: bool = True,
    ) -> Started:
        """Resume, or rewind to a checkpoint. Then `notes` say what the sinks will see again."""
        how = {"from_checkpoint": from_checkpoint, "allow_state_loss": allow_state_loss}
        started = self._order(name, "start", **how)
        return {**self._poller.steady(started, wait), "notes": started["notes"]}

    def restart(self, name: str, *, force: bool = False, wait: bool = True) -> Status:
        """Start again from a new checkpoint, or with `force` from the last complete one."""
        return self._poller.steady(self._order(name, "restart", force=force), wait)

    def rescale(self, name: str, parallelism: int, *, wait: bool = True) -> Status:
        """Change the parallelism, through a checkpoint."""
        status = self._order(name, "rescale", parallelism=parallelism)
        return self._poller.resized(status, parallelism, wait)

    @overload
    def savepoint(self, name: str, *, wait: Literal[True] = True) -> Checkpoint | SetSavepoint: ...

    @overload
    def savepoint(self, name: str, *, wait: bool) -> Checkpoint | SetSavepoint | None: ...

    def savepoint(self, name: str, *, wait: bool = True) -> Checkpoint | SetSavepoint | None:
        """Take a checkpoint that is kept until it is released. None if it is still being taken.

        A replica set gives `replicas`: the name of each, and the number of its checkpoint.
        """
        pinned = self._connection.call("POST", f"{_path(name)}/savepoint", wait=wait)
        return cast(Checkpoint | SetSavepoint | None, pinned)

    def release_savepoint(self, name: str, number: int) -> None:
        """Unpin a savepoint, so that clean-up may delete it."""
        self._connection.call("DELETE", f"{_path(name)}/checkpoints/{number:d}/pin")

    def delete(self, name: str, *, force: bool = False, wait: bool = True) -> None:
        """Stop a pipeline, and delete its checkpoints, rejects and log. Its output stays."""
        self._connection.call("DELETE", _path(name), force=force, wait=wait)

    def wait(
        self, name: str, status: str | Collection[str] = "Running", timeout: float | None = None
    ) -> Status:
        """Wait for one of these statuses. Raises if the pipeline fails or finishes instead."""
        return self._poller.one_of(name, [status] if isinstance(status, str) else status, timeout)

    def status(self, name: str) -> Status:
        """Return a pipeline's status, with its row counts and latest errors."""
        return cast(Status, self._connection.call("GET", _path(name)))

    def list(self) -> builtins.list[PipelineSummary]:
        return self._connection.items("/pipelines")

    def checkpoints(self, name: str) -> builtins.list[Checkpoint]:
        return self._connection.items(f"{_path(name)}/checkpoints")

    def runs(self, name: str) -> builtins.list[Run]:
        return self._connection.items(f"{_path(name)}/runs")

    def versions(self, name: str) -> builtins.list[Version]:
        return self._connection.items(f"{_path(name)}/versions")

    def cluster(self) -> Cluster:
        return cast(Cluster, self._connection.call("GET", "/cluster"))

    def logs(self, name: str, after: int | None = None) -> builtins.list[LogLine]:
        """Return a pipeline's log lines, or those after the one with this id."""
        return self._connection.items(f"{_path(name)}/logs", after)

    def follow_logs(self, name: str) -> Iterator[LogLine]:
        """Yield a pipeline's log lines without end, even across a restart of the server."""
        last = None
        while True:
            with contextlib.suppress(RetryableError):
                for line in self.logs(name, last):
                    last = line["id"]
                    yield line
            time.sleep(_FOLLOW_SECONDS)

    def rejects(self, name: str) -> Iterator[Reject]:
        """Yield a pipeline's late and bad rows."""
        partial = b""
        for block in self.reject_bytes(name):
            *lines, partial = (partial + block).split(b"\n")
            yield from map(json.loads, lines)

    def reject_bytes(self, name: str) -> Iterator[bytes]:
        """Yield a pipeline's rejects as JSON lines, in blocks of any size."""
        return self._connection.blocks(f"{_path(name)}/rejects")

    def workers(self) -> builtins.list[Worker]:
        return self._connection.items("/workers")

    def state(
        self, name: str, *, checkpoint: int | None = None, timeout: float | str | None = None
    ) -> State:
        """List the state tables and read positions of the latest or a kept checkpoint."""
        path = f"{_path(name)}/state"
        return cast(
            State, self._connection.call("GET", path, checkpoint=checkpoint, timeout=timeout)
        )

    def query_state(
        self,
        name: str,
        sql: str,
        *,
        checkpoint: int | None = None,
        timeout: float | str | None = None,
    ) -> "pa.Table":
        """Run one SELECT over a checkpoint's state tables."""
        from tailrace.dataflow.messages.inspection import rows_in  # Arrow is slow to import.

        body = {"query": sql, "checkpoint": checkpoint, "timeout": timeout, "format": "arrow"}
        return rows_in(self._connection.call("POST", f"{_path(name)}/state/query", body))

    def workflows(self) -> builtins.list[Workflow]:
        return self._connection.items("/workflows")

    def instances(self, workflow: str, status: str | None = None) -> builtins.list[Instance]:
        """List a workflow's instances in flight, or only the queued, running or parked ones."""
        return self._connection.items(_instances_path(workflow), status=status)

    def retry_instance(self, workflow: str, instance_id: str) -> None:
        self._connection.call("POST", f"{_instances_path(workflow, instance_id)}/retry")

    def cancel_instance(self, workflow: str, instance_id: str) -> None:
        self._connection.call("POST", f"{_instances_path(workflow, instance_id)}/cancel")

    def stage(
        self, workflow: str, stage: str, *, concurrency: int = 8
    ) -> Callable[[Function], Function]:
        """Have `run_stages` call a function with each of a stage's tasks, so many at once.

        It may be async. What it returns is the stage's output, and must fit JSON.
        """
        if not 1 <= concurrency <= _MOST_CONCURRENCY:
            raise UsageError(f"concurrency must be between 1 and {_MOST_CONCURRENCY}.")

        def register(function: Function) -> Function:
            self._stages[workflow, stage] = (function, concurrency)
            return function

        return register

    def run_stages(self, stop: threading.Event | None = None) -> None:
        """Run the stages until Ctrl-C, SIGTERM or `stop`, then finish the tasks under way."""
        from tailrace.client.stages import run_stages

        if not self._stages:
            raise UsageError("There is no stage to run. Decorate a function with @client.stage.")
        run_stages(self._connection, self._stages, stop or threading.Event())

    def _order(self, name: str, command: str, **body: object) -> Any:
        return self._connection.call("POST", f"{_path(name)}/{command}", body)


def _script(query: str, options: Options) -> dict[str, Any]:
    return {"query": query, "base_folder": os.getcwd(), **_as_json(_with_files(query, options))}


def _with_files(query: str, options: Options) -> Options:
    """Add the files that a script names. The server reads the rest of its `-- tailrace:` lines."""
    filename, udfs = options.get("filename") or "<query>", options.get("udfs")
    script = ScriptFiles.read(query, filename, udfs=udfs, includes=options.get("includes"))
    return {**options, "includes": script.includes or None, "udfs": script.udfs or udfs}


def _as_json(options: Options) -> dict[str, Any]:
    if (udfs := options.get("udfs")) is None:
        return dict(options)
    files = [{"name": name, "source": source} for name, source in read_udf_files(udfs).items()]
    return {**options, "udfs": files}


def _path(name: str) -> str:
    return f"/pipelines/{_segment(name, 'a pipeline')}"


def _instances_path(workflow: str, instance_id: str | None = None) -> str:
    path = f"/workflows/{_segment(workflow, 'a workflow')}/instances"
    return path if instance_id is None else f"{path}/{_segment(instance_id, 'an instance')}"


def _segment(name: str, what: str) -> str:
    # A server would take these for another path, and nothing has such a name.
    if name.strip(".") == "" or "/" in name:
        raise UsageError(f"{name!r} cannot name {what}.")
    return quote(name, safe="", errors="replace")
