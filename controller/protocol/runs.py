"""The runs of a scheduled pipeline. One is open at a time, and spans any number of attempts.

A run is claimed by storing it, which only the pipeline's owner can do. Until then nothing begins.
"""

from dataclasses import replace

from tailrace.controller.protocol import schedules
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.protocol.pipeline import Pipeline, Step
from tailrace.controller.protocol.records import (
    Cause,
    Result,
    RowTotals,
    Run,
    ScheduleState,
    Status,
)
from tailrace.protos.checkpoint_pb2 import Snapshot

_RESULTS = {Status.FAILED: Result.FAILED, Status.FINISHED: Result.SUCCEEDED}


def ask(state: Pipeline, cause: Cause) -> Pipeline:
    """Have a run follow the open one, if any. Requests that pile up are one request."""
    if state.settings.schedule is None or state.runs.asked is not None:
        return state
    return replace(state, runs=replace(state.runs, asked=cause))


def reschedule(state: Pipeline) -> Pipeline:
    """Forget when the earlier schedule would have fired next."""
    runs = state.runs if state.settings.schedule else ScheduleState(state.runs.run)
    return replace(state, runs=replace(runs, next_at=None))


def count(state: Pipeline, lineage: str, snapshot: Snapshot) -> Pipeline:
    """Take the totals of a checkpoint. A rewind moves them either way, with no row read."""
    runs, totals = state.runs, RowTotals.of(snapshot.counts)
    if runs.lineage not in (None, lineage):
        if run := runs.open_run:
            rows = run.rows.plus(state.totals.since(run.before))
            runs = replace(runs, run=replace(run, rows=rows, before=totals))
        runs = replace(runs, counted=totals)
    if state.settings.schedule is not None:
        runs = replace(runs, lineage=lineage)
    return replace(state, totals=totals, runs=runs)


def succeed(state: Pipeline) -> Step:
    """Close the open run, which has read all that was new."""
    state = replace(state, transient_status=Status.SCHEDULING, failures_in_a_row=0)
    return _close(state, Result.SUCCEEDED)


def follow(state: Pipeline) -> Step:
    """Close a run that cannot go on, or open one that is due."""
    runs, settings = state.runs, state.settings
    if runs.open_run and (state.is_terminal or settings.schedule is None):
        return _close(state, _RESULTS.get(state.status, Result.STOPPED))
    if settings.schedule is None or state.is_terminal:
        return state, []
    if state.rescale_to is not None and state.is_between_runs and state.attempt is None:
        # With no layout to keep running, there is no capacity to wait for.
        settings = replace(settings, parallelism=state.rescale_to)
        state = replace(state, settings=settings, rescale_to=None)
    schedule, now = schedules.parse(settings.schedule, settings.timezone), state.wall_time
    next_at = schedule.first(now) if runs.next_at is None else runs.next_at
    if isinstance(schedule, schedules.Interval) and next_at is not None:
        next_at = min(next_at, now + schedule.seconds)  # The time of day may have been set back.
    if next_at != runs.next_at:
        state = replace(state, runs=replace(runs, next_at=next_at))
    # The next run takes the last one's place in the record, so that must be in the history.
    is_last_stored = state.saving.stored and state.saving.stored.runs.run == runs.run
    if (cause := state.cause_to_run) and is_last_stored and not state.is_suspended:
        return start_run(state, schedule, cause)
    return state, []


def start_run(state: Pipeline, schedule: schedules.Schedule, cause: Cause) -> Step:
    """Open the next scheduled run, and work out when the schedule fires again."""
    runs, now = state.runs, state.wall_time
    next_at = runs.next_at
    if next_at is not None and next_at <= now:
        next_at = schedule.following(next_at, now)
    before = state.totals if runs.counted is None else runs.counted
    run = Run(runs.next_id, cause, state.settings.version, now, before, state.restarts)
    state = replace(state, runs=replace(runs, run=run, next_at=next_at, asked=None))
    return state, [Log("info", f"Run {run.id} begins ({cause}).")]


def _close(state: Pipeline, result: Result) -> Step:
    if (run := state.runs.open_run) is None:
        return state, []
    error = state.error if result is Result.FAILED else None
    run = run.closed(result, state.wall_time, state.totals, state.restarts, error)
    counted = state.totals if state.settings.schedule else None
    state = replace(state, runs=replace(state.runs, run=run, counted=counted))
    return state, [Log("info", f"Run {run.id}: {result}.")]
