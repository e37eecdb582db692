"""One simulation of several controllers on one database, through process faults."""

import contextlib
import logging
import math
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from simulation import convergence
from simulation.coroutines import Coroutines
from simulation.member import Member
from simulation.ownership_checker import HEARTBEAT_SECONDS, OwnershipChecker
from simulation.pipeline import Pipeline
from simulation.trace import require
from simulation.world import ScheduledWorld
from tailrace.controller.server.cluster import membership
from tailrace.controller.store import cluster_store, schema
from tailrace.dataflow.errors import RetryableError

_MOST_CONTROLLERS, _MOST_PIPELINES = 4, 5


class Cluster(ScheduledWorld):
    """A simulation of controllers that join, crash, freeze and lose the database."""

    kind = "cluster"
    faults_end_at = 30.0

    def __init__(self, seed, database):
        super().__init__(seed, database)
        self.lease, self.cooling = self.random.choice([3, 5]), self.random.choice([2, 6])
        self.faults.is_gentle = False
        if self.random.random() < 0.6:
            self.faults.be_punctual()
        self.leases, self.members = {}, {}
        self.ownership = OwnershipChecker(self)
        self.coroutines = Coroutines(self.jobs)
        if database:
            with database.connect() as connection:
                for table in schema.metadata.sorted_tables:
                    connection.execute(table.delete())

    def patches(self):
        yield from super().patches()
        yield patch.object(cluster_store, "secrets", self.secrets)
        yield patch.multiple(
            membership,
            asyncio=self.coroutines.asyncio,
            run_in_own_thread=self.coroutines.run_in_own_thread,
            time=SimpleNamespace(monotonic=lambda: self.clock.now),
            logger=logging.Logger("silent", logging.CRITICAL),
        )
        yield patch.object(membership.Membership, "check_peers", lambda *_: None)
        yield contextlib.closing(self.coroutines)

    def run(self):
        for _ in range(self.random.randint(1, 2)):
            self._joins(None)
        self.clock.run_for(0.5)
        for _ in range(3):
            self._add_pipeline(self.random.choice([None, "c1", "c1"]))
        self._watch()
        self._disturb()
        self.faults.are_over = True
        if all(member.is_dead for member in self.members.values()):
            self._joins(None)
        self.clock.run_for(max(self.faults.felt_until - self.clock.now, 0) + self.lease)
        convergence.wind_down(self)
        self.clock.run_for(self.cooling + self.lease)
        self.ownership.check_balanced()

    def healthy_members(self):
        members = (each for each in self.members.values() if not (each.is_dead or each.is_frozen))
        return [each for each in members if each.cut_off_until <= self.clock.now]

    def driver_of(self, pipeline):
        drivers = (member.drivers.get(pipeline.name) for member in self.healthy_members())
        return next((d for d in drivers if d and not (d.is_closed or d.is_superseded)), None)

    def crash(self, controller):
        self._restarts(controller)

    def restart(self, member, seconds):
        member.crash()
        self._absent(member, seconds + 1)
        self.clock.after(seconds, partial(self._start, member.id))

    def _start(self, id):
        self.controller_count += 1
        earlier = self.members.get(id)
        self.members[id] = Member(self, id, f"{id}.{self.controller_count}")
        self.members[id].cut_off_until = earlier.cut_off_until if earlier else 0

    def _watch(self):
        if self.faults.is_punctual:
            self.ownership.check_orphans()
            self.clock.after(HEARTBEAT_SECONDS, self._watch)

    def _disturb(self):
        random, user = self.random, self.user
        kinds = [self._joins, self._crashes, self._restarts, self._restarts, self._freezes]
        kinds += [self._freezes, self._is_cut_off, self._all_are_cut_off]
        fault_share = random.choice([0.15, 0.4])
        while self.clock.now < self.faults_end_at:
            self.clock.run_for(random.choice([0.3, 3]) * random.random())
            if not (members := self.healthy_members()):
                continue
            member, draw = random.choice(members), random.random()
            if draw < fault_share:
                fault = self._joins if len(self.members) < 2 else random.choice(kinds)
                self.trace.reach(f"member{fault.__name__.replace('_', ' ')}", member.name)
                fault(member)
            elif draw > 0.85:
                self.coroutines.start(member, self._submit(member))
            elif driver := self.driver_of(random.choice(self.pipelines)):
                user.act(driver)

    def _joins(self, _):
        if sum(not member.is_dead for member in self.members.values()) < _MOST_CONTROLLERS:
            self._start(f"c{len(self.members) + 1}")
            self._felt_for(0)

    def _crashes(self, member):
        member.crash()
        self.ownership.absent(member.id, math.inf)
        self._felt_for(0)

    def _restarts(self, member):
        self.restart(member, self._spell())

    def _freezes(self, member):
        seconds, member.is_frozen = self._spell(), True
        self.clock.after(seconds, member.wake)
        self._absent(member, seconds)

    def _is_cut_off(self, member):
        seconds = self._spell()
        member.cut_off_until = self.clock.now + seconds
        self._absent(member, seconds)

    def _all_are_cut_off(self, _):
        seconds = self._spell()
        for member in self.members.values():
            member.cut_off_until = max(member.cut_off_until, self.clock.now + seconds)
        self._felt_for(seconds)

    def _spell(self):
        """As likely within the lease as not."""
        return self.lease * self.random.uniform(0, 1.8)

    def _absent(self, member, seconds):
        self.ownership.absent(member.id, seconds)
        self._felt_for(seconds)

    def _felt_for(self, seconds):
        end = self.clock.now + seconds
        self.ownership.disturbed_until = max(self.ownership.disturbed_until, end)
        self.faults.felt_until = max(self.faults.felt_until, end)

    async def _submit(self, member):
        expected, member.is_placing = self.ownership.least_loaded(), True
        with contextlib.suppress(RetryableError):
            chosen = await member.membership.least_loaded()
            if self.faults.is_punctual and expected and expected == self.ownership.least_loaded():
                require(chosen == expected, "least loaded", f"{chosen} was chosen, not {expected}.")
                self.trace.reach("placed", chosen)
            if len(self.pipelines) < _MOST_PIPELINES and not self.faults.are_over:
                self._add_pipeline(chosen)
        member.is_placing = False

    def _add_pipeline(self, controller):
        self.pipelines.append(Pipeline(self, "abcde"[len(self.pipelines)], controller))
