"""The shell around one pipeline's lifecycle: it feeds in events and carries out instructions."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from tailrace.controller.driver.backfill_effects import BackfillExecutor
from tailrace.controller.driver.effects import EffectExecutor
from tailrace.controller.driver.housekeeping import Housekeeping
from tailrace.controller.driver.keys import backfill_key
from tailrace.controller.metrics.backfill import BackfillView
from tailrace.controller.metrics.progress import Progress
from tailrace.controller.protocol import commands, lifecycle
from tailrace.controller.protocol.backfill import fault_in
from tailrace.controller.protocol.coordinator import Waiting
from tailrace.controller.protocol.events import (
    AttemptBegun,
    BackfillOutcome,
    Command,
    Event,
    MarkedComplete,
    OfBackfill,
    Reported,
    Tick,
)
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.protocol.instructions import (
    Claim,
    CleanUp,
    ForBackfill,
    Instruction,
    Log,
    MarkComplete,
    Recording,
    Release,
    Send,
)
from tailrace.controller.protocol.pipeline import Pipeline, abandon
from tailrace.controller.protocol.records import Backfill
from tailrace.controller.scheduling.scheduler import Scheduler
from tailrace.controller.scheduling.worker_service import WorkerService
from tailrace.controller.store.rows import StoredPipeline
from tailrace.dataflow.advice import for_server
from tailrace.dataflow.errors import ConflictError, MovedError
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.process.threads import run_in_own_thread, spawn
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.control_pb2 import EditChecked, Job, Order

_CLEAN_UP_SECONDS = 10.0

Echo = Callable[["Driver", Log], None]
"""Shows a line of a pipeline's log, as it is written."""


@dataclass(frozen=True)
class RunningAttempt:
    """How far a running attempt has got, for a caller that steps it along, as a test does."""

    number: int
    has_ended: dict[str, bool]
    """Whether each source table's input has ended, by the table's name."""
    watermarks_us: dict[str, int]
    """Each source table's watermark, by its state name."""
    checkpoint: Manifest | None
    """The latest checkpoint, or None while one is being taken or committed."""


@dataclass(frozen=True)
class BackfillShell:
    """What a driver keeps for one backfill, beside the protocol's state."""

    key: str
    """What schedulers and workers take for its pipeline id."""
    executor: BackfillExecutor
    progress: Progress
    housekeeping: Housekeeping


