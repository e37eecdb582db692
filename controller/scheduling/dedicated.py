"""The process and embedded schedulers: each pipeline gets workers that are started for it."""

import asyncio
import itertools
from dataclasses import dataclass, field

from tailrace.controller.protocol.events import LaunchFailed, Reserved, WorkerLeaving, WorkerLost
from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.scheduling.launchers import Launcher
from tailrace.controller.scheduling.scheduler import Member, Notify, Scheduler, slot_on
from tailrace.controller.service import WorkerService
from tailrace.protos.control_pb2 import Hello

_ATTACH_SECONDS = 120.0
_EXIT_SECONDS = 6.0


@dataclass
class _Launched:
    pipeline: str
    hello: Hello | None = None
    is_leaving: bool = False
    released: asyncio.Event = field(default_factory=asyncio.Event)


class DedicatedScheduler(Scheduler):
    """A worker has as many slots as it is dealt, so a rescale keeps the workers that it can."""

    def __init__(self, launcher: Launcher, service: WorkerService, notify: Notify) -> None:
        super().__init__(service, notify)
        self._launcher = launcher
        self._workers: dict[str, _Launched] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._numbers = itertools.count(1)

    def worker_joined(self, hello: Hello) -> str | None:
        if (launched := self._workers.get(hello.worker)) is None:
            return "This server starts its own workers. Give it --scheduler fleet to take others."
        launched.hello = hello
        self._supply(launched.pipeline)
        return None

    def worker_leaving(self, worker: str) -> None:
        if launched := self._workers.get(worker):
            launched.is_leaving = True
            self._supply(launched.pipeline)
            self._notify(launched.pipeline, WorkerLeaving(worker))

    def worker_left(self, worker: str, reason: str) -> None:
        if launched := self._workers.pop(worker, None):
            launched.released.set()
            self._supply(launched.pipeline)
            event = WorkerLost(worker, reason) if launched.hello else LaunchFailed(reason)
            self._notify(launched.pipeline, event)

    def members(self) -> list[Member]:
        members = []
        for worker, launched in self._workers.items():
            if (hello := launched.hello) is not None:
                used = self._claims[launched.pipeline].occupied.count(worker)
                slots, memory = max(used, 1), hello.memory_bytes
                pipelines = [launched.pipeline]
                members.append(Member(hello, slots, 0, memory, pipelines, launched.is_leaving))
        return members

    async def close(self) -> None:
        await super().close()
        await asyncio.gather(*self._tasks)

    def _supply(self, pipeline: str) -> None:
        claim = self._claims.get(pipeline, Claim())
        own = [worker for worker, each in self._workers.items() if each.pipeline == pipeline]
        count = min(claim.slot_count, self._launcher.max_workers)
        chosen = [worker for worker in own if not self._workers[worker].is_leaving][:count]
        chosen += [self._launch(pipeline) for _ in range(count - len(chosen))]
        for worker in own:
            if worker not in chosen and worker not in claim.occupied:
                self._workers.pop(worker).released.set()
                self._service.dismiss(worker, "it is no longer needed")
        slots = [slot_on(hello) for worker in chosen if (hello := self._workers[worker].hello)]
        # Neighbouring subtasks go to different workers, since splits are dealt in subtask order.
        dealt = itertools.islice(itertools.cycle(slots), claim.slot_count)
        self._notify(pipeline, Reserved(claim.serial, tuple(dealt) if len(slots) == count else ()))

    def _launch(self, pipeline: str) -> str:
        worker = f"worker-{next(self._numbers)}"
        launched = self._workers[worker] = _Launched(pipeline)
        task = asyncio.create_task(self._keep(worker, launched))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return worker

    async def _keep(self, worker: str, launched: _Launched) -> None:
        service = self._service
        life = asyncio.create_task(self._launcher.run(worker, service.address, service.token))
        release = asyncio.create_task(launched.released.wait())
        either: list[asyncio.Task[str] | asyncio.Task[bool]] = [life, release]
        await asyncio.wait(either, timeout=_ATTACH_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if launched.hello:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if life.done():
            reason = str(life.exception() or life.result())
        else:
            reason = f"it did not attach within {_ATTACH_SECONDS:.0f} s"
        service.dismiss(worker, reason)
        self.worker_left(worker, reason)
        if launched.hello:  # It may have a commit to finish, and staged files to remove.
            await asyncio.wait([life], timeout=_EXIT_SECONDS)
        life.cancel()
        release.cancel()
        await asyncio.wait(either)
