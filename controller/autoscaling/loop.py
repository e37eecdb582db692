"""Samples each running pipeline's load for its autoscaler, and rescales as that decides."""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace

from tailrace.controller.autoscaling.policy import Autoscaler
from tailrace.controller.autoscaling.summary import Sample
from tailrace.controller.driver.driver import Driver
from tailrace.controller.metrics.load import Readings, step_loads
from tailrace.controller.metrics.progress import Progress
from tailrace.controller.protocol.events import Reconfigure
from tailrace.controller.protocol.execution import Execution
from tailrace.controller.protocol.instructions import Log
from tailrace.controller.protocol.records import Settings, Status
from tailrace.dataflow.network.rpc import HEARTBEAT_SECONDS
from tailrace.dataflow.process.timers import next_tick

logger = logging.getLogger(__name__)

_SAMPLES_PER_WINDOW = 10


async def autoscale(drivers: Mapping[str, Driver]) -> None:
    """Autoscale pipelines until cancelled. `drivers` is the controller's own live mapping."""
    samplers: dict[Driver, _Sampler] = {}
    while True:
        await next_tick(HEARTBEAT_SECONDS)
        samplers = {
            driver: _current(samplers.get(driver), driver)
            for driver in drivers.values()
            if driver.state.settings.autoscale and not driver.is_closed
        }
        for driver, sampler in samplers.items():
            try:
                sampler.poll(driver, time.monotonic())
            except Exception:  # A bug must not end the others' autoscaling.
                logger.exception("Could not autoscale %s.", driver.name)


class _Sampler:
    def __init__(self, settings: Settings) -> None:
        self.terms = _terms(settings)
        self._policy = Autoscaler(*settings.parallelism_range, settings.autoscale_window)
        self._pause = settings.autoscale_window / _SAMPLES_PER_WINDOW
        self._due_at = 0.0
        self._attempt: int | None = None
        self._earlier: Readings = {}

    def poll(self, driver: Driver, now: float) -> None:
        state, running = driver.state, driver.state.attempt
        if not isinstance(running, Execution) or state.status is not Status.RUNNING:
            return
        if running.ending or driver.is_locked or now < self._due_at:
            return
        sample = self._sample(running, driver.progress, now)
        if decision := sample and self._policy.decide(sample):
            change = f"from {state.settings.parallelism} to {decision.parallelism}"
            driver.log(Log("info", f"Autoscaling {change}: {decision.reason}."))
            driver.command(Reconfigure(replace(state.settings, parallelism=decision.parallelism)))

    def _sample(self, running: Execution, progress: Progress, now: float) -> Sample | None:
        later = progress.readings()
        if running.attempt != self._attempt:
            self._attempt, self._earlier = running.attempt, {}
        if not later or any(later[key] == task for key, task in self._earlier.items()):
            return None  # Some worker has yet to report again.
        steps = step_loads(running.checkpoints.start.plan, self._earlier, later)
        self._earlier, self._due_at = later, now + self._pause
        lags = {name: time.time() - at for name, at in progress.event_times().items()}
        return Sample(now, running.attempt, len(running.slots), steps, lags)


def _current(sampler: _Sampler | None, driver: Driver) -> _Sampler:
    settings = driver.state.settings
    return sampler if sampler and sampler.terms == _terms(settings) else _Sampler(settings)


def _terms(settings: Settings) -> object:
    """The settings whose change makes the autoscaler forget what it has learnt."""
    return settings.version, settings.autoscale, settings.autoscale_window
