"""Every scheduler but the fleet: each pipeline gets workers that are started for it."""

import asyncio
import itertools
from dataclasses import dataclass, field
from functools import partial

from tailrace.controller.protocol.events import (
    LaunchFailed,
    Reported,
    Reserved,
    WorkerLeaving,
    WorkerLost,
)
from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.scheduling.launchers import Group, Launch, Launcher, Size
from tailrace.controller.scheduling.scheduler import Member, Notify, Scheduler, slot_on
from tailrace.controller.scheduling.worker_service import WorkerService
from tailrace.dataflow.process.threads import spawn
from tailrace.protos.control_pb2 import Hello, Report

_EXIT_SECONDS = 6.0


@dataclass
class _Launched:
    group: Group
    hello: Hello | None = None
    lacking: str | None = None
    is_leaving: bool = False
    is_excused: bool = False
    """Another that was starting beside it has failed, and one fault costs one restart."""
    loss: str | None = None
    """How the controller noticed that it was gone."""
    timer: asyncio.TimerHandle | None = None
    released: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def pipeline(self) -> str:
        return self.group.pipeline


class DedicatedScheduler(Scheduler):
    """Has a launcher start workers for each pipeline, and replace those that are lost.

    A worker has as many slots as it is dealt, so a rescale keeps the workers that it can.
    """

    def __init__(self, launcher: Launcher, service: WorkerService, notify: Notify) -> None:
        super().__init__(service, notify)
        self._launcher = launcher
        self._names: dict[str, str] = {}
        self._workers: dict[str, _Launched] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._numbers = itertools.count(1)

    def adopt(self, pipeline: str, name: str) -> None:
        self._names[pipeline] = name
        self._launcher.sweep(pipeline)

    def worker_joined(self, hello: Hello) -> str | None:
        if (launched := self._workers.get(hello.worker)) is None:
            return "This server starts its own workers. Give it --scheduler fleet to take others."
        launched.hello, launched.lacking = hello, None
        self._set_attach_timer(hello.worker, launched)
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
            has_failed = launched.hello is None and not launched.is_excused
            for other in self._workers.values():
                other.is_excused |= has_failed and other.pipeline == launched.pipeline
            self._supply(launched.pipeline)
            if has_failed:
                self._notify(launched.pipeline, LaunchFailed(reason))
            elif launched.hello and self._launcher.explain_seconds:
                launched.loss = reason
            elif launched.hello:
                self._notify(launched.pipeline, WorkerLost(worker, reason))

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
        await self._launcher.close()

    def _supply(self, pipeline: str) -> None:
        claim = self._claims.get(pipeline, Claim())
        own = [worker for worker, each in self._workers.items() if each.pipeline == pipeline]
        staying = [worker for worker in own if not self._workers[worker].is_leaving]
        count, size = self._launcher.divide(claim)
        # A claim that does not grow needs no second set of workers beside the running ones, for
        # which there may be no room. Those of the wrong size are replaced when the attempt ends.
        grows = claim.slot_count > len(claim.occupied) or count > len(set(claim.occupied))
        if not (grows or size.is_embedded) and set(claim.occupied) <= set(staying):
            chosen = [worker for worker in staying if worker in claim.occupied][:count]
        else:
            chosen = self._fill(pipeline, staying, count, size)
        for worker in own:
            if worker not in chosen and worker not in claim.occupied:
                self._workers.pop(worker).released.set()
                self._service.dismiss(worker, "it is no longer needed")
        members = [self._workers[worker] for worker in chosen]
        slots = [slot_on(each.hello) for each in members if each.hello]
        # Neighbouring subtasks go to different workers, since splits are dealt in subtask order.
        dealt = tuple(itertools.islice(itertools.cycle(slots), claim.slot_count))
        lacking = next((each.lacking for each in members if each.lacking), None)
        self._notify(
            pipeline, Reserved(claim.serial, dealt if len(slots) == count else (), lacking)
        )

    def _fill(self, pipeline: str, staying: list[str], count: int, size: Size) -> list[str]:
        """Keep the groups that suit, replace their lost workers, and start the rest."""
        members: dict[Group, list[str]] = {}
        for worker in staying:
            members.setdefault(self._workers[worker].group, []).append(worker)
        chosen: list[str] = []
        for group, workers in members.items():
            if group.size.suits(size) and len(chosen) + group.count <= count:
                chosen += workers + self._launch(group, group.count - len(workers))
        while missing := count - len(chosen):
            together = missing if self._launcher.starts_in_groups else 1
            chosen += self._launch(Group(pipeline, self._names[pipeline], together, size), together)
        return chosen

    def _launch(self, group: Group, count: int) -> list[str]:
        numbers = itertools.islice(self._numbers, count)
        workers = [self._launcher.name_worker(group.pipeline_name, number) for number in numbers]
        for worker in workers:
            launched = self._workers[worker] = _Launched(group)
            self._set_attach_timer(worker, launched)
            spawn(self._supervise(worker, launched), self._tasks)
        return workers

    def _note_lack(self, worker: str, lacking: str | None) -> None:
        launched = self._workers.get(worker)
        if launched and launched.hello is None and launched.lacking != lacking:
            launched.lacking = lacking
            self._set_attach_timer(worker, launched)
            self._supply(launched.pipeline)

    def _set_attach_timer(self, worker: str, launched: _Launched) -> None:
        """Limit a worker's time to attach, unless it is known what the worker waits for."""
        if launched.timer:
            launched.timer.cancel()
        if not (launched.hello or launched.lacking):
            seconds = self._launcher.attach_seconds
            reason = f"it did not attach within {seconds:.0f} s"
            loop = asyncio.get_running_loop()
            launched.timer = loop.call_later(seconds, self.worker_left, worker, reason)

    async def _supervise(self, worker: str, launched: _Launched) -> None:
        launch = Launch(worker, launched.group, self._service, partial(self._note_lack, worker))
        life = asyncio.create_task(self._launcher.run(launch))
        release = asyncio.create_task(launched.released.wait())
        either: list[asyncio.Task[str] | asyncio.Task[bool]] = [life, release]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if cause := _cause(life):
            self._service.dismiss(worker, cause)
            self.worker_left(worker, cause)
        if launched.loss:
            await asyncio.wait([life], timeout=self._launcher.explain_seconds)
            self._notify(launched.pipeline, WorkerLost(worker, _cause(life) or launched.loss))
        if launched.hello:  # It may have a commit to finish, and staged files to remove.
            await asyncio.wait([life], timeout=_EXIT_SECONDS)
        is_news = self._launcher.explain_seconds and (launched.loss or launched.is_leaving)
        if is_news and (cause := _cause(life)):
            # Its peers often notice first, and then their error is the one that ends the attempt.
            report = Report(warning=f"Worker {worker} ended: {cause}.")
            self._notify(launched.pipeline, Reported(0, worker, report))
        life.cancel()
        release.cancel()
        await asyncio.wait(either)


def _cause(life: asyncio.Task[str]) -> str | None:
    if not life.done():
        return None
    error = life.exception()
    return life.result() if error is None else str(error) or repr(error)
