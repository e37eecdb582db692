"""A server's metrics: the Prometheus collector, and the sampling behind the console's charts."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tailrace.controller.controller import Controller
from tailrace.controller.driver.driver import Driver
from tailrace.controller.metrics.trends import SAMPLE_SECONDS
from tailrace.controller.protocol.records import Status
from tailrace.dataflow.process.timers import next_tick

_GAUGES = {
    "pipeline_status": "1 for the pipeline's status, and 0 for the others.",
    "pipeline_parallelism": "Subtasks of each step.",
    "state_bytes": "The size of the pipeline's state.",
    "last_checkpoint": "The number of the latest complete checkpoint.",
    "last_checkpoint_timestamp_seconds": "When it completed.",
    "watermark_timestamp_seconds": "A source table's watermark.",
    "step_busy_ratio": "The share of the last 10 s that a step's subtasks spent working.",
    "step_busiest_ratio": "That of its busiest subtask.",
    "step_back_pressured_ratio": "The share spent waiting for a later step or for a commit.",
    "step_behind_ratio": "The share in which a source had rows waiting to be read.",
    "backfill_rows_read": "Records that the backfill under way has read again.",
    "backfill_rows_to_read": "Records that the running version has read from the same tables.",
    "worker_slots": "A worker's slots.",
    "worker_free_slots": "Those that no pipeline holds.",
}
# A table's rows count once a checkpoint covers them, so that a recovery does not look like a reset.
_COUNTERS = {
    "restarts_total": "Recoveries from failures.",
    "rows_read_total": "Records read from a table, bad ones included.",
    "rows_written_total": "Rows written to a table.",
    "rows_refused_total": "Records that were late, or bad and then rejected or dropped.",
    "step_rows_in_total": "Rows that a step has taken since its tasks last started.",
    "step_rows_out_total": "Rows that it has sent to later steps and to sinks.",
}

_Sample = tuple[str, dict[str, str], float]


class Metrics(Collector):
    """A Prometheus collector of this controller's pipelines and workers."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {
            name: kind(f"tailrace_{name}", meaning)
            for kind, described in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS))
            for name, meaning in described.items()
        }
        for name, labels, value in self._samples():
            families[name].add_sample(f"tailrace_{name}", labels, value)
        yield from families.values()

    def _samples(self) -> Iterator[_Sample]:
        for driver in self._controller.drivers.values():
            for name, labels, value in _samples_of(driver):
                yield name, {"pipeline": driver.name} | labels, value
        for member in self._controller.scheduler.members():
            yield "worker_slots", {"worker": member.hello.worker}, member.slots
            yield "worker_free_slots", {"worker": member.hello.worker}, member.free_slots


def _samples_of(driver: Driver) -> Iterator[_Sample]:
    state, progress = driver.state, driver.progress
    for status in Status:
        yield "pipeline_status", {"status": status}, status is state.status
    yield "pipeline_parallelism", {}, state.settings.parallelism
    yield "restarts_total", {}, state.restarts
    yield "state_bytes", {}, progress.state_bytes()
    if progress.latest is not None:
        yield "last_checkpoint", {}, progress.latest.number
        yield "last_checkpoint_timestamp_seconds", {}, progress.latest.completed_at
    if backfill := driver.backfill_view():
        yield "backfill_rows_read", {}, backfill.rows_read
        yield "backfill_rows_to_read", {}, backfill.rows_to_read
    for name, seconds in progress.event_times().items():
        yield "watermark_timestamp_seconds", {"table": name}, seconds
    for load in progress.steps():
        step = {"step": load.name}
        yield "step_rows_in_total", step, load.rows_in
        yield "step_rows_out_total", step, load.rows_out
        yield "step_busy_ratio", step, load.busy
        yield "step_busiest_ratio", step, load.busiest
        yield "step_back_pressured_ratio", step, load.back_pressured
        if load.table:
            yield "step_behind_ratio", step, load.behind
    for counts in progress.committed_counts():
        table = {"table": counts.table}
        yield "rows_read_total", table, counts.read
        yield "rows_written_total", table, counts.written
        yield "rows_refused_total", table | {"reason": "late"}, counts.late
        yield "rows_refused_total", table | {"reason": "rejected"}, counts.bad_rejected
        yield "rows_refused_total", table | {"reason": "dropped"}, counts.bad_dropped


logger = logging.getLogger(__name__)


async def sample_trends(drivers: Mapping[str, Driver]) -> None:
    """Sample each pipeline until cancelled. `drivers` is the controller's own live mapping."""
    while True:
        for driver in list(drivers.values()):
            try:
                driver.progress.sample(time.time())
            except Exception:  # A bug must not end the others' charts.
                logger.exception("Could not sample %s.", driver.name)
            await asyncio.sleep(0)  # Heartbeats must not wait for them all.
        await next_tick(SAMPLE_SECONDS)
