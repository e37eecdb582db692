"""Real schedulers and real bookings, with their messages delivered in a chosen order."""

import random
from collections import Counter, deque

import pytest

from support.soak import in_soak
from tailrace.controller.protocol.events import Reserved
from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.scheduling.fleet import FleetScheduler
from tailrace.dataflow.plan.placement import Resources
from tailrace.protos.control_pb2 import Hello
from tailrace.worker.process.slots import SlotTable


class Controller:
    """Stands in for the service and the drivers."""

    def __init__(self, fleet):
        self.fleet = fleet
        self.scheduler = FleetScheduler(self, self.notify)
        self.claims, self.answers, self.followers, self.streams = {}, {}, {}, {}
        for worker in fleet.workers:
            self.attach(worker)

    def attach(self, worker):
        room, tables = self.fleet.rooms[worker], deque()
        tenant = self.fleet.workers[worker].open(tables.append, tables.append)
        self.streams[worker] = (tenant, deque(), tables)
        sizes = {"slots": room.slots, "memory_bytes": room.memory_bytes}
        hello = Hello(worker=worker, flight_url=worker, reservations=tables.popleft(), **sizes)
        self.scheduler.worker_joined(hello)

    def detach(self, worker):
        self.fleet.workers[worker].close(self.streams.pop(worker)[0])
        self.scheduler.worker_left(worker, "a test")

    def send(self, worker, order):
        self.streams[worker][1].append(order)

    def follow_reservations(self, worker, on_reservations):
        self.followers[worker] = on_reservations

    def notify(self, pipeline, event):
        if isinstance(event, Reserved):
            self.answers[pipeline] = event

    def claim(self, pipeline, slot_count, slot_bytes=0):
        serial = self.claims.get(pipeline, Claim()).serial + 1
        self.claims[pipeline] = Claim(serial, slot_count, slot_bytes)
        self.answers.pop(pipeline, None)
        self.scheduler.claim(pipeline, self.claims[pipeline])

    def deliveries(self):
        for worker, (tenant, orders, tables) in self.streams.items():
            if orders:
                yield lambda w=worker, a=tenant, o=orders: self._obey(w, a, o.popleft())
            if tables:
                yield lambda w=worker, each=tables: self.followers[w](each.popleft())

    def _obey(self, worker, tenant, order):
        self.fleet.workers[worker].reserve(tenant, order.pipeline, Resources.of(order.reserve))

    def free(self):
        members = self.scheduler.members()
        return {m.hello.worker: Resources(m.free_slots, m.free_memory_bytes) for m in members}


class Fleet:
    def __init__(self, controller_count, **rooms):
        self.rooms = rooms
        self.workers = {worker: SlotTable(room) for worker, room in rooms.items()}
        self.controllers = [Controller(self) for _ in range(controller_count)]

    def deliveries(self):
        return [each for controller in self.controllers for each in controller.deliveries()]

    def free(self):
        """By what the pipelines have been told."""
        free = dict(self.rooms)
        for controller in self.controllers:
            for pipeline, answer in controller.answers.items():
                for slot in answer.slots:
                    free[slot.worker] -= Resources(1, controller.claims[pipeline].slot_bytes)
        return free

    def settle_in_lockstep(self):
        """No controller ever gets ahead, which is what a livelock needs."""
        for _ in range(200):
            for deliver in self.deliveries():
                deliver()
        assert not self.deliveries()


def test_of_two_that_each_need_most_of_the_fleet_one_runs_and_then_the_other():
    fleet = Fleet(2, w1=Resources(2, 0), w2=Resources(2, 0), w3=Resources(2, 0))
    first, second = fleet.controllers
    first.claim("a", 4)
    second.claim("b", 4)
    fleet.settle_in_lockstep()
    assert len(first.answers["a"].slots) == 4
    assert second.answers["b"].lacking.startswith("2 more free slots")
    assert first.free() == second.free() == fleet.free()
    first.claim("a", 0)
    fleet.settle_in_lockstep()
    assert len(second.answers["b"].slots) == 4


def test_a_new_owner_reuses_the_room_that_the_old_one_still_holds():
    fleet = Fleet(2, w1=Resources(2, 100))
    old, new = fleet.controllers
    old.claim("a", 2, 50)
    fleet.settle_in_lockstep()
    new.claim("other", 1)
    new.claim("a", 2, 50)
    fleet.settle_in_lockstep()
    assert len(new.answers["a"].slots) == 2 and new.answers["other"].lacking
    assert new.free() == old.free() == {"w1": Resources(0, 0)}


def test_room_that_a_pipeline_holds_needs_no_second_answer():
    fleet = Fleet(1, w1=Resources(2, 0))
    (controller,) = fleet.controllers
    controller.claim("a", 2)
    fleet.settle_in_lockstep()
    controller.claim("a", 1)
    assert len(controller.answers["a"].slots) == 1


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [range(30), in_soak(range(30, 1000))], ids=["few", "many"])
def test_racing_controllers_never_overcommit_and_leave_none_waiting_that_fits(seeds):
    outcomes = Counter()
    for seed in seeds:
        dice = random.Random(seed)
        fleet = Fleet(3, **{f"w{n}": Resources(dice.randint(1, 4), 100) for n in range(3)})
        for step in range(600):
            deliveries = fleet.deliveries()
            index = dice.randrange(3)
            controller = fleet.controllers[index]
            if step < 150 and dice.random() < 0.02:
                controller.detach(worker := dice.choice(list(fleet.workers)))
                controller.attach(worker)
            elif step < 150 and (not deliveries or dice.random() < 0.2):
                size = (dice.randrange(6), dice.choice([0, 30, 60]))
                controller.claim(f"p{index}{dice.randrange(2)}", *size)
            elif deliveries:
                dice.choice(deliveries)()
            assert all(room.covers(Resources(0, 0)) for room in fleet.free().values()), seed
        assert not fleet.deliveries(), seed
        free = fleet.free()
        for controller in fleet.controllers:
            assert controller.free() == free, seed
            for pipeline, claim in controller.claims.items():
                is_served = not claim.slot_count or bool(controller.answers[pipeline].slots)
                outcomes[is_served] += 1
                fitting = sum(
                    min(room.slots, room.memory_bytes // (claim.slot_bytes or 1))
                    for room in free.values()
                )
                assert is_served or fitting < claim.slot_count, seed
    assert outcomes[True] and outcomes[False]
