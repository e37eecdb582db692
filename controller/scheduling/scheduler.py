"""Keeps each pipeline supplied with the workers that its slots need."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from tailrace.controller.protocol.events import Event, Reserved, SetupFailed, WorkerLost
from tailrace.controller.scheduling.launchers import Launcher
from tailrace.controller.service import WorkerService
from tailrace.protos.control_pb2 import Deploy, Failure, Hello

_ATTACH_SECONDS = 60.0
_EXIT_SECONDS = 6.0


@dataclass
class _Launched:
    pipeline: str
    slots: int
    hello: Hello | None = None
    released: asyncio.Event = field(default_factory=asyncio.Event)


class Scheduler:
    def __init__(
        self,
        launcher: Launcher,
        service: WorkerService,
        token: str,
        notify: Callable[[str, Event], None],
    ) -> None:
        self._launcher = launcher
        self._service = service
        self._token = token
        self._notify = notify
        self._wanted: dict[str, int] = {}
        self._workers: dict[str, _Launched] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._numbers = itertools.count(1)

    def reserve(self, pipeline: str, slot_count: int) -> None:
        self._wanted[pipeline] = slot_count
        self._supply(pipeline)

    def worker_joined(self, hello: Hello) -> None:
        if launched := self._workers.get(hello.worker):
            launched.hello = hello
            self._supply(launched.pipeline)
        else:
            self._service.dismiss(hello.worker, "it is no longer needed")

    def worker_left(self, worker: str, reason: str) -> None:
        if launched := self._workers.pop(worker, None):
            launched.released.set()
            if launched.hello:
                self._notify(launched.pipeline, WorkerLost(worker, reason))
            else:
                failure = Failure(message=f"A worker did not start: {reason}.")
                self._notify(launched.pipeline, SetupFailed(failure))
            self._supply(launched.pipeline)

    async def wait_for_exits(self) -> None:
        await asyncio.gather(*self._tasks)

    def _supply(self, pipeline: str) -> None:
        wanted = self._wanted[pipeline]
        lacking = Counter(self._launcher.sizes(wanted) if wanted else [])
        slots: list[tuple[int, Deploy.Slot]] = []
        for worker, launched in list(self._workers.items()):
            if launched.pipeline != pipeline:
                continue
            if not lacking[launched.slots]:
                self._workers.pop(worker).released.set()
                self._service.dismiss(worker, "it is no longer needed")
                continue
            lacking[launched.slots] -= 1
            if launched.hello:
                slot = Deploy.Slot(worker=worker, flight_url=launched.hello.flight_url)
                slots += [(turn, slot) for turn in range(launched.slots)]
        for size in lacking.elements():
            self._launch(pipeline, size)
        # Neighbouring subtasks go to different workers, since splits are dealt in subtask order.
        slots.sort(key=lambda pair: pair[0])
        self._notify(pipeline, Reserved(tuple(slot for _, slot in slots)))

    def _launch(self, pipeline: str, slots: int) -> None:
        worker = f"worker-{next(self._numbers)}"
        launched = self._workers[worker] = _Launched(pipeline, slots)
        task = asyncio.create_task(self._keep(worker, launched))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _keep(self, worker: str, launched: _Launched) -> None:
        address = self._service.address
        life = asyncio.create_task(self._launcher.run(worker, launched.slots, address, self._token))
        release = asyncio.create_task(launched.released.wait())
        either: list[asyncio.Task[str] | asyncio.Task[bool]] = [life, release]
        await asyncio.wait(either, timeout=_ATTACH_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if launched.hello:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not life.done():
            reason = f"it did not attach within {_ATTACH_SECONDS:.0f} s"
        else:
            reason = str(life.exception() or life.result())
        self._service.dismiss(worker, reason)
        self.worker_left(worker, reason)
        if launched.hello:  # It may have a commit to finish, and staged files to remove.
            await asyncio.wait([life], timeout=_EXIT_SECONDS)
        life.cancel()
        release.cancel()
        await asyncio.wait(either)
