"""The controller, which connects pipelines' drivers to a scheduler and to its workers."""

import asyncio
from collections.abc import Callable
from typing import Self

from tailrace.controller.checkpoints.state_folder import StateFolder
from tailrace.controller.driver.driver import Driver, Echo
from tailrace.controller.driver.effects import EffectExecutor
from tailrace.controller.driver.keys import for_pipeline, pipeline_of
from tailrace.controller.protocol.events import Event
from tailrace.controller.scheduling.scheduler import Notify, Scheduler
from tailrace.controller.scheduling.worker_service import WorkerService
from tailrace.controller.store.rows import StoredPipeline

SchedulerFactory = Callable[[WorkerService, Notify], Scheduler]

_HOUSEKEEPING_SECONDS = 30.0


class Controller:
    """A driver for each pipeline, a scheduler, and the service to which workers attach.

    It opens no port, so its workers are in this process or its children. `ListeningController`
    adds the port.
    """

    def __init__(
        self, folder: StateFolder, token: str, make_scheduler: SchedulerFactory, echo: Echo
    ) -> None:
        self.folder = folder
        self.service = WorkerService(token)
        self.scheduler = self.service.listener = make_scheduler(self.service, self._notify)
        self.drivers: dict[str, Driver] = {}
        """The pipelines that it owns, by id."""
        self._echo = echo

    async def __aenter__(self) -> Self:
        self.service.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        drivers = list(self.drivers.values())
        for driver in drivers:
            driver.close()
        finishing = [driver.housekeeping.finish(_HOUSEKEEPING_SECONDS) for driver in drivers]
        await asyncio.gather(self.scheduler.close(), *finishing)
        self.service.stop()

    def add(self, stored: StoredPipeline) -> Driver:
        """Give a pipeline a driver, which pursues its stored intent from now on."""
        executor = EffectExecutor(
            self.folder.store(stored.id, stored.owner), self.folder.archive(stored)
        )
        driver = Driver(stored, executor, self.scheduler, self.service, self._echo)
        self.drivers[stored.id] = driver
        self.scheduler.adopt(stored.id, stored.name)
        driver.begin()
        return driver

    def remove(self, driver: Driver) -> None:
        """Forget a pipeline that is deleted, or is another controller's now."""
        driver.abandon()
        if self.drivers.get(driver.id) is driver:
            del self.drivers[driver.id]

    def _notify(self, key: str, event: Event) -> None:
        if driver := self.drivers.get(pipeline_of(key)):
            driver.notify(for_pipeline(key, event))
