"""The runs of a scheduled pipeline. One is open at a time, and spans any number of attempts.

A run is claimed by storing it, which only the pipeline's owner can do. Until then nothing begins.
"""

from dataclasses import replace

from tailrace.controller.protocol import schedules
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.protocol.pipeline import Pipeline
from tailrace.controller.protocol.records import (
    Cause,
    Result,
    RowTotals,
    Run,
    ScheduleState,
    Status,
)
from tailrace.controller.protocol.transitions import Step
from tailrace.protos.checkpoint_pb2 import Snapshot

_RESULTS = {Status.FAILED: Result.FAILED, Status.FINISHED: Result.SUCCEEDED}


def ask(state: Pipeline, cause: Cause) -> Pipeline:
    """Have a run follow the open one, if any. Requests that pile up are one request."""
    if state.settings.schedule is None or state.agenda.asked is not None:
        return state
    return replace(state, agenda=replace(state.agenda, asked=cause))


def reschedule(state: Pipeline) -> Pipeline:
    """The schedule is new, so what an earlier one had planned is void."""
    agenda = state.agenda if state.settings.schedule else ScheduleState(state.agenda.run)
    return replace(state, agenda=replace(agenda, next_at=None))


def count(state: Pipeline, lineage: str, snapshot: Snapshot) -> Pipeline:
    """Take the totals of a checkpoint. A rewind moves them either way, with no row read."""
    agenda, totals = state.agenda, RowTotals.of(snapshot.counts)
    if agenda.lineage not in (None, lineage):
        if run := agenda.open_run:
            rows = run.rows.plus(state.totals.since(run.before))
            agenda = replace(agenda, run=replace(run, rows=rows, before=totals))
        agenda = replace(agenda, counted=totals)
    if state.settings.schedule is not None:
        agenda = replace(agenda, lineage=lineage)
    return replace(state, totals=totals, agenda=agenda)


def succeed(state: Pipeline) -> Step:
    return _close(replace(state, passing=Status.SCHEDULING, failures_in_a_row=0), Result.SUCCEEDED)


def follow(state: Pipeline) -> Step:
    """Close a run that cannot go on, or open one that is due."""
    agenda, settings = state.agenda, state.settings
    if agenda.open_run and (state.rest is not None or settings.schedule is None):
        return _close(state, _RESULTS.get(state.status, Result.STOPPED))
    if settings.schedule is None or state.rest is not None:
        return state, []
    if state.rescale_to is not None and state.is_between_runs and state.attempt is None:
        # With no layout to keep running, there is no room to wait for.
        settings = replace(settings, parallelism=state.rescale_to)
        state = replace(state, settings=settings, rescale_to=None)
    schedule, now = schedules.parse(settings.schedule, settings.timezone), state.wall_time
    next_at = schedule.first(now) if agenda.next_at is None else agenda.next_at
    if isinstance(schedule, schedules.Interval) and next_at is not None:
        next_at = min(next_at, now + schedule.seconds)  # The time of day may have been set back.
    if next_at != agenda.next_at:
        state = replace(state, agenda=replace(agenda, next_at=next_at))
    # The next run takes the last one's place in the record, so that must be in the history.
    is_last_stored = state.saving.stored and state.saving.stored.agenda.run == agenda.run
    if (cause := state.cause_to_run) and is_last_stored and not state.is_suspended:
        return start_run(state, schedule, cause)
    return state, []


def start_run(state: Pipeline, schedule: schedules.Schedule, cause: Cause) -> Step:
    agenda, now = state.agenda, state.wall_time
    next_at = agenda.next_at
    if next_at is not None and next_at <= now:
        next_at = schedule.following(next_at, now)
    before = state.totals if agenda.counted is None else agenda.counted
    run = Run(agenda.next_id, cause, state.settings.version, now, before, state.restarts)
    state = replace(state, agenda=replace(agenda, run=run, next_at=next_at, asked=None))
    return state, [Log("info", f"Run {run.id} begins ({cause}).")]


def _close(state: Pipeline, result: Result) -> Step:
    if (run := state.agenda.open_run) is None:
        return state, []
    error = state.error if result is Result.FAILED else None
    run = run.closed(result, state.wall_time, state.totals, state.restarts, error)
    counted = state.totals if state.settings.schedule else None
    state = replace(state, agenda=replace(state.agenda, run=run, counted=counted))
    return state, [Log("info", f"Run {run.id}: {result}.")]
