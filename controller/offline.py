"""What a state folder says of its pipelines, with no server, in the shape of the REST API."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tailrace.controller.checkpoints.inspection import Question, inspect_state, seconds_in
from tailrace.controller.checkpoints.state_folder import StateFolder
from tailrace.controller.protocol.replicas import set_of
from tailrace.controller.replicas.status import status_of_replica, status_of_set
from tailrace.controller.replicas.store import find_log, find_replicas, reject_lines
from tailrace.controller.store.pipelines import find_pipelines
from tailrace.controller.store.rows import StoredPipeline
from tailrace.controller.views.history import KeptCheckpoint, LogLine, RunView, VersionView
from tailrace.controller.views.status import FullStatus, PipelineSummary, StatusSnapshot
from tailrace.controller.workflows import pipelines_with
from tailrace.dataflow.messages.inspection import rows_in
from tailrace.workflows import admin
from tailrace.workflows.instances import State
from tailrace.workflows.store import WorkflowStore

Json = dict[str, Any]
JsonList = list[Json]


class History:
    """A stand-in for `Client` that reads a state folder, with no server.

    Statuses are as last recorded, and rows are counted up to the latest checkpoint.
    """

    def __init__(self, folder: StateFolder) -> None:
        self._folder = folder
        self._workflows = WorkflowStore(folder.database, pipelines_with())

    def status(self, name: str) -> Json:
        return self._status(self._folder.existing(name)).model_dump(mode="json")

    def _status(self, stored: StoredPipeline) -> FullStatus:
        if stored.desired_state is not None:
            rows = find_replicas(self._folder.database, stored)
            return status_of_set(stored, {id: self._status(row) for id, row in rows.items()})
        snapshot = StatusSnapshot.of(stored, self._folder.store(stored.id))
        return status_of_replica(snapshot, {}) if set_of(stored.name) else FullStatus.of(snapshot)

    def list(self) -> JsonList:
        rows = [each for each in find_pipelines(self._folder.database) if not set_of(each.name)]
        summaries = (PipelineSummary(**dict(self._status(row))) for row in rows)
        return [summary.model_dump(mode="json") for summary in summaries]

    def checkpoints(self, name: str) -> JsonList:
        kept = self._folder.store(self._folder.existing(name).id).checkpoints()
        return [KeptCheckpoint.of(each).model_dump(mode="json") for each in kept]

    def runs(self, name: str) -> JsonList:
        stored = self._folder.existing(name)
        runs = RunView.all(StatusSnapshot.of(stored), self._folder.store(stored.id))
        return [run.model_dump(mode="json") for run in runs]

    def versions(self, name: str) -> JsonList:
        stored = self._folder.existing(name)
        versions = VersionView.all(stored, self._folder.store(stored.id))
        return [version.model_dump(mode="json") for version in versions]

    def logs(self, name: str, after: int | None = None) -> JsonList:
        entries = find_log(self._folder.database, self._folder.existing(name))
        return [LogLine.of(e).model_dump(mode="json") for e in entries if e.id > (after or 0)]

    def reject_bytes(self, name: str) -> Iterator[bytes]:
        return reject_lines(self._folder, self._folder.existing(name))

    def state(
        self, name: str, *, checkpoint: int | None = None, timeout: float | str | None = None
    ) -> Json:
        return self._inspect(name, Question(checkpoint, seconds=seconds_in(timeout)))

    def query_state(
        self,
        name: str,
        sql: str,
        *,
        checkpoint: int | None = None,
        timeout: float | str | None = None,
    ) -> pa.Table:
        return rows_in(self._inspect(name, Question(checkpoint, sql, "arrow", seconds_in(timeout))))

    def _inspect(self, name: str, question: Question) -> Json:
        return dict(json.loads(inspect_state(self._folder, self._folder.existing(name), question)))

    def workflows(self) -> JsonList:
        return [view.model_dump(mode="json") for view in admin.list_workflows(self._workflows)]

    def instances(self, workflow: str, status: str | None = None) -> JsonList:
        state, found, has_more = State(status) if status else None, JsonList(), True
        while has_more:
            after = found[-1]["number"] if found else 0
            page, has_more = admin.list_instances(self._workflows, workflow, state, after, 1000)
            found += [view.model_dump(mode="json") for view in page]
        return found

    def retry_instance(self, workflow: str, instance_id: str) -> None:
        admin.retry(self._workflows, workflow, instance_id)

    def cancel_instance(self, workflow: str, instance_id: str) -> None:
        admin.cancel(self._workflows, workflow, instance_id)