class Driver:
    """Runs one pipeline's state machine on the event loop, and does the I/O that it asks for."""

    def __init__(
        self,
        stored: StoredPipeline,
        executor: EffectExecutor,
        scheduler: Scheduler,
        service: WorkerService,
        echo: Echo,
    ) -> None:
        self.id, self.name = stored.id, stored.name
        self.controller, self.owner = stored.controller, stored.owner
        self.state = stored.loaded()
        self.progress = Progress(stored.latest)
        self.store, self.storage = executor.store, executor.storage
        self.housekeeping = Housekeeping(stored.name, executor.store, executor.storage)
        self.is_being_deleted = False
        """Set by `delete_rows`. Its row may be gone, so it must not start again."""
        self.is_closed = False
        self.edit_checked = EditChecked()
        """The latest answer about an update's sinks."""
        self._lock = asyncio.Lock()
        self.job: Job | None = None
        """What its latest attempt was given to run."""
        self.backfill: BackfillShell | None = None
        """That of its latest backfill, which may be over."""
        self._is_served = stored.is_served
        self._executor = executor
        self._scheduler = scheduler
        self._service = service
        self._echo = echo
        self._loop = asyncio.get_running_loop()
        self._events: deque[Event] = deque()
        self._alarm: asyncio.Handle = self._loop.call_soon(self._catch_up)
        self._changed = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_locked(self) -> bool:
        """Whether an update or a deletion is under way."""
        return self._lock.locked()

    def locked(self) -> AbstractAsyncContextManager[None]:
        """Keep other updates and deletions out, through the several steps of one."""
        return self._lock

    def begin(self) -> None:
        self._catch_up()

    def notify(self, event: Event) -> None:
        """Queue an event. The scheduler calls this in the middle of a step, so it must wait."""
        if isinstance(event, Reported) and event.report.HasField("statistics") and not self._events:
            self.progress.observe(event, self.state)  # No decision depends on statistics.
            return
        self._events.append(event)
        if len(self._events) == 1:
            self._loop.call_soon(self._catch_up)

    def command(self, command: Command) -> None:
        """Apply a user's command at once, or raise ConflictError if it is refused."""
        if self.is_closed:
            raise MovedError(self.name)
        self._catch_up()
        if reason := commands.refusal(self.state, command):
            raise ConflictError(f"The pipeline {self.name} is {self.state.status}. {reason}")
        self._events.append(command)
        self._catch_up()

    def send(self, worker: str, order: Order, key: str | None = None) -> None:
        """Give a worker an order about this pipeline, or about the backfill with this key."""
        addressed = Order(pipeline=key or self.id)
        addressed.MergeFrom(order)
        self._service.send(worker, addressed)

    def log(self, line: Log) -> None:
        entry = self.housekeeping.log(line)
        if line.level == "error":
            self.progress.errors.append(entry)
        self._echo(self, line)

    def running_attempt(self) -> RunningAttempt | None:
        """Describe the current attempt, unless there is none or it is starting or ending."""
        running = self.state.attempt
        if not isinstance(running, Execution) or running.ending is not None:
            return None
        tables, checkpoints = running.tables, running.checkpoints
        return RunningAttempt(
            running.attempt,
            {table.spec.table.name: table.ended for table in tables.values()},
            {name: table.progress.watermark_us for name, table in tables.items()},
            checkpoints.latest if isinstance(checkpoints.phase, Waiting) else None,
        )

    def backfill_view(self) -> BackfillView | None:
        """Describe the backfill that is under way, if one is."""
        backfill, shell = self.state.backfill, self.backfill
        is_current = backfill and shell and shell.executor.backfill.id == backfill.id
        own = shell.progress if shell and is_current else None
        return BackfillView.of(self.state, self.progress, own)

    def recheck(self) -> None:
        """Have every `until` test its condition again."""
        self._changed.set()
        self._changed.clear()

    async def until(self, condition: Callable[[Pipeline], object]) -> None:
        """Wait for the state to meet a condition, or for the driver to close."""
        while not (self.is_closed or condition(self.state)):
            await self._changed.wait()

    async def until_terminal(self) -> None:
        """Wait for a terminal status to be stored, and for any backfill to end or pause."""

        def is_over(state: Pipeline) -> bool:
            is_paused = state.active_backfill and state.active_backfill.is_paused
            may_leave = not state.backfill or is_paused or state.backfilling.trouble
            return bool(state.is_terminal and state.is_idle and may_leave)

        await self.until(is_over)

    async def delete_rows(self, housekeeping_seconds: float) -> None:
        """Delete a stopped pipeline from the metadata database. Safe to repeat."""
        self.is_being_deleted = True
        await self.housekeeping.finish(housekeeping_seconds)
        await run_in_own_thread(self.store.delete)

    def abandon(self) -> None:
        """Cancel the attempt and close, since another controller has taken or deleted it."""
        if not self.is_closed:
            self.state, instructions = abandon(self.state)
            for instruction in instructions:
                self._carry_out(instruction)
            self.close()

    def close(self) -> None:
        self.is_closed = True
        self._alarm.cancel()
        self._changed.set()

    def _catch_up(self) -> None:
        if self.is_closed:
            return
        self._step(Tick(self._loop.time(), time.time()))
        while self._events:
            self._step(self._events.popleft())
        self._alarm.cancel()
        if (deadline := self.state.deadline) != math.inf:
            self._alarm = self._loop.call_at(deadline, self._catch_up)
        self.recheck()

    def _reword_advice(self, event: Event) -> None:
        """Have a failure or a warning name the server's commands, before it is stored or shown."""
        failure = getattr(event.report if isinstance(event, Reported) else event, "failure", None)
        if failure and failure.message:
            failure.message = for_server(failure.message, self.name)
        if isinstance(event, Reported) and event.report.warning:
            event.report.warning = for_server(event.report.warning, self.name)

    def _step(self, event: Event) -> None:
        if self._is_served:
            self._reword_advice(event.event if isinstance(event, OfBackfill) else event)
        try:
            self.state, instructions = lifecycle.step(self.state, event)
        except Exception as error:  # A bug must fail this pipeline, not hang it or stop others.
            self.state, instructions = lifecycle.step(
                self.state, fault_in(event, failure_of(error))
            )
        self.progress.observe(event, self.state)
        if isinstance(event, OfBackfill) and self.backfill and (job := self.state.backfilling.job):
            self.backfill.progress.observe(event.event, job)
            if isinstance(event.event, Reported) and event.event.report.HasField("warning"):
                self.housekeeping.log(Log("warning", f"Backfill: {event.event.report.warning}"))
        if isinstance(event, AttemptBegun):
            self.job = event.job
        if isinstance(event, Reported) and event.report.HasField("warning"):
            self.housekeeping.log(Log("warning", event.report.warning))
        if isinstance(event, Reported) and event.report.HasField("edit_checked"):
            self.edit_checked = event.report.edit_checked
        for instruction in instructions:
            self._carry_out(instruction)

    def _carry_out(self, instruction: Instruction) -> None:
        match instruction:
            case Send(worker, order):
                self.send(worker, order)
            case Claim():
                self._scheduler.claim(self.id, instruction)
            case Log():
                self.log(instruction)
            case CleanUp(keep):
                self.housekeeping.clean_up(keep)
            case ForBackfill(backfill, own):
                self._carry_out_for(self._shell_of(backfill), own)
            case _:
                assert isinstance(instruction, Recording)
                spawn(self._record(instruction), self._tasks)

    def _shell_of(self, backfill: Backfill) -> BackfillShell:
        key = backfill_key(self.id, backfill.id)
        if self.backfill is None or self.backfill.key != key:
            executor = BackfillExecutor(self.store, self.storage, backfill)
            cleaning = Housekeeping(self.name, self.store, executor.storage)
            self.backfill = BackfillShell(key, executor, Progress(None), cleaning)
            self._scheduler.adopt(key, self.name)
        return self.backfill

    def _carry_out_for(self, backfill: BackfillShell, instruction: Instruction) -> None:
        match instruction:
            case Send(worker, order):
                self.send(worker, order, backfill.key)
            case Claim():
                self._scheduler.claim(backfill.key, instruction)
            case CleanUp(keep):
                backfill.housekeeping.clean_up(keep)
            case _:
                spawn(self._record_for(backfill, instruction), self._tasks)

    async def _record_for(self, backfill: BackfillShell, instruction: Instruction) -> None:
        executor = backfill.executor
        if isinstance(instruction, Release):  # Or a clean-up would look for what has gone.
            await backfill.housekeeping.finish(_CLEAN_UP_SECONDS)
        outcome = await run_in_own_thread(executor.carry_out, instruction)
        if isinstance(instruction, MarkComplete) and isinstance(outcome, MarkedComplete):
            backfill.progress.completed(instruction.manifest, instruction.storage_url)
        if isinstance(outcome, BackfillOutcome) and outcome.manifest:
            self.progress.completed(outcome.manifest, self.state.settings.checkpoint_url)
        if executor.is_superseded and self._is_served:
            self.abandon()
        self.notify(OfBackfill(executor.backfill.id, outcome))

    async def _record(self, recording: Recording) -> None:
        """Run an effect on its own thread, so that a hang cannot hold up a later attempt."""
        outcome = await run_in_own_thread(self._executor.carry_out, recording)
        if isinstance(recording, MarkComplete) and isinstance(outcome, MarkedComplete):
            self.progress.completed(recording.manifest, recording.storage_url)
        if self._executor.is_superseded and self._is_served:
            self.abandon()
        self.notify(outcome)
