"""A backfill, from its start to its switch. It is a second pipeline, which follows the first.

    Catching up -> Halting -> Switching -> Delivering
         ^            |           |
         +------------+-----------+   if the pipeline has got further than was known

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
    Claim,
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
    Backfilling,
    Pipeline,
    Saving,
    Stage,
    Step,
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

StepFunction = Callable[[Pipeline, events.Event], Step]


def drive(state: Pipeline, event: events.Event, step: StepFunction) -> Step:
    """Pass an event on to the pipeline's backfill, and move that on. `step` is the lifecycle's."""
    if state.backfill is None:
        return state, []
    return _Stepper(state, step).run(event)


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
        if self.state.backfill and self._backfill.outcome is None:
            self._pursue()
        if self.state.backfill and self._backfill.outcome is not None:
            self._wind_up()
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
            self._set(stage=Stage.CATCHING_UP)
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
            self._set(stage=Stage.CATCHING_UP, yields=False)
            if not job.is_suspended:
                self._tell_job(events.Suspend())
        else:
            assert job.target is not None
            is_stale = job.target.is_final and self._now.stage is Stage.CATCHING_UP
            if is_stale or job.is_suspended:  # The pipeline runs on after all.
                target = replace(job.target, is_final=False)
                self._set(job=replace(job, target=target, is_suspended=False))
                self._tell_job(self._tick)
            self._catch_up()

    def _catch_up(self) -> None:
        job, target = self._job, self._job.target
        assert target is not None
        if job.attempt is None and job.now >= job.patience_deadline and not self._now.yields:
            self._set(yields=True)
            self._log("warning", "There is no room for two versions, so the old one pauses.")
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
        now, running, rounds = self.state.now, self.state.attempt, self._now
        if not isinstance(running, Execution):
            self._set(stage=Stage.HALTING)
        elif not rounds.awaits_checkpoints:
            seconds, before = now - rounds.round_began_at, rounds.last_round_seconds
            has_stalled = before * _LEAST_GAIN <= seconds <= _LONGEST_ROUND_SECONDS
            if rounds.round_count and (seconds <= SHORT_ROUND_SECONDS or has_stalled):
                self._set(stage=Stage.HALTING)
            else:  # Its own checkpoint now leaves little for the last one to upload.
                self.state = replace(self.state, attempt=execution.hurry(running))
                self._set(job=replace(self._job, attempt=execution.hurry(reading)))
                self._set(round_count=rounds.round_count + 1, awaits_checkpoints=True)
                self._set(round_began_at=now, last_round_seconds=seconds)
        elif _is_between_checkpoints(running) and _is_between_checkpoints(reading):
            self._aim_at(running.checkpoints.latest, is_final=False)
            self._tell_job(self._tick)
        if self._now.stage is Stage.HALTING and self._is_halted:
            self._ask(ReadLatest(is_final=True))

    def _aim_at(self, manifest: Manifest, *, is_final: bool) -> None:
        backfill, state, job = self._backfill, self.state, self._now.job
        if lost := None if backfill.accepts_gaps else forgotten_history(manifest, backfill):
            return self._fail(f"{lost} To go on without it, add --allow-state-loss.")
        if job and job.target and manifest.checkpoint < job.target.checkpoint:
            return None  # It was read before the present target was set.
        if job is None:
            settings = job_settings(backfill, state.settings)
            job = Pipeline(settings, Intent.RUN, Saving(None), now=state.now)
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
        if state.terminal_status in (Status.FINISHED, Status.FAILED) and not backfill.is_paused:
            state = commands.wake(state, None)
        self._do(commands.reconfigure(replace(state, retry_at=0.0), backfill.settings))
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

    def _wind_up(self) -> None:
        """Drop the job, see the sinks' corrections committed, and then release what it held."""
        state, stored = self.state, self.state.saving.stored
        if job := self._now.job:
            self._instructions += self._wrapped([*drop_attempt(job)[1], Claim()])
            # Its workers may be in the middle of an upload.
            self._set(job=None, retry_at=state.now + RETRY_SECONDS * (job.attempt is not None))
        if self._now.stage is Stage.DELIVERING:
            running = state.attempt
            is_waiting = state.status is Status.WAITING
            if state.is_terminal or state.is_suspended or state.failures_in_a_row or is_waiting:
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
