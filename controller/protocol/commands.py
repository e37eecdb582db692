"""What each command does to a pipeline. Commands change its intent, and the last one wins."""

from dataclasses import replace

from tailrace.controller.protocol import events, execution, runs
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.protocol.pipeline import (
    Backfilling,
    Pipeline,
    Stage,
    Step,
    drop_attempt,
    replace_attempt,
    terminate,
)
from tailrace.controller.protocol.records import (
    Branch,
    Cause,
    Intent,
    Outcome,
    Settings,
    Status,
)


def refusal(state: Pipeline, command: events.Command) -> str | None:
    """Return why a command is refused, or None. One that is already fulfilled is not refused."""
    match command:
        case events.BeginBackfill() | events.Start(branch=Branch()) if state.backfill:
            return during_backfill(state)
        case events.Reconfigure(new) if state.active_backfill and (
            new.version != state.settings.version
        ):
            return during_backfill(state)
        case events.CancelBackfill() if not state.active_backfill:
            return "It has no backfill under way."
        case events.CancelBackfill() if state.backfilling.stage is Stage.SWITCHING:
            return "Its backfill is switching already. To undo that, use `rollback --backfill`."
        case events.Start(branch=None) if state.has_failed:
            return "Fix the cause, then restart it or change its settings."
        case events.Start(branch=Branch()) if not state.is_terminal:
            return "Stop it before rewinding it."
        case events.Stop(Intent.DRAIN) if state.terminal_status in (Status.STOPPED, Status.FAILED):
            return "Only a running pipeline can be drained."
        case events.Trigger() if state.settings.schedule is None:
            return "Only a pipeline with a schedule has runs. Give it one with `update --schedule`."
        case events.Trigger() if state.intent is not Intent.RUN and not state.has_failed:
            return "Start it first."
    return None


def during_backfill(state: Pipeline) -> str:
    """Say why a pipeline with a backfill takes no other change."""
    if backfill := state.active_backfill:
        return (
            f"A backfill to version {backfill.settings.version} is under way. Wait for it, or give "
            "it up with `tailrace rebuild --cancel`."
        )
    return "Its last backfill is still being cleaned up. Try again in a moment."


def apply(state: Pipeline, command: events.Command) -> Step:
    """Apply a command to the state. A refused command changes nothing."""
    if refusal(state, command):
        return state, []
    state, instructions = _obey(state, command)
    return _with_backfill_told(state, command), instructions


def _obey(state: Pipeline, command: events.Command) -> Step:
    match command:
        case events.BeginBackfill(backfill):
            news = Log("info", f"A backfill to version {backfill.settings.version} begins.")
            return replace(state, backfill=backfill, backfilling=Backfilling()), [news]
        case events.CancelBackfill():
            return state, [Log("warning", "The backfill was cancelled.")]
        case events.Start(branch):
            return wake(state, branch), []
        case events.Stop(intent):
            return _stop(state, intent)
        case events.Restart(force):
            state = wake(state, None)
            if state.attempt is not None and force:
                return drop_attempt(replace(state, transient_status=Status.RESTARTING))
            return replace_attempt(replace(state, retry_at=0.0), Status.RESTARTING)
        case events.Reconfigure(settings):
            return reconfigure(state, settings)
        case events.CheckpointNow() if isinstance(state.attempt, Execution):
            return replace(state, attempt=execution.hurry(state.attempt)), []
        case events.Trigger():
            return wake(runs.ask(state, Cause.TRIGGER), None), []
        case events.Suspend():
            return replace_attempt(replace(state, is_suspended=True), Status.RESTARTING)
    return state, []


def wake(state: Pipeline, branch: Branch | None) -> Pipeline:
    """Make a pipeline run again, from its latest checkpoint or from the one that `branch` names."""
    if state.is_terminal:
        if branch is not None or state.has_failed:
            state = runs.ask(state, Cause.REWIND if branch else Cause.RECOVERY)
        state = replace(state, settings=replace(state.settings, branch=branch))
        state = replace(state, terminal_status=None, transient_status=Status.SCHEDULING)
        state = replace(state, error=None, failures_in_a_row=0, retry_at=0.0)
    elif state.intent is not Intent.RUN:
        state = replace(state, transient_status=Status.RESTARTING)
    return replace(state, intent=Intent.RUN)


def _stop(state: Pipeline, intent: Intent) -> Step:
    if state.is_terminal:
        may_recommit = intent is Intent.DELETE or (intent is Intent.STOP and not state.has_failed)
        if not (state.has_pending_commit and may_recommit):
            return state, []
        state = wake(state, None)
    if intent in (Intent.STOP_IMMEDIATELY, Intent.FORCE_DELETE):
        return terminate(state, Status.STOPPED)
    kept = Intent.STOP if intent is Intent.DELETE else intent
    return replace(state, intent=kept, rescale_to=None), []


def _with_backfill_told(state: Pipeline, command: events.Command) -> Pipeline:
    """A backfill stops, starts and rescales with its pipeline."""
    if (backfill := state.active_backfill) is None:
        return state
    match command:
        case events.CancelBackfill():
            backfill = replace(backfill, outcome=Outcome.CANCELLED)
        case events.Stop():
            backfill = replace(backfill, is_paused=True)
        case events.Reconfigure(new):
            resized = replace(backfill.settings, parallelism=new.parallelism)
            backfill = replace(backfill, settings=resized)
    if state.intent is Intent.RUN:
        backfill = replace(backfill, is_paused=False)
    return replace(state, backfill=backfill)


def reconfigure(state: Pipeline, settings: Settings) -> Step:
    """Adopt new settings, and end the attempt if they need another."""
    before = state.settings
    if (settings.schedule, settings.timezone) != (before.schedule, before.timezone):
        state = runs.reschedule(replace(state, settings=settings))
        if before.schedule is None and state.attempt is not None:
            state = runs.ask(state, Cause.UPDATE)
        if state.terminal_status is Status.FINISHED and settings.schedule is not None:
            return wake(state, None), []
        state = replace(state, settings=before)
    if state.has_failed and settings != before:
        return wake(replace(state, settings=settings), None), []
    rescale_to = None
    is_resized = settings.parallelism != before.parallelism
    has_layout = state.status is not Status.SCHEDULING and not state.is_between_runs
    if is_resized and state.intent is Intent.RUN and has_layout:
        # The old layout keeps running, or recovering, until the new one has its slots.
        rescale_to, is_resized = settings.parallelism, False
        settings = replace(settings, parallelism=before.parallelism)
    state = replace(state, settings=settings, rescale_to=rescale_to)
    ends_otherwise = (settings.schedule is None) != (before.schedule is None)
    if ends_otherwise and isinstance(state.attempt, Execution):
        state = replace(state, attempt=execution.halt(state.attempt))
    if is_resized or ends_otherwise or settings.plan != before.plan:
        is_starting = state.transient_status is state.status is Status.SCHEDULING
        return replace_attempt(state, Status.SCHEDULING if is_starting else Status.RESTARTING)
    return state, []
