"""A backfill, from its start to its switch. It is a second pipeline, which follows the first.

    Catching up -> Halting -> Switching -> Delivering
         ^            |           |
         +------------+-----------+   if the last round fails, or was not the last

It catches up in rounds, each to a newer checkpoint of the pipeline, which runs on. Once a round is
short, the pipeline halts and the backfill reads to its last checkpoint. The switch then stores one
checkpoint with the state of both, from which the new version starts.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tailrace.controller.protocol import commands, events, execution, runs
from tailrace.controller.protocol.coordinator import Waiting
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.protocol.instructions import (
    ForBackfill,
    Instruction,
    Level,
    Log,
    ReadLatest,
    Release,
    Save,
    Switch,
)
from tailrace.controller.protocol.pipeline import (
    PATIENCE_SECONDS,
    Backfilling,
    Pipeline,
    Saving,
    Stage,
    Step,
    abandon,
    drop_attempt,
    replace_attempt,
    terminate,
)
from tailrace.controller.protocol.records import (
    Backfill,
    Cause,
    Intent,
    Outcome,
    Settings,
    Status,
)
from tailrace.controller.protocol.targets import target_at
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.control_pb2 import Failure

RETRY_SECONDS = 1.0
# The last round is about as long as the one before it, and output waits for it.
SHORT_ROUND_SECONDS = 1.0
# Rounds that have stopped shrinking will not get shorter, but a long one is no pause to impose.
_LEAST_GAIN, _LONGEST_ROUND_SECONDS = 0.8, 30.0
# A last round that is slower than this is given up, so that output goes on.
LONGEST_HALT_SECONDS = 2 * _LONGEST_ROUND_SECONDS
# How long the pipeline keeps its slots after they have turned out not to be enough.
YIELD_RETRY_SECONDS = 60.0
_ABRUPT_STOPS = (Intent.STOP_IMMEDIATELY, Intent.FORCE_DELETE)

StepFunction = Callable[[Pipeline, events.Event], Step]


def drive(state: Pipeline, event: events.Event, step: StepFunction) -> Step:
    """Pass an event on to the pipeline's backfill, and move that on. `step` is the lifecycle's."""
    if state.backfill is None:
        return state, []
    return _Stepper(state, step).run(event)


def fault_in(event: events.Event, failure: Failure) -> events.Event:
    """The event that follows one which raised an exception. A backfill's spares its pipeline."""
    if not isinstance(event, events.OfBackfill):
        return events.Faulted(failure)
    if isinstance(event.event, events.BackfillOutcome):
        return replace(event, event=events.BackfillOutcome(failure=failure))
    return replace(event, event=events.Faulted(failure))


def job_settings(backfill: Backfill, current: Settings) -> Settings:
    """The settings of the pipeline that a backfill runs as."""
    new = backfill.settings
    return Settings(
        backfill.plan,
        parallelism=min(new.parallelism, current.parallelism),
        memory_bytes=new.memory_bytes,
        checkpoint_interval=new.checkpoint_interval,
        checkpoint_url=current.checkpoint_url,
        keep_checkpoints=1,
        max_restarts=new.max_restarts,
        keep_open=new.keep_open or new.schedule is not None,
    )


