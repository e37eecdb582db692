"""One simulation: two pipelines on one fleet, through commands and faults, and then a stop."""

import contextlib
import traceback
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from simulation import convergence, process_faults
from simulation.clock import Clock
from simulation.controller import Controller
from simulation.faults import Faults
from simulation.jobs import Jobs
from simulation.pipeline import Pipeline
from simulation.schedule_checker import SCHEDULES
from simulation.trace import Trace, Violation
from simulation.user import User
from simulation.worker import Worker
from tailrace.connectors.api import registry
from tailrace.controller.driver import backfill_effects, effects
from tailrace.controller.protocol import coordinator, pipeline

_SHOWN_LINES = 80
_SHORT_TIMEOUT_SECONDS = 3.0
_NEW_YEAR_2030 = 1_893_456_000.0


class SimulationFailure(AssertionError):
    """A seed broke a rule. The message says how to replay it."""

    def __init__(self, kind, seed, cause, trace):
        self.rule = getattr(cause, "rule", "exception")
        reason = (
            cause if isinstance(cause, Violation) else "".join(traceback.format_exception(cause))
        )
        replay = f"PYTHONPATH=tests .venv/bin/python -m simulation --world {kind} --trace {seed}"
        tail = "\n".join(trace.lines(_SHOWN_LINES))
        super().__init__(f"Seed {seed}: {reason}\n{tail}\nThe whole trace: {replay}")
        self.trace = trace


def simulate(seed, kind=None, *, database=None):
    """Return the trace of a `World`, or of a subclass. With a database, the store is real."""
    world = (kind or World)(seed, database)
    try:
        with contextlib.ExitStack() as stack:
            stack.callback(world.jobs.close)
            for each in world.patches():
                stack.enter_context(each)
            world.run()
    except (Violation, Exception) as error:
        raise SimulationFailure(world.kind, seed, error, world.trace) from None
    return world.trace


class World:
    """A simulation of one controller, its workers and two continuous pipelines."""

    kind = "continuous"
    faults_end_at = 14.0
    schedules = ()
    """Those that a user picks from."""
    backfill_shares = (0, 0, 0.2, 0.6)
    """How much of what the user does is about backfills. Each run has one of these."""
    ambush_chance = 0.3

    def __init__(self, seed, database):
        self.random = Random(seed)
        self.clock = Clock()
        self.trace = Trace(self.clock)
        self.faults = Faults(self.random, self.clock, self.trace)
        self.jobs = Jobs(self.random, self.faults, self.trace)
        self.database = database
        self.backfill_share = self.random.choice(self.backfill_shares)
        self.secrets = SimpleNamespace(token_hex=lambda size: self.random.randbytes(size).hex())
        self.pipelines, self.user = [], User(self)
        self.wall_offset = _NEW_YEAR_2030
        self.workers = []
        self.controller = None
        self.controller_count = 0

    @property
    def is_serving(self):
        controller = self.controller
        return not (controller.is_dead or controller.is_frozen or controller.is_shutting_down)

    def wall_time(self):
        return self.wall_offset + self.clock.now

    def driver_of(self, pipeline):
        return self.controller.drivers[pipeline.name] if self.is_serving else None

    def pipeline_named(self, name):
        return next(pipeline for pipeline in self.pipelines if pipeline.name == name)

    def healthy_members(self):
        return [self.controller] if self.is_serving else []

    def patches(self):
        clock = SimpleNamespace(time=self.wall_time)
        yield patch.multiple(effects, secrets=self.secrets, time=clock)
        yield patch.object(backfill_effects, "time", clock)
        yield patch.object(registry, "forget_sources", self._forget_sources)
        # Only in some runs: in the others, no timeout comes in time to hide a hang.
        if not self.faults.is_gentle and self.random.random() < 0.3:
            yield patch.object(coordinator, "TIMEOUT_SECONDS", _SHORT_TIMEOUT_SECONDS)
            yield patch.object(pipeline, "STARTUP_TIMEOUT_SECONDS", _SHORT_TIMEOUT_SECONDS)

    def run(self):
        self.pipelines += [Pipeline(self, name) for name in "ab"]
        self.start_controller()
        for _ in range(self.random.randint(2, 3)):
            self.add_worker()
        self._disturb()
        self.faults.are_over = True
        convergence.converge(self)
        self.add_worker(slots=24, memory_bytes=1000)
        convergence.wind_down(self)

    def start_controller(self):
        self.controller_count += 1
        self.controller = Controller(self, f"c{self.controller_count}")
        self.controller.take_all()

    def crash(self, controller):
        controller.crash()
        self.clock.after(self.faults.outage(2), self.start_controller)

    def add_worker(self, slots=None, memory_bytes=None):
        slots = slots or self.random.randint(1, 4)
        memory_bytes = memory_bytes or self.random.choice([12, 24, 48])
        name = f"w{len(self.workers) + 1}"
        self.workers.append(Worker(self, name, slots, memory_bytes, lambda: self.controller))

    def _forget_sources(self, tables, job):
        self.pipeline_named(job.name).backfill_checker.released(job.backfill.id)

    def _disturb(self):
        random, user = self.random, self.user
        fault_share = random.choice([0.1, 0.3, 0.5])
        target = random.choice(self.pipelines)
        # Bursts on one pipeline, so that one disturbance lands in the middle of another.
        while (gap := random.choice([0.1, 0.5, 2.5]) * random.random()) < (
            self.faults_end_at - self.clock.now
        ):
            self.clock.run_for(gap)
            if gap > 0.5:
                target = random.choice(self.pipelines)
            if random.random() < fault_share:
                process_faults.strike(self)
            elif self.is_serving:
                user.act(self.controller.drivers[target.name])
        self.clock.run_for(self.faults_end_at - self.clock.now)


class BackfillWorld(World):
    """A simulation in which backfills are frequent, and most switches are disturbed."""

    kind = "backfills"
    backfill_shares = (0.7,)
    ambush_chance = 0.6


class ScheduledWorld(World):
    """A simulation whose pipelines may have schedules."""

    kind = "scheduled"
    schedules = (*SCHEDULES, None)
