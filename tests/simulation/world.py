"""One run: two pipelines on one fleet, through commands and faults, and then to rest."""

import contextlib
import traceback
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from simulation import mishaps, settling
from simulation.clock import Clock
from simulation.controller import Controller
from simulation.faults import Faults
from simulation.jobs import Jobs
from simulation.pipeline import Pipeline
from simulation.trace import Trace, Violation
from simulation.user import User
from simulation.worker import Worker
from tailrace.controller import recorder
from tailrace.controller.protocol import coordinator, pipeline

_SHOWN_LINES = 80
_SHORT_TIMEOUT_SECONDS = 3.0


class SimulationFailure(AssertionError):
    def __init__(self, seed, cause, trace):
        self.rule = getattr(cause, "rule", "exception")
        reason = (
            cause if isinstance(cause, Violation) else "".join(traceback.format_exception(cause))
        )
        replay = f"PYTHONPATH=tests .venv/bin/python -m simulation --trace {seed}"
        tail = "\n".join(trace.lines(_SHOWN_LINES))
        super().__init__(f"Seed {seed}: {reason}\n{tail}\nThe whole trace: {replay}")
        self.trace = trace


def simulate(seed, *, database=None):
    """Return the trace. With a database, the store is the real one."""
    world = World(seed, database)
    try:
        with contextlib.ExitStack() as stack:
            stack.callback(world.jobs.close)
            for each in world.patches():
                stack.enter_context(each)
            world.run()
    except (Violation, Exception) as error:
        raise SimulationFailure(seed, error, world.trace) from None
    return world.trace


class World:
    def __init__(self, seed, database):
        self.random = Random(seed)
        self.clock = Clock()
        self.trace = Trace(self.clock)
        self.faults = Faults(self.random, self.clock, self.trace)
        self.jobs = Jobs(self.random, self.faults, self.trace)
        self.faults_end_at = 14.0
        self.pipelines = [Pipeline(self, name, database) for name in "ab"]
        self.workers = []
        self.controller = None
        self.controller_count = 0

    @property
    def is_serving(self):
        controller = self.controller
        return not (controller.is_dead or controller.is_frozen or controller.is_shutting_down)

    def patches(self):
        lineages = SimpleNamespace(token_hex=lambda size: self.random.randbytes(size).hex())
        yield patch.object(recorder, "secrets", lineages)
        # Only in some runs: in the others, no timeout comes in time to hide a hang.
        if not self.faults.is_gentle and self.random.random() < 0.3:
            yield patch.object(coordinator, "TIMEOUT_SECONDS", _SHORT_TIMEOUT_SECONDS)
            yield patch.object(pipeline, "STARTUP_TIMEOUT_SECONDS", _SHORT_TIMEOUT_SECONDS)

    def run(self):
        self.start_controller()
        for _ in range(self.random.randint(2, 3)):
            self.add_worker()
        self._disturb()
        self.faults.are_over = True
        settling.wind_down(self)

    def start_controller(self):
        self.controller_count += 1
        self.controller = Controller(self, f"c{self.controller_count}")

    def add_worker(self, slots=None, memory_bytes=None):
        slots = slots or self.random.randint(1, 4)
        memory_bytes = memory_bytes or self.random.choice([12, 24, 48])
        self.workers.append(Worker(self, f"w{len(self.workers) + 1}", slots, memory_bytes))

    def _disturb(self):
        random, user = self.random, User(self)
        mishap_share = random.choice([0.1, 0.3, 0.5])
        target = random.choice(self.pipelines)
        # Bursts on one pipeline, so that one disturbance lands in the middle of another.
        while (gap := random.choice([0.1, 0.5, 2.5]) * random.random()) < (
            self.faults_end_at - self.clock.now
        ):
            self.clock.run_for(gap)
            if gap > 0.5:
                target = random.choice(self.pipelines)
            if random.random() < mishap_share:
                mishaps.strike(self)
            elif self.is_serving:
                user.act(self.controller.drivers[target.name])
        self.clock.run_for(self.faults_end_at - self.clock.now)
