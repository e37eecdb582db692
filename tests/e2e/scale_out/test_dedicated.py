"""What the scheduler decides, with workers that do only what a test tells them."""

import asyncio
import functools
from unittest.mock import Mock

from tailrace.controller.protocol.events import LaunchFailed, Reserved
from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.scheduling.dedicated import DedicatedScheduler
from tailrace.controller.scheduling.launchers import RemoteLauncher, RemoteOptions
from tailrace.protos.control_pb2 import Hello


class Puppets(RemoteLauncher):
    def __init__(self):
        super().__init__(RemoteOptions("host", False, 1))
        self.running, self.events = {}, []
        self.scheduler = DedicatedScheduler(self, Mock(), lambda _, e: self.events.append(e))
        self.scheduler.adopt("id", "job")

    async def run(self, launch):
        self.running[launch.worker] = launch
        return await asyncio.Future()

    async def claim(self, *fields):
        """The workers that the claim starts."""
        before = set(self.running)
        self.scheduler.claim("id", Claim(*fields))
        for _ in range(5):  # Each launch takes a few turns of the loop.
            await asyncio.sleep(0)
        return [launch for worker, launch in self.running.items() if worker not in before]

    def failures(self):
        return [event.reason for event in self.events if isinstance(event, LaunchFailed)]


def in_loop(test):
    return functools.wraps(test)(lambda: asyncio.run(test()))


@in_loop
async def test_workers_that_fail_to_start_together_cost_one_restart():
    puppets = Puppets()
    for launch in await puppets.claim(1, 30):
        puppets.scheduler.worker_left(launch.worker, "first")
    assert puppets.failures() == ["first"]
    for launch in await puppets.claim(1, 30):
        puppets.scheduler.worker_left(launch.worker, "second")
    assert puppets.failures() == ["first", "second"]


@in_loop
async def test_the_time_to_attach_does_not_run_while_something_is_lacking():
    puppets = Puppets()
    (launch,) = await puppets.claim(1, 1)
    puppets.attach_seconds = 0
    launch.report_lack("a node")
    await asyncio.sleep(0.01)
    assert puppets.events[-1] == Reserved(1, (), "a node")
    launch.report_lack(None)
    puppets.attach_seconds = 60
    await asyncio.sleep(0.01)
    assert puppets.failures() == ["it did not attach within 0 s"]


@in_loop
async def test_new_memory_starts_no_worker_until_the_attempt_ends():
    puppets = Puppets()
    workers = tuple(launch.worker for launch in await puppets.claim(1, 2, 100))
    for worker in workers:
        puppets.scheduler.worker_joined(Hello(worker=worker))
    assert await puppets.claim(2, 2, 500, workers, 100) == []
    assert tuple(slot.worker for slot in puppets.events[-1].slots) == workers
    assert [each.group.size.memory_bytes for each in await puppets.claim(2, 2, 500)] == [500, 500]
    assert puppets.scheduler.members() == []
