"""Checks on one pipeline's lifecycle: that it does what its user last asked, and only that."""

from simulation.trace import require
from tailrace.controller.protocol import events
from tailrace.controller.protocol.events import Restart, Stop
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.protocol.instructions import Send
from tailrace.controller.protocol.records import Intent, Outcome, Status
from tailrace.protos.control_pb2 import Failure

BAD_DATA = "A row is bad."


class LifecycleChecker:
    """Checks that a pipeline does what its user last asked, and only that."""

    def __init__(self, world):
        self.intent = Intent.RUN
        self.was_drained = False
        self._world, self._trace = world, world.trace
        self._may_be_stored = {Intent.RUN}

    def loaded(self, record):
        """A crash may forget only the commands that were not acknowledged."""
        message = f"The new controller is to {record.intent}, but the user wants to {self.intent}."
        require(record.intent in self._may_be_stored, "intent", message)
        self.intent, self._may_be_stored = record.intent, {record.intent}

    def stepped(self, driver, before, event, instructions):
        state = driver.state
        if isinstance(event, events.Command):
            self._commanded(before, event, state)
        may_wake = has_switched(before, state) and not driver.pipeline.backfill_checker.is_paused
        if may_wake and before.terminal_status in (Status.FAILED, Status.FINISHED):
            self.intent = Intent.RUN
        if state.is_terminal and not before.is_terminal:
            self._terminated(driver, before, event)
        if isinstance(before.attempt, Execution) and not isinstance(state.attempt, Execution):
            self._execution_ended(driver, before, event)
        if _has_failed(before, state):
            self._failed(driver, event)
        for order in (each.order for each in instructions if isinstance(each, Send)):
            starts = order.HasField("deploy") or order.HasField("begin")
            require(not starts or self.intent is not Intent.STOP, "stopped", "It runs, unwanted.")
        self._may_be_stored.add(self.intent)
        if len(self._may_be_stored) > 1 and state.is_stored:
            self._may_be_stored = {self.intent}

    def _commanded(self, before, command, state):
        self._trace.reached[f"{name_of(command)} while {before.status}"] += 1
        match command:
            case events.Start() | Restart() | events.Trigger():
                self.intent = Intent.RUN
            case Stop(Intent.DRAIN) if not before.is_terminal:
                self.intent, self.was_drained = Intent.DRAIN, True
            case Stop():
                self.intent = Intent.STOP
            case events.Reconfigure(new) if (
                before.terminal_status is Status.FAILED and new != before.settings
            ):
                self.intent = Intent.RUN
            case events.Reconfigure(new) if (
                before.terminal_status is Status.FINISHED and new.schedule
            ):
                self.intent = Intent.RUN
        if command == Stop(Intent.STOP_IMMEDIATELY):
            require(
                state.terminal_status and not state.attempt, "gets through", "The stop is waiting."
            )
        if command == Restart(force=True):
            is_new = state.attempt is None or state.attempts_begun > before.attempts_begun
            is_free = is_new and not state.is_terminal and state.retry_at <= state.now
            require(is_free, "gets through", "The force restart is waiting.")

    def _terminated(self, driver, before, event):
        state = driver.state
        self._trace.reach(str(state.terminal_status))
        if state.terminal_status is Status.FINISHED:
            driver.pipeline.data.check_sink_holds(driver.pipeline.source.lengths())
        if state.terminal_status is Status.STOPPED:
            require(self.intent is not Intent.RUN, "intent", "It stopped, unasked.")
            if self.intent is Intent.DRAIN:
                self._trace.reach("drained")
                barrier = driver.pipeline.data.barriers[event.checkpoint].barrier
                require(barrier.close_windows, "intent", "A drain closed no window.")
            if state.has_pending_commit and event != Stop(Intent.STOP_IMMEDIATELY):
                self._trace.reach("stop with no worker to commit")
                members = driver.controller.scheduler.members()
                has_room = any(each.free_slots > 0 and not each.is_leaving for each in members)
                holds_room = before.capacity.slots or driver.events
                is_needless = has_room and not holds_room
                require(
                    not is_needless, "pending commit", "It stopped though a worker could commit."
                )
        self.intent = Intent.STOP

    def _execution_ended(self, driver, before, event):
        is_abrupt = event in (Stop(Intent.STOP_IMMEDIATELY), Restart(force=True))
        if not is_abrupt and not _has_failed(before, driver.state):
            data = driver.pipeline.data
            is_final = (
                isinstance(event, events.MarkedCommitted)
                and data.barriers[event.checkpoint].barrier.halt
            )
            require(is_final, "final checkpoint", "An attempt ended without one.")
            data.check_committed(event.checkpoint, driver.pipeline.sink)
            self._trace.reach(f"final checkpoint while {before.status}")

    def _failed(self, driver, event):
        error = driver.state.error
        failure = getattr(getattr(event, "report", event), "failure", None)
        if error == BAD_DATA or error.startswith("The backfill failed"):
            return
        if "no longer kept" in error:
            self._trace.reach("rewind to a checkpoint that retention took")
            return
        if error.startswith("Waited") or "in a row" in error:
            self._trace.reach("gave up waiting")
        require(failure is None or failure.kind != Failure.FATAL, "fatal error", error)
        require(not self._world.faults.is_gentle, "needless failure", error)


def name_of(command):
    match command:
        case Stop(intent):
            return intent.value
        case Restart(force=True):
            return "force restart"
    return type(command).__name__.lower()


def has_switched(before, state):
    return before.active_backfill and state.backfill.outcome is Outcome.SWITCHED


def _has_failed(before, state):
    is_newly_failed = (
        state.terminal_status is Status.FAILED and before.terminal_status is not Status.FAILED
    )
    return is_newly_failed or state.restarts > before.restarts
