"""Checks on one pipeline's scheduled runs: when they begin, what they read, and what is listed."""

import math

from simulation.lifecycle_checker import has_switched
from simulation.trace import require
from tailrace.controller.protocol import events
from tailrace.controller.protocol.instructions import Send
from tailrace.controller.protocol.records import Cause, Result, Status
from tailrace.dataflow.times import END

# The seconds between firings. Those of a cron schedule fall on multiples of them.
INTERVALS = {"every:1500ms": 1.5, "every:6s": 6}
CRONS = {"*/2 * * * * *": 2, "*/10 * * * * *": 10}
PERIODS = INTERVALS | CRONS
SCHEDULES = [*PERIODS, "manual", "manual"]

_USERS_ACTS = (events.Start, events.Stop, events.Restart, events.Reconfigure, events.Trigger)


class ScheduleChecker:
    """Checks that scheduled runs begin on time, read all that is new, and are listed."""

    def __init__(self, world, pipeline):
        self.succeeded_since = -math.inf
        """When the latest run to succeed began."""
        self._world, self._trace, self._pipeline = world, world.trace, pipeline
        self._stored = self._claimant = None
        """The latest run in the database, and the owner that put it there."""
        self._opened_at, self._jumped_at = {}, -math.inf
        self._answers, self._promised = {}, 0
        """The ids that triggers are to return, by driver, and the highest that one has."""
        self._starts, self._firings, self._since_version = [], set(), 0
        self._scheduled_attempts = set()
        self._was_continuous = self._was_interrupted = False

    @property
    def has_run_due(self):
        return bool(self._answers) or self._promised > (self._stored.id if self._stored else 0)

    def loaded(self):
        self._answers.clear()

    def clock_jumped(self):
        self._starts, self._jumped_at = [], self._world.clock.now

    def stepped(self, driver, before, event, instructions):
        state = driver.state
        self._was_continuous |= state.settings.schedule is None
        if isinstance(event, events.Trigger):
            self._answers[driver] = before.runs.next_id
        if state.settings.schedule != before.settings.schedule:
            self._trace.reach(_change(before.settings.schedule, state.settings.schedule))
            self._starts, self._firings, self._since_version = [], set(), state.settings.version
            if state.settings.schedule is None:
                self._answers, self._promised = {}, 0
        if driver in self._answers and state.is_stored:
            self._promised = max(self._promised, self._answers.pop(driver))
            self._check_promise(self._pipeline.data.store.read().record.runs)
        is_users_act = isinstance(event, _USERS_ACTS) or has_switched(before, state)
        if before.terminal_status is Status.FAILED and not is_users_act:
            is_still = state.terminal_status is Status.FAILED and not state.runs.open_run
            require(is_still, "stays failed", "It went on, though no user acted.")
        if state.status is Status.WAITING:
            self._check_waiting(state)
        if state.terminal_status is Status.FINISHED and not before.is_terminal:
            require(state.settings.schedule is None, "fires", "It finished, with a schedule.")
        if (run := state.runs.run) != before.runs.run:
            if run.id == before.runs.next_id:
                self._opened_at[run.id] = self._world.clock.now
            elif run.result is Result.SUCCEEDED:
                self._check_has_read_all(run)
        for order in (each.order for each in instructions if isinstance(each, Send)):
            self._check_order(driver, order)

    def database_changed(self, stored):
        runs, last = stored.record.runs, self._stored
        self._check_promise(runs)
        if (run := runs.run) == last:
            return
        if last and run and run.id == last.id:
            require(last.result is Result.RUNNING, "run ids", f"Run {run.id} had ended.")
        else:
            expected = last.id + 1 if last else 1
            require(run and run.id == expected, "run ids", f"{run} is not run {expected}.")
            if last:
                require(last.result is not Result.RUNNING, "overlap", f"Run {last.id} is open.")
                listed = self._pipeline.data.store.ended_runs()
                require(last in listed, "runs listed", f"{last} is not among {listed[-2:]}.")
            self._claimant = stored.owner
            self._trace.reach(f"run for {run.cause}", run.id)
            if run.version >= self._since_version:
                self._check_firing(run, stored.record.settings.schedule)
        if run.result is not Result.RUNNING:
            self._was_interrupted |= run.result is Result.INTERRUPTED
            self._trace.reach(f"run {run.result}", run.id, run.rows)
        self._stored = run

    def check_history(self):
        """Once the pipeline has stopped, after a run that succeeded."""
        data = self._pipeline.data
        listed = data.store.ended_runs()
        numbers = list(range(1, self._stored.id + 1)) if self._stored else []
        require([run.id for run in listed] == numbers, "runs listed", f"There are {listed}.")
        require(self._promised <= len(listed), "trigger", f"Run {self._promised} never ran.")
        counted, published = sum(run.rows.rows_read for run in listed), data.published_rows
        # A crash may forget at which totals a rewind began.
        may_miss = self._was_continuous or (data.was_rewound and self._was_interrupted)
        is_right = counted <= published if may_miss else counted == published
        require(is_right, "runs add up", f"Runs read {counted} rows, and sinks got {published}.")

    def _check_promise(self, runs):
        is_kept = self._promised < runs.next_id + (runs.asked is not None)
        require(is_kept, "trigger", f"A crash now would forget run {self._promised}.")

    def _check_waiting(self, state):
        is_idle = not (state.attempt or state.capacity.claim.slot_count or state.has_pending_commit)
        require(is_idle, "waiting", "It is Waiting, with capacity or a pending commit.")
        if seconds := INTERVALS.get(state.settings.schedule):
            wait = state.runs.next_at - state.wall_time
            require(wait <= seconds + 0.001, "fires", f"Its next run is {wait} s away.")

    def _check_has_read_all(self, run):
        source, self.succeeded_since = self._pipeline.source, self._opened_at[run.id]
        lengths = {split: source.length(split, self.succeeded_since) for split in source.appears_at}
        sunk = self._pipeline.data.sunk
        has_all = all(sunk[split] >= length for split, length in lengths.items())
        require(has_all, "reads all", f"Run {run.id} left the sink at {dict(sunk)} of {lengths}.")

    def _check_order(self, driver, order):
        state = driver.state
        if order.HasField("begin") and state.settings.schedule is not None:
            self._scheduled_attempts.add(order.attempt)
            run, stored = state.runs.open_run, self._stored
            is_claimed = run and stored and (stored.id, self._claimant) == (run.id, driver.owner)
            require(is_claimed, "claimed", f"It reads for {run}, and the database has {stored}.")
        if order.attempt in self._scheduled_attempts:
            closes = order.table_progress.watermark_us == END
            closes |= order.barrier.close_windows and not self._pipeline.lifecycle.was_drained
            require(not closes, "windows open", "A run closes its windows.")

    def _check_firing(self, run, schedule):
        """There must have been one since the run before, which stood for all until then."""
        starts, time = self._starts, run.started_at
        if run.cause is Cause.SCHEDULE:
            require(schedule in PERIODS, "firings", f"'{schedule}' has fired.")
            period = PERIODS[schedule]
            if schedule in CRONS:
                firing = time // period
                is_new = firing not in self._firings
                is_new &= not starts or starts[-1].started_at // period < firing
                self._firings.add(firing)
            else:
                is_second = len(starts) > 1 and starts[-1].cause is Cause.SCHEDULE
                is_new = not is_second or time - starts[-2].started_at >= period
            require(is_new, "firings", f"Run {run.id} has no firing of its own.")
            if starts and time - starts[-1].started_at > 2 * period:
                self._trace.reach("missed firings")
        if self._opened_at[run.id] > self._jumped_at:
            starts.append(run)


def _change(before, after):
    return f"schedule {'added' if before is None else 'removed' if after is None else 'changed'}"
