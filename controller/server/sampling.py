"""Feeds each pipeline's trend."""

import asyncio
import logging
import time
from collections.abc import Mapping

from tailrace.controller.driver.driver import Driver
from tailrace.controller.metrics.trends import SAMPLE_SECONDS
from tailrace.dataflow.process.timers import next_tick

logger = logging.getLogger(__name__)


async def sample_trends(drivers: Mapping[str, Driver]) -> None:
    """Until cancelled. `drivers` is the controller's own, which changes meanwhile."""
    while True:
        for driver in list(drivers.values()):
            try:
                driver.progress.sample(time.time())
            except Exception:  # A bug must not end the others' charts.
                logger.exception("Could not sample %s.", driver.name)
            await asyncio.sleep(0)  # Heartbeats must not wait for them all.
        await next_tick(SAMPLE_SECONDS)