class _Stepper:
    """Works out one step. Its fields are only the step's result so far."""

    def __init__(self, state: Pipeline, step: StepFunction) -> None:
        self.state, self._step = state, step
        self._instructions: list[Instruction] = []

    @property
    def _backfill(self) -> Backfill:
        assert self.state.backfill is not None
        return self.state.backfill

    @property
    def _now(self) -> Backfilling:
        return self.state.backfilling

    def run(self, event: events.Event) -> Step:
        if isinstance(event, events.Tick):
            self._tell_job(event)
        elif isinstance(event, events.OfBackfill) and event.backfill == self._backfill.id:
            self._take(event.event)
        elif isinstance(event, events.Stop) and event.intent in _ABRUPT_STOPS and self._now.job:
            job, cancels = drop_attempt(self._job)
            self._set(job=job)
            self._instructions += self._wrapped(cancels)
            self._tell_job(events.Suspend())
        if self.state.backfill and self._backfill.outcome is None:
            self._pursue()
        if self.state.backfill and self._backfill.outcome is not None:
            self._wind_up(event)
        if self.state.is_held and self.state.attempt is not None:
            self._do(replace_attempt(self.state, Status.RUNNING))
        return self.state, self._instructions

    def _take(self, event: events.Event) -> None:
        if not isinstance(event, events.BackfillOutcome):
            return self._tell_job(event)
        asked = self._now.asked
        self._set(asked=None)
        if event.failure and event.failure.kind != Failure.FATAL:
            self._set(retry_at=self.state.now + RETRY_SECONDS, trouble=event.failure.message)
            return None
        self._set(trouble=None)
        if isinstance(asked, Release):
            if event.failure:
                self._log("warning", f"A backfill has left files. {event.failure.message}")
            self.state = replace(self.state, backfill=None, backfilling=Backfilling())
        elif self._backfill.outcome is not None:
            pass
        elif event.failure:
            self._fail(event.failure.message)
        elif isinstance(asked, ReadLatest) and event.manifest:
            self._aim_at(event.manifest, is_final=asked.is_final and self._is_halted)
        elif event.manifest:
            self._switched()
        else:  # A checkpoint whose outcome was in doubt had completed.
            self._fall_back()
        return None

    def _pursue(self) -> None:
        state, job, stored = self.state, self._now.job, self.state.saving.stored
        is_paused = self._backfill.is_paused or state.is_suspended
        if self._now.stage is Stage.SWITCHING:
            if not state.is_suspended:
                self._ask(Switch(self._backfill, state.settings, self._now.target_checkpoint))
        elif job is None:
            if not is_paused and stored and stored.backfill == self._backfill:
                self._ask(ReadLatest(is_final=False))
        elif job.has_failed:
            self._fail(job.error or "")
        elif is_paused:
            self._fall_back()
            self._set(yields=False, yield_changes_at=0.0)
            if not job.is_suspended:
                self._tell_job(events.Suspend())
        else:
            assert job.target is not None
            if self._now.stage is Stage.HALTING and self._is_last_round_stuck:
                self._fall_back()
            is_stale = job.target.is_final and self._now.stage is Stage.CATCHING_UP
            if is_stale or job.is_suspended:  # The pipeline runs on after all.
                target = replace(job.target, is_final=False)
                self._set(job=replace(job, target=target, is_suspended=False))
                self._tell_job(self._tick)
            if self._job.attempt is None and self._job.capacity.lacking:
                self._make_room()
            self._catch_up()

    def _fall_back(self) -> None:
        """Let the pipeline run on. Only a new round will show how close the backfill is."""
        self._set(stage=Stage.CATCHING_UP, round_count=0, awaits_checkpoints=False)

    def _make_room(self) -> None:
        """Give a job that lacks slots the pipeline's, and take them back if that is no use."""
        state, job, now = self.state, self._job, self.state.now
        wanted = job_settings(self._backfill, state.settings)
        is_due = now >= max(job.patience_deadline, self._now.yield_changes_at)
        if wanted.parallelism < job.settings.parallelism:
            self._set(job=replace(job, settings=wanted))
            self._tell_job(self._tick)
        elif not self._now.yields:
            if is_due and (state.attempt or state.capacity.slots):
                self._set(yields=True, yield_changes_at=now + PATIENCE_SECONDS)
                self._log("warning", "There is no room for two versions, so the old one pauses.")
        elif state.attempt is not None:
            self._set(yield_changes_at=now + PATIENCE_SECONDS)
        elif is_due:
            self._set(yields=False, yield_changes_at=now + YIELD_RETRY_SECONDS)
            lacking = job.capacity.lacking
            self._log("warning", f"The old version goes on, as the backfill still needs {lacking}.")

    def _catch_up(self) -> None:
        job, target = self._job, self._job.target
        assert target is not None
        if job.is_terminal and target.is_final and self._is_halted:
            self._set(stage=Stage.SWITCHING, target_checkpoint=target.checkpoint)
            self._ask(Switch(self._backfill, self.state.settings, target.checkpoint))
        elif job.is_terminal:
            self._tell_job(events.Start())
        elif self._now.stage is Stage.HALTING:
            if self._is_halted and not target.is_final:
                self._ask(ReadLatest(is_final=True))
        elif isinstance(job.attempt, Execution) and job.attempt.has_reached(target):
            self._end_round(job.attempt)

    def _end_round(self, reading: Execution) -> None:
        """Halt the pipeline if it is close, or else aim at a newer checkpoint of it."""
        state, now, rounds = self.state, self.state.now, self._now
        running = state.attempt if isinstance(state.attempt, Execution) else None
        if state.is_terminal or state.stands_aside:  # No output waits for the last round.
            self._set(stage=Stage.HALTING)
        elif not rounds.awaits_checkpoints:
            seconds, before = now - rounds.round_began_at, rounds.last_round_seconds
            has_stalled = before * _LEAST_GAIN <= seconds <= _LONGEST_ROUND_SECONDS
            if rounds.round_count and (seconds <= SHORT_ROUND_SECONDS or has_stalled):
                self._set(stage=Stage.HALTING)
            else:  # Its own checkpoint now leaves little for the last one to upload.
                if running:
                    self.state = replace(state, attempt=execution.hurry(running))
                self._set(job=replace(self._job, attempt=execution.hurry(reading)))
                self._set(round_count=rounds.round_count + 1, awaits_checkpoints=True)
                self._set(round_began_at=now, last_round_seconds=seconds)
        elif _is_between_checkpoints(reading):
            if running is None:
                self._ask(ReadLatest(is_final=False))
            elif _is_between_checkpoints(running):
                self._aim_at(running.checkpoints.latest, is_final=False)
        if self._now.stage is Stage.HALTING and self._is_halted:
            self._ask(ReadLatest(is_final=True))

    def _aim_at(self, manifest: Manifest, *, is_final: bool) -> None:
        backfill, state, job = self._backfill, self.state, self._now.job
        branch = None if backfill.runs_alone else state.settings.branch
        is_rewinding = branch is not None and branch.lineage == manifest.lineage
        if is_rewinding or backfill.lineage not in (None, manifest.lineage):
            return self._fail("The pipeline was rewound meanwhile. Make the change again.")
        if backfill.lineage is None:  # Nothing is read until that is stored.
            self.state = replace(state, backfill=replace(backfill, lineage=manifest.lineage))
            return None
        if lost := None if backfill.accepts_gaps else forgotten_history(manifest, backfill):
            return self._fail(f"{lost} To go on without it, add --allow-state-loss.")
        if job and job.target and manifest.checkpoint < job.target.checkpoint:
            return None  # It was read before the present target was set.
        if job is None:
            settings = job_settings(backfill, state.settings)
            job = Pipeline(settings, Intent.RUN, Saving(None), now=state.now)
        if job.target is None or is_final:
            self._set(round_began_at=state.now)
        number = job.target.number + 1 if job.target else 1
        target = target_at(manifest, backfill.plan, number, is_final=is_final)
        self._set(job=replace(job, target=target), awaits_checkpoints=False)
        return self._tell_job(self._tick)

    def _switched(self) -> None:
        backfill = self._backfill
        self._end(
            Outcome.SWITCHED, Log("info", f"Switched to version {backfill.settings.version}.")
        )
        self._set(stage=Stage.DELIVERING)
        state = replace(self.state, transient_status=Status.RUNNING, failures_in_a_row=0)
        if state.terminal_status in (Status.FINISHED, Status.FAILED):  # The old version had.
            stopped = replace(state, terminal_status=Status.STOPPED, error=None)
            state = stopped if backfill.is_paused else commands.wake(state, None)
        # Since these settings were made, a rewind may have been given up, or the storage named.
        url = backfill.settings.checkpoint_url or state.settings.checkpoint_url
        settings = replace(backfill.settings, branch=None, checkpoint_url=url)
        self._do(commands.reconfigure(replace(state, retry_at=0.0), settings))
        self.state = runs.ask(self.state, Cause.UPDATE)

    def _fail(self, reason: str) -> None:
        message = f"The backfill failed, and the earlier version stays as it was. {reason}"
        self._end(Outcome.FAILED, Log("error", message))
        if self._backfill.runs_alone:  # Nobody has asked for that version to run.
            self._do(terminate(replace(self.state, error=message), Status.FAILED))

    def _end(self, outcome: Outcome, news: Log) -> None:
        self.state = replace(self.state, backfill=replace(self._backfill, outcome=outcome))
        self._set(stage=Stage.CATCHING_UP, yields=False)
        self._instructions.append(news)

    def _wind_up(self, event: events.Event) -> None:
        """Drop the job, see the sinks' corrections committed, and then release what it held."""
        state, stored = self.state, self.state.saving.stored
        if job := self._now.job:
            self._instructions += self._wrapped(abandon(job)[1])
            # Its workers may be in the middle of an upload.
            self._set(job=None, retry_at=state.now + RETRY_SECONDS * (job.attempt is not None))
        if self._now.stage is Stage.DELIVERING:
            running = state.attempt
            has_halted = running is None and isinstance(event, events.MarkedCommitted)
            is_idle = state.is_terminal or state.is_suspended or state.status is Status.WAITING
            if has_halted or is_idle or state.failures_in_a_row:
                self._set(stage=Stage.CATCHING_UP)
            elif isinstance(running, Execution):
                if running.checkpoints.latest.attempt == running.attempt and not (
                    running.checkpoints.latest.HasField("earlier_plan") or state.has_pending_commit
                ):
                    self._set(stage=Stage.CATCHING_UP)
                elif _is_between_checkpoints(running):
                    self.state = replace(state, attempt=execution.hurry(running))
        if self._now.stage is not Stage.DELIVERING and stored and stored.backfill == self._backfill:
            self._ask(Release(self._backfill, state.settings))

    @property
    def _job(self) -> Pipeline:
        assert self._now.job is not None
        return self._now.job

    @property
    def _tick(self) -> events.Tick:
        return events.Tick(self.state.now, self.state.wall_time)

    @property
    def _is_halted(self) -> bool:
        return self._now.stage is Stage.HALTING and self.state.attempt is None

    @property
    def _is_last_round_stuck(self) -> bool:
        """Whether the job has failed, lacks slots or reads for too long, while output waits."""
        job = self._job
        if job.attempt is None:
            return not job.is_terminal and bool(job.now < job.retry_at or job.capacity.lacking)
        is_saving = isinstance(job.attempt, Execution) and job.attempt.ending is not None
        is_overdue = job.now >= self._now.round_began_at + LONGEST_HALT_SECONDS
        return bool(job.target and job.target.is_final) and is_overdue and not is_saving

    def _tell_job(self, event: events.Event) -> None:
        if self._now.job is None:
            return
        job, instructions = self._step(self._now.job, event)
        self._set(job=job)
        for each in instructions:
            if isinstance(each, Save):  # The pipeline's own record holds all that must last.
                self._tell_job(events.SaveEnded(each.record))
            elif not isinstance(each, Log):
                self._instructions += self._wrapped([each])
            elif each.level != "info" and not job.has_failed:
                self._log("warning", f"Backfill: {each.message}")

    def _ask(self, instruction: ReadLatest | Switch | Release) -> None:
        """Give an instruction, unless one is under way or has just failed."""
        if self._now.asked is None and self.state.now >= self._now.retry_at:
            self._set(asked=instruction)
            self._instructions += self._wrapped([instruction])

    def _wrapped(self, instructions: list[Instruction]) -> list[Instruction]:
        return [ForBackfill(self._backfill, each) for each in instructions]

    def _set(self, **changes: Any) -> None:
        self.state = replace(self.state, backfilling=replace(self._now, **changes))

    def _do(self, step: Step) -> None:
        self.state, instructions = step
        self._instructions += instructions

    def _log(self, level: Level, message: str) -> None:
        self._instructions.append(Log(level, message))


def forgotten_history(manifest: Manifest, backfill: Backfill) -> str | None:
    """Name a replayed table that has forgotten splits, since no source can name those any more."""
    replayed = {n.source.table.name.lower() for n in backfill.plan.nodes if n.source.is_replayed}
    for counts in manifest.snapshot.counts:
        if counts.forgotten_splits and counts.table.lower() in replayed:
            return (
                f"Some history of {counts.table} is gone. {counts.forgotten_splits:,} of the files "
                "or partitions that were read have been deleted since."
            )
    return None


def _is_between_checkpoints(running: Execution) -> bool:
    checkpoints = running.checkpoints
    return isinstance(checkpoints.phase, Waiting) and not (checkpoints.is_hurried or running.ending)
