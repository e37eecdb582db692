"""One of several controllers, with a worker of its own. Its `Membership` is the real one."""

import math
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from simulation.cluster_store import ClockedDatabase, WatchedClusterStore
from simulation.controller import Controller, Driver
from simulation.ownership_checker import HEARTBEAT_SECONDS
from simulation.worker import Worker
from tailrace.controller.server.cluster import membership
from tailrace.controller.server.cluster.membership import Membership, MembershipOptions
from tailrace.dataflow.errors import RetryableError


class Member(Controller):
    """A simulated controller in a cluster."""

    def __init__(self, world, id, name):
        super().__init__(world, name)
        self.id = id
        self.is_placing = False
        self.service = SimpleNamespace(port=0)
        database = ClockedDatabase(world.database, world.clock)
        self.folder = SimpleNamespace(database=database, store=self._store)
        options = MembershipOptions(id, id, None, HEARTBEAT_SECONDS, world.lease, world.cooling)
        with patch.object(membership, "ClusterStore", partial(WatchedClusterStore, self)):
            self.membership = Membership(self, options, "http", 0)
        self.membership.name_storage = lambda stored: stored  # All share one storage here.
        self.worker = Worker(world, f"w-{name}", 64, 1000, lambda: self)
        world.workers.append(self.worker)
        world.coroutines.start(self, self._serve())

    def add(self, stored):
        driver = Driver(self, self.world.pipeline_named(stored.name), stored)
        self.drivers[stored.id] = driver
        return driver

    def remove(self, driver):
        driver.abandon()
        if self.drivers.get(driver.pipeline.name) is driver:
            del self.drivers[driver.pipeline.name]

    def crash(self):
        super().crash()
        self.worker.crash()

    def _store(self, name, token=None):
        pipeline = self.world.pipeline_named(name)
        return SimpleNamespace(read=pipeline.store(pipeline.perform).read, log=lambda *_: [])

    async def _serve(self):
        try:
            async with self.membership.joined("storage"):
                await membership.asyncio.sleep(math.inf)
        except RetryableError:  # It exits, and is started again.
            self.world.restart(self, HEARTBEAT_SECONDS)
