"""Checks on one pipeline's lifecycle: that it does what its user last asked, and only that."""

from simulation.trace import require
from tailrace.controller.protocol import events
from tailrace.controller.protocol.events import Restart, Stop, StopMode
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.protocol.instructions import Send
from tailrace.controller.protocol.records import Intent, Status
from tailrace.protos.control_pb2 import Failure

BAD_DATA = "A row is bad."


class Conduct:
    def __init__(self, world):
        self.wish = Intent.RUN
        self.was_drained = False
        self._world, self._trace = world, world.trace
        self._may_be_stored = {Intent.RUN}

    def loaded(self, record):
        """A crash may forget only the commands that were not acknowledged."""
        message = f"The new controller is to {record.intent}, but the user wants to {self.wish}."
        require(record.intent in self._may_be_stored, "intent", message)
        self.wish, self._may_be_stored = record.intent, {record.intent}

    def stepped(self, driver, before, event, instructions):
        state = driver.state
        if isinstance(event, events.Command):
            self._commanded(before, event, state)
        if state.rest is not None and before.rest is None:
            self._came_to_rest(driver, before, event)
        if isinstance(before.attempt, Execution) and not isinstance(state.attempt, Execution):
            self._execution_ended(driver, before, event)
        if _has_failed(before, state):
            self._failed(driver, event)
        for order in (each.order for each in instructions if isinstance(each, Send)):
            starts = order.HasField("deploy") or order.HasField("begin")
            require(not starts or self.wish is not Intent.STOP, "stopped", "It runs, unwanted.")
        self._may_be_stored.add(self.wish)
        if len(self._may_be_stored) > 1 and state.is_stored:
            self._may_be_stored = {self.wish}

    def _commanded(self, before, command, state):
        self._trace.reached[f"{name_of(command)} while {before.status}"] += 1
        match command:
            case events.Start() | Restart() | events.Trigger():
                self.wish = Intent.RUN
            case Stop(StopMode.DRAIN) if before.rest is None:
                self.wish, self.was_drained = Intent.DRAIN, True
            case Stop():
                self.wish = Intent.STOP
            case events.Reconfigure(new) if before.rest is Status.FAILED and new != before.settings:
                self.wish = Intent.RUN
            case events.Reconfigure(new) if before.rest is Status.FINISHED and new.schedule:
                self.wish = Intent.RUN
        if command == Stop(StopMode.IMMEDIATE):
            require(state.rest and not state.attempt, "gets through", "The stop is waiting.")
        if command == Restart(force=True):
            is_new = state.attempt is None or state.attempts_begun > before.attempts_begun
            is_free = is_new and state.rest is None and state.retry_at <= state.now
            require(is_free, "gets through", "The force restart is waiting.")

    def _came_to_rest(self, driver, before, event):
        state = driver.state
        self._trace.reach(str(state.rest))
        if state.rest is Status.FINISHED:
            driver.pipeline.ledger.check_sink_holds(driver.pipeline.source.lengths())
        if state.rest is Status.STOPPED:
            require(self.wish is not Intent.RUN, "intent", "It stopped, unasked.")
            if self.wish is Intent.DRAIN:
                self._trace.reach("drained")
                barrier = driver.pipeline.ledger.barriers[event.checkpoint].barrier
                require(barrier.close_windows, "intent", "A drain closed no window.")
            if state.has_pending_commit and event != Stop(StopMode.IMMEDIATE):
                self._trace.reach("stop with no worker to commit")
                members = driver.controller.scheduler.members()
                has_room = any(each.free_slots > 0 and not each.is_leaving for each in members)
                holds_room = before.capacity.slots or driver.events
                is_needless = has_room and not holds_room
                require(not is_needless, "commit owed", "It stopped though a worker could commit.")
        self.wish = Intent.STOP

    def _execution_ended(self, driver, before, event):
        is_abrupt = event in (Stop(StopMode.IMMEDIATE), Restart(force=True))
        if not is_abrupt and not _has_failed(before, driver.state):
            ledger = driver.pipeline.ledger
            is_final = (
                isinstance(event, events.MarkedCommitted)
                and ledger.barriers[event.checkpoint].barrier.halt
            )
            require(is_final, "final checkpoint", "An attempt ended without one.")
            ledger.check_committed(event.checkpoint, driver.pipeline.sink)
            self._trace.reach(f"final checkpoint while {before.status}")

    def _failed(self, driver, event):
        error = driver.state.error
        failure = getattr(getattr(event, "report", event), "failure", None)
        if error == BAD_DATA:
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
        case Stop(mode):
            return f"stop {mode.name.lower()}"
        case Restart(force=True):
            return "force restart"
    return type(command).__name__.lower()


def _has_failed(before, state):
    is_newly_failed = state.rest is Status.FAILED and before.rest is not Status.FAILED
    return is_newly_failed or state.restarts > before.restarts
