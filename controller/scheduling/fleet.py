"""The fleet scheduler: long-lived workers, shared by all pipelines.

A worker that serves other controllers too has the last word on its slots and memory, so a grant
is passed on only once each such worker has reserved its part. Workers are asked one at a time, in
the order of their names, and a refusal releases all the parts. So nobody waits while holding a
part, and of controllers that race, the one that is furthest along always gets through.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tailrace.controller.protocol.events import Reserved, WorkerLeaving, WorkerLost
from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.scheduling.allocation import (
    Elsewhere,
    Grant,
    allocate,
    free_resources,
    left_by_others,
    needs,
)
from tailrace.controller.scheduling.scheduler import Member, Notify, Scheduler, slot_on
from tailrace.controller.scheduling.worker_service import WorkerService
from tailrace.dataflow.plan.placement import NO_RESOURCES, Resources
from tailrace.protos.control_pb2 import Hello, Order, ReservationTable


@dataclass(frozen=True)
class _Request:
    """The latest request for one pipeline's reservation."""

    number: int = 0
    asked: Resources = NO_RESOURCES
    sure: Resources = NO_RESOURCES
    """Held however the requests on their way are answered."""


class Reservations:
    """What a controller has reserved on a worker that it shares with other controllers."""

    def __init__(self, table: ReservationTable, send: Callable[[Order], None]) -> None:
        self.elsewhere: dict[str, Resources] = {}
        """What other controllers hold, by pipeline."""
        self._send = send
        self._sent_count = 0
        self._requests: dict[str, _Request] = {}
        self.update(table)

    def pipelines(self) -> list[str]:
        return list(self._requests)

    def secure(self, pipeline: str, wanted: Resources) -> bool:
        """Return whether this much is reserved. If not, ask for it."""
        request = self._requests.get(pipeline, _Request())
        if not request.asked.covers(wanted):
            self._ask(pipeline, wanted)
        return request.sure.covers(wanted)

    def keep_at_most(self, pipeline: str, wanted: Resources) -> None:
        if not wanted.covers(asked := self._requests[pipeline].asked):
            self._ask(pipeline, asked & wanted)

    def update(self, table: ReservationTable) -> list[str]:
        """Take the worker's new table, and return the pipelines that it refused."""
        self.elsewhere = {pipeline: Resources.of(each) for pipeline, each in table.others.items()}
        refused = []
        for pipeline, request in list(self._requests.items()):
            if request.number > table.answered:
                continue
            del self._requests[pipeline]
            held = Resources.of(table.own[pipeline]) if pipeline in table.own else NO_RESOURCES
            if held != NO_RESOURCES:
                self._requests[pipeline] = _Request(request.number, held, held)
            if held != request.asked:
                refused.append(pipeline)
        return refused

    def _ask(self, pipeline: str, wanted: Resources) -> None:
        self._sent_count += 1
        sure = self._requests.get(pipeline, _Request()).sure & wanted
        self._requests[pipeline] = _Request(self._sent_count, wanted, sure)
        self._send(Order(pipeline=pipeline, reserve=wanted.as_reservation()))


class FleetScheduler(Scheduler):
    """Gives pipelines the slots of the workers that `tailrace worker` has attached."""

    def __init__(self, service: WorkerService, notify: Notify) -> None:
        super().__init__(service, notify)
        self._hellos: dict[str, Hello] = {}
        self._leaving: set[str] = set()
        self._grants: dict[str, Grant] = {}
        self._answers: dict[str, Grant] = {}
        """What each pipeline was last told."""
        self._shared: dict[str, Reservations] = {}

    def worker_joined(self, hello: Hello) -> str | None:
        if not hello.slots or not hello.flight_url:
            return "A worker needs a slot and a Flight address."
        self._hellos[hello.worker] = hello
        if hello.HasField("reservations"):
            worker = hello.worker
            self._shared[worker] = Reservations(
                hello.reservations, partial(self._service.send, worker)
            )
            self._service.follow_reservations(worker, partial(self._reservations_changed, worker))
        self._allocate()
        return None

    def worker_leaving(self, worker: str) -> None:
        self._leaving.add(worker)
        self._allocate()
        for pipeline in self._claims:
            self._notify(pipeline, WorkerLeaving(worker))

    def worker_left(self, worker: str, reason: str) -> None:
        del self._hellos[worker]
        self._leaving.discard(worker)
        self._shared.pop(worker, None)
        self._allocate()
        for pipeline in self._claims:
            self._notify(pipeline, WorkerLost(worker, reason))

    def members(self) -> list[Member]:
        left = left_by_others(self._capacities(), self._claims, self._grants, self._elsewhere())
        free = free_resources(left, self._claims, self._grants)
        return [
            Member(
                hello,
                hello.slots,
                # Below zero while a grant that another controller has beaten awaits its refusal.
                max(free[worker].slots, 0),
                max(free[worker].memory_bytes, 0),
                [pipeline for pipeline, claim in self._claims.items() if worker in claim.occupied],
                worker in self._leaving,
            )
            for worker, hello in self._hellos.items()
        ]

    def _supply(self, pipeline: str) -> None:
        self._allocate()

    def _allocate(self) -> None:
        staying = {w: each for w, each in self._capacities().items() if w not in self._leaving}
        self._grants = allocate(staying, self._claims, self._grants, self._elsewhere())
        self._release_surplus()
        earlier, self._answers = self._answers, {}
        for pipeline, grant in self._grants.items():
            told = earlier.get(pipeline)
            answer = grant
            if not self._secure(pipeline, grant):
                # What it lacked, it lacks still: a lost race must not renew a rescale's patience.
                lacking = told.lacking if told and told.serial == grant.serial else None
                answer = Grant(grant.serial, lacking=lacking)
            self._answers[pipeline] = answer
            if answer != told:
                slots = tuple(slot_on(self._hellos[worker]) for worker in answer.workers)
                self._notify(pipeline, Reserved(answer.serial, slots, answer.lacking))

    def _secure(self, pipeline: str, grant: Grant) -> bool:
        """Return whether all of a grant is reserved. If not, ask the next worker."""
        needed = needs(self._claims[pipeline], grant)
        shared = sorted(self._shared.keys() & grant.workers)
        return all(self._shared[worker].secure(pipeline, needed[worker]) for worker in shared)

    def _release_surplus(self) -> None:
        for worker, reservations in self._shared.items():
            for pipeline in reservations.pipelines():
                needed = needs(self._claims.get(pipeline, Claim()), self._grants.get(pipeline))
                reservations.keep_at_most(pipeline, needed.get(worker, NO_RESOURCES))

    def _reservations_changed(self, worker: str, table: ReservationTable) -> None:
        for pipeline in self._shared[worker].update(table):
            if self._grants.get(pipeline) != self._answers.get(pipeline):
                del self._grants[pipeline]
        self._release_surplus()
        self._allocate()

    def _elsewhere(self) -> Elsewhere:
        return {worker: reservations.elsewhere for worker, reservations in self._shared.items()}

    def _capacities(self) -> dict[str, Resources]:
        return {w: Resources(hello.slots, hello.memory_bytes) for w, hello in self._hellos.items()}
