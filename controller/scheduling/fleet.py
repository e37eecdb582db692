"""The fleet scheduler: standing workers, shared by all pipelines.

A worker that serves other controllers too has the last word on its room, so a grant is passed on
only once each such worker has set its part aside. They are asked one at a time, in the order of
their names, and a refusal gives all the parts back. So nobody waits while holding a part, and of
controllers that race, the one that is furthest along always gets through.
"""

from functools import partial

from tailrace.controller.protocol.events import Reserved, WorkerLeaving, WorkerLost
from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.scheduling.allocation import (
    Elsewhere,
    Grant,
    allocate,
    free_room,
    left_by_others,
    needs,
)
from tailrace.controller.scheduling.reservations import Reservations
from tailrace.controller.scheduling.scheduler import Member, Notify, Scheduler, slot_on
from tailrace.controller.scheduling.worker_service import WorkerService
from tailrace.dataflow.plan.placement import NO_RESOURCES, Resources
from tailrace.protos.control_pb2 import Hello, ReservationTable


class FleetScheduler(Scheduler):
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
        left = left_by_others(self._rooms(), self._claims, self._grants, self._elsewhere())
        free = free_room(left, self._claims, self._grants)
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
        staying = {w: room for w, room in self._rooms().items() if w not in self._leaving}
        self._grants = allocate(staying, self._claims, self._grants, self._elsewhere())
        self._give_back()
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
        """Whether it is all set aside. If not, the next worker has been asked."""
        rooms = needs(self._claims[pipeline], grant)
        shared = sorted(self._shared.keys() & grant.workers)
        return all(self._shared[worker].secure(pipeline, rooms[worker]) for worker in shared)

    def _give_back(self) -> None:
        for worker, holds in self._shared.items():
            for pipeline in holds.pipelines():
                rooms = needs(self._claims.get(pipeline, Claim()), self._grants.get(pipeline))
                holds.keep_at_most(pipeline, rooms.get(worker, NO_RESOURCES))

    def _reservations_changed(self, worker: str, table: ReservationTable) -> None:
        for pipeline in self._shared[worker].update(table):
            if self._grants.get(pipeline) != self._answers.get(pipeline):
                del self._grants[pipeline]
        self._give_back()
        self._allocate()

    def _elsewhere(self) -> Elsewhere:
        return {worker: holds.elsewhere for worker, holds in self._shared.items()}

    def _rooms(self) -> dict[str, Resources]:
        return {w: Resources(hello.slots, hello.memory_bytes) for w, hello in self._hellos.items()}
