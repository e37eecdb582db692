"""A worker's part in the checkpoints of one attempt: upload, report, and later commit."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from tailrace.dataflow.errors import RetryableError
from tailrace.dataflow.failures import failure_of
from tailrace.protos.checkpoint_pb2 import Snapshot, Ticket
from tailrace.protos.control_pb2 import Committed, Report, Saved, SaveFailed, SinkFull
from tailrace.worker.exchange.topology import TaskId
from tailrace.worker.state.store import Frozen
from tailrace.worker.tasks.sinks import Sinks
from tailrace.worker.tasks.supervisor import Supervisor


class Checkpointer:
    """Collects this worker's tasks' parts of each checkpoint, and commits their tickets."""

    def __init__(
        self,
        tasks: Iterable[TaskId],
        sinks: Sinks,
        acknowledge: Callable[[], None],
        supervisor: Supervisor,
    ) -> None:
        self.skips_state = False
        self._acknowledge = acknowledge
        self._sinks = sinks
        self._supervisor = supervisor
        self._uploaders = {task: ThreadPoolExecutor(1, f"upload-{task}") for task in tasks}
        self._committer = ThreadPoolExecutor(1, "commit")
        self._lock = threading.Lock()
        self._parts: dict[int, dict[TaskId, Snapshot | None]] = defaultdict(dict)
        # An aborted checkpoint's tickets stay here, and go into every later one.
        self._unconfirmed: list[Ticket] = []
        self._last_checkpoint: int | None = None
        self._commit_under_way: Future[None] | None = None

    def expect(self, checkpoint: int, *, is_last: bool) -> None:
        with self._lock:
            self._parts.setdefault(checkpoint, {})
            self._last_checkpoint = checkpoint if is_last else None

    def ask_for_checkpoint(self) -> None:
        self._supervisor.report(Report(sink_full=SinkFull()))

    def report_limit(self, node_id: str) -> None:
        self._supervisor.report(Report(limit_reached=node_id))

    def await_commit(self) -> None:
        """Wait for the commit under way. It needs no task, so this cannot block a barrier."""
        if (commit := self._commit_under_way) is not None:
            commit.result()

    def unsaved_tasks(self) -> list[TaskId]:
        """The tasks that the oldest checkpoint in progress is waiting for."""
        with self._lock:
            saved = self._parts[min(self._parts)] if self._parts else self._uploaders
            return [task for task in self._uploaders if task not in saved]

    def save(
        self,
        task: TaskId,
        checkpoint: int,
        part: Snapshot,
        tickets: Sequence[Ticket],
        state: Frozen | None,
    ) -> None:
        """Upload a task's part in the background. The controller hears when all are durable."""
        with self._lock:
            self._unconfirmed.extend(tickets)
        self._later(self._uploaders[task], lambda: self._upload(task, checkpoint, part, state))

    def commit(self, checkpoint: int) -> None:
        self._commit_under_way = self._later(self._committer, lambda: self._commit(checkpoint))

    def close(self) -> None:
        """Wait for commits that were ordered: their checkpoint is complete whatever came after."""
        for uploader in self._uploaders.values():
            uploader.shutdown(wait=False, cancel_futures=True)
        self._committer.shutdown()
        self._sinks.close()

    def _later(self, executor: ThreadPoolExecutor, work: Callable[[], None]) -> Future[None]:
        return executor.submit(self._supervisor.guard, work)

    def _upload(self, task: TaskId, checkpoint: int, part: Snapshot, state: Frozen | None) -> None:
        try:
            part.states.extend(state.upload() if state else [])
        except RetryableError as error:
            failed = SaveFailed(checkpoint=checkpoint, message=failure_of(error).message)
            self._supervisor.report(Report(save_failed=failed))
            self._add_part(task, checkpoint, None)
        else:
            self._add_part(task, checkpoint, part)

    def _add_part(self, task: TaskId, checkpoint: int, part: Snapshot | None) -> None:
        with self._lock:
            self._parts[checkpoint][task] = part
            if len(self._parts[checkpoint]) < len(self._uploaders):
                return
            parts = self._parts.pop(checkpoint)
            snapshot = Snapshot(tickets=self._tickets_up_to(checkpoint))
        for each in parts.values():
            if each is None:
                return
            snapshot.MergeFrom(each)
        self._supervisor.report(Report(saved=Saved(checkpoint=checkpoint, snapshot=snapshot)))

    def _commit(self, checkpoint: int) -> None:
        with self._lock:
            tickets = self._tickets_up_to(checkpoint)
        self._sinks.commit([t for t in tickets if not t.deferred], self._supervisor.report)
        self._acknowledge()
        with self._lock:
            self._unconfirmed = [t for t in self._unconfirmed if t.checkpoint > checkpoint]
        self._supervisor.report(Report(committed=Committed(checkpoint=checkpoint)))

    def _tickets_up_to(self, checkpoint: int) -> list[Ticket]:
        """An earlier checkpoint's deferred tickets are void, and the last one's are due."""
        earlier = [t for t in self._unconfirmed if t.checkpoint < checkpoint and not t.deferred]
        own = [t for t in self._unconfirmed if t.checkpoint == checkpoint]
        if checkpoint == self._last_checkpoint:
            own = [Ticket(sink=t.sink, checkpoint=checkpoint, payload=t.payload) for t in own]
        return earlier + own
