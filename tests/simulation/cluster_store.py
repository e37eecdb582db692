"""The cluster store of the simulation: the real SQL on a simulated clock, or a model of it."""

from dataclasses import dataclass, replace
from functools import partial

import sqlalchemy as sa

from tailrace.controller.protocol.ownership import Assignment, ControllerInfo, Reason
from tailrace.controller.protocol.records import Status
from tailrace.controller.store import cluster_store
from tailrace.controller.store.cluster_store import ClusterStore


class ClockedDatabase:
    """A real database whose clock is the simulated one."""

    file = None
    """As with PostgreSQL, there may be several controllers."""

    def __init__(self, database, clock):
        if database:
            self.rows, self.execute = database.rows, database.execute
        self.clock = lambda: sa.bindparam(None, callable_=lambda: clock.now, type_=sa.Double)


@dataclass
class Lease:
    """A controller's row in the cluster store in memory."""

    joined_at: float
    has_balanced: bool = False
    fresh_until: float = 0.0
    until: float = 0.0


class MemoryClusterStore:
    """The cluster store in memory. A test holds it equal to the real one."""

    def __init__(self, world, controller, terms):
        self.id, self._terms = controller, terms
        self._world, self._clock, self._leases = world, world.clock, world.leases
        cluster_store.secrets.token_hex(8)  # The real one draws its incarnation.

    def join(self, *_, is_alone):
        self.renew()

    def renew(self, *, is_leaving=False):
        now = self._clock.now
        if not self._has_lease(self.id):
            self._leases[self.id] = Lease(now)
        lease = self._leases[self.id]
        lease.fresh_until = now + (0 if is_leaving else self._terms.fresh_seconds)
        lease.until = now + self._terms.lease_seconds
        return True

    def mark_balanced(self):
        self._leases[self.id].has_balanced = True

    def controllers(self):
        now = self._clock.now
        return [
            ControllerInfo(
                id,
                each.until > now,
                each.fresh_until > now,
                now - each.joined_at,
                each.has_balanced,
            )
            for id, each in sorted(self._leases.items())
        ]

    def assignments(self):
        rows = (pipeline.rows.pipeline for pipeline in self._world.pipelines)
        return [Assignment(r.id, r.name, r.record.status, r.controller, r.owner) for r in rows]

    def take(self, takeover):
        assignment, token = takeover.assignment, cluster_store.secrets.token_hex(8)
        rows = self._world.pipeline_named(assignment.name).rows
        has_reason = {
            Reason.GIVEN: True,
            Reason.ORPHANED: not self._has_lease(assignment.controller),
            Reason.WAITING: rows.pipeline.record.status is Status.WAITING,
        }[takeover.reason]
        if not (
            has_reason and self._has_lease(self.id) and rows.pipeline.owner == assignment.owner
        ):
            return None
        rows.pipeline = replace(rows.pipeline, controller=self.id, owner=token)
        return token

    def _has_lease(self, controller):
        return controller in self._leases and self._leases[controller].until > self._clock.now


class WatchedClusterStore:
    """A cluster store whose statements may be late or fail. The ownership checker sees them."""

    def __init__(self, member, database, controller, terms):
        world = member.world
        self._member, self._ownership = member, world.ownership
        if world.database:
            self._cluster_store = ClusterStore(database, controller, terms)
        else:
            self._cluster_store = MemoryClusterStore(world, controller, terms)

    def join(self, *identity, **named):
        self._cluster_store.join(*identity, **named)
        self._ownership.renewed(self._member)

    def renew(self, **named):
        return self._perform(partial(self._cluster_store.renew, **named), self._ownership.renewed)

    def mark_balanced(self):
        self._perform(self._cluster_store.mark_balanced, self._ownership.balanced)

    def controllers(self):
        return self._perform(self._cluster_store.controllers, self._ownership.looked)

    def assignments(self):
        return sorted(self._perform(self._cluster_store.assignments), key=lambda each: each.name)

    def take(self, takeover):
        store = self._member.world.pipeline_named(takeover.assignment.name).data.store

        def watched():
            before = store.read()
            if token := self._cluster_store.take(takeover):
                self._ownership.taken(self._member, before)
            return token

        return self._perform(watched)

    def _perform(self, statement, tell=lambda member: None):
        def watched():
            result = statement()
            tell(self._member)
            return result

        return self._member.world.jobs.perform("cluster store statement", watched)
