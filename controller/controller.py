"""A controller: the port for workers, a scheduler, and a driver for each pipeline."""

import secrets
from types import TracebackType
from typing import Self

from tailrace.controller.driver import Driver
from tailrace.controller.protocol.events import Event, Reported
from tailrace.controller.protocol.lifecycle import Settings
from tailrace.controller.recorder import Recorder
from tailrace.controller.scheduling.launchers import Launcher
from tailrace.controller.scheduling.scheduler import Scheduler
from tailrace.controller.service import WorkerService
from tailrace.protos.control_pb2 import Hello, Report


class Controller:
    def __init__(self, launcher: Launcher) -> None:
        token = secrets.token_urlsafe(32)
        self._service = WorkerService(token, self)
        self._scheduler = Scheduler(launcher, self._service, token, self._notify)
        self._drivers: dict[str, Driver] = {}

    async def __aenter__(self) -> Self:
        await self._service.start()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        for name in self._drivers:
            self._scheduler.reserve(name, 0)
        await self._scheduler.wait_for_exits()
        await self._service.stop()

    def add(self, name: str, settings: Settings, recorder: Recorder) -> Driver:
        self._drivers[name] = Driver(name, settings, recorder, self._scheduler, self._service)
        return self._drivers[name]

    def worker_joined(self, hello: Hello) -> None:
        self._scheduler.worker_joined(hello)

    def worker_reported(self, worker: str, report: Report) -> None:
        self._notify(report.pipeline, Reported(report.attempt, worker, report))

    def worker_left(self, worker: str, reason: str) -> None:
        self._scheduler.worker_left(worker, reason)

    def _notify(self, pipeline: str, event: Event) -> None:
        if driver := self._drivers.get(pipeline):
            driver.notify(event)
