"""The runs of a scheduled pipeline. One is open at a time, and spans any number of attempts.

A run is claimed by storing it, which only the pipeline's owner can do. Until then nothing begins.
"""

from dataclasses import replace

from tailrace.controller.protocol import schedules
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.protocol.pipeline import Pipeline
from tailrace.controller.protocol.records import Cause, Result, Run, Status, Tally
from tailrace.controller.protocol.transitions import Step

_RESULTS = {Status.FAILED: Result.FAILED, Status.FINISHED: Result.SUCCEEDED}


def ask(state: Pipeline, cause: Cause) -> Pipeline:
    """Have a run follow the open one, if any. Requests that pile up are one request."""
    if state.settings.schedule is None or state.agenda.asked is not None:
        return state
    return replace(state, agenda=replace(state.agenda, asked=cause))


def reschedule(state: Pipeline) -> Pipeline:
    """The schedule is new, so what an earlier one had planned is void."""
    asked = state.agenda.asked if state.settings.schedule else None
    return replace(state, agenda=replace(state.agenda, next_at=None, asked=asked))


def count(state: Pipeline, totals: Tally) -> Pipeline:
    """These are the totals of a checkpoint. After a rewind, they are lower than the last."""
    if (run := state.agenda.open_run) is not None:
        state = _with_run(state, replace(run, before=Tally(*map(min, run.before, totals))))
    return replace(state, totals=totals)


def succeed(state: Pipeline) -> Step:
    settings = replace(state.settings, parallelism=state.rescale_to or state.settings.parallelism)
    state = replace(state, settings=settings, rescale_to=None, passing=Status.SCHEDULING)
    return _close(replace(state, failures_in_a_row=0), Result.SUCCEEDED)


def follow(state: Pipeline) -> Step:
    """Close a run that cannot go on, or open one that is due."""
    agenda, settings = state.agenda, state.settings
    if agenda.open_run and (state.rest is not None or settings.schedule is None):
        return _close(state, _RESULTS.get(state.status, Result.STOPPED))
    if settings.schedule is None or state.rest is not None:
        return state, []
    if agenda.next_at is None and settings.schedule != schedules.MANUAL:
        first = schedules.parse(settings.schedule, settings.timezone).first(state.wall_time)
        state = replace(state, agenda=replace(agenda, next_at=first))
    # The next run takes the last one's place in the record, so that must be in the history.
    is_last_stored = state.saving.stored and state.saving.stored.agenda.run == agenda.run
    if (cause := state.cause_to_run) and is_last_stored and not state.is_suspended:
        return _open(state, settings.schedule, cause)
    return state, []


def _open(state: Pipeline, schedule: str, cause: Cause) -> Step:
    agenda, now = state.agenda, state.wall_time
    next_at = agenda.next_at
    if next_at is not None and next_at <= now:
        next_at = schedules.parse(schedule, state.settings.timezone).following(next_at, now)
    run = Run(agenda.next_id, cause, state.settings.version, now, state.totals, state.restarts)
    state = replace(state, agenda=replace(agenda, run=run, next_at=next_at, asked=None))
    return state, [Log("info", f"Run {run.id} begins ({cause}).")]


def _close(state: Pipeline, result: Result) -> Step:
    if (run := state.agenda.open_run) is None:
        return state, []
    error = state.error if result is Result.FAILED else None
    run = run.closed(result, state.wall_time, state.totals, state.restarts, error)
    return _with_run(state, run), [Log("info", f"Run {run.id}: {result}.")]


def _with_run(state: Pipeline, run: Run) -> Pipeline:
    return replace(state, agenda=replace(state.agenda, run=run))
