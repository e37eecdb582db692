"""The fleet scheduler: standing workers, shared by all pipelines."""

from tailrace.controller.protocol.events import Reserved, WorkerLeaving, WorkerLost
from tailrace.controller.scheduling.allocation import Grant, Room, allocate, free_room
from tailrace.controller.scheduling.scheduler import Member, Notify, Scheduler, slot_on
from tailrace.controller.service import WorkerService
from tailrace.protos.control_pb2 import Hello


class FleetScheduler(Scheduler):
    def __init__(self, service: WorkerService, notify: Notify) -> None:
        super().__init__(service, notify)
        self._hellos: dict[str, Hello] = {}
        self._leaving: set[str] = set()
        self._grants: dict[str, Grant] = {}

    def worker_joined(self, hello: Hello) -> str | None:
        if not hello.slots or not hello.flight_url:
            return "A worker needs a slot and a Flight address."
        self._hellos[hello.worker] = hello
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
        self._allocate()
        for pipeline in self._claims:
            self._notify(pipeline, WorkerLost(worker, reason))

    def members(self) -> list[Member]:
        free = free_room(self._rooms(), self._claims, self._grants)
        return [
            Member(
                hello,
                hello.slots,
                free[worker].slots,
                free[worker].memory_bytes,
                [pipeline for pipeline, claim in self._claims.items() if worker in claim.occupied],
                worker in self._leaving,
            )
            for worker, hello in self._hellos.items()
        ]

    def _supply(self, pipeline: str) -> None:
        self._allocate()

    def _allocate(self) -> None:
        staying = {w: room for w, room in self._rooms().items() if w not in self._leaving}
        earlier, self._grants = self._grants, allocate(staying, self._claims, self._grants)
        for pipeline, grant in self._grants.items():
            if grant != earlier.get(pipeline):
                slots = tuple(slot_on(self._hellos[worker]) for worker in grant.workers)
                self._notify(pipeline, Reserved(grant.serial, slots, grant.lacking))

    def _rooms(self) -> dict[str, Room]:
        return {w: Room(hello.slots, hello.memory_bytes) for w, hello in self._hellos.items()}
