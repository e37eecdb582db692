"""The roster, a statement at a time: the real SQL on a simulated clock, or its like in memory."""

from dataclasses import dataclass, replace
from functools import partial

import sqlalchemy as sa

from tailrace.controller.protocol.ownership import Ground, Holding, Peer
from tailrace.controller.protocol.records import Status
from tailrace.controller.store import roster
from tailrace.controller.store.roster import Roster


class ClockedDatabase:
    file = None
    """As with PostgreSQL, there may be several controllers."""

    def __init__(self, database, clock):
        self.connect = database and database.connect
        self.clock = lambda: sa.bindparam(None, callable_=lambda: clock.now, type_=sa.Double)


@dataclass
class Lease:
    joined_at: float
    has_balanced: bool = False
    fresh_until: float = 0.0
    until: float = 0.0


class MemoryRoster:
    def __init__(self, world, controller, terms):
        self.id, self._terms = controller, terms
        self._world, self._clock, self._leases = world, world.clock, world.leases
        roster.secrets.token_hex(8)  # The real one draws its incarnation.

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

    def peers(self):
        now = self._clock.now
        return [
            Peer(
                id,
                each.until > now,
                each.fresh_until > now,
                now - each.joined_at,
                each.has_balanced,
            )
            for id, each in sorted(self._leases.items())
        ]

    def holdings(self):
        rows = (pipeline.rows.pipeline for pipeline in self._world.pipelines)
        return [Holding(r.id, r.name, r.record.status, r.controller, r.owner) for r in rows]

    def take(self, take):
        holding, token = take.holding, roster.secrets.token_hex(8)
        rows = self._world.pipeline_named(holding.name).rows
        has_ground = {
            Ground.GIVEN: True,
            Ground.ORPHANED: not self._has_lease(holding.controller),
            Ground.WAITING: rows.pipeline.record.status is Status.WAITING,
        }[take.ground]
        if not (has_ground and self._has_lease(self.id) and rows.pipeline.owner == holding.owner):
            return None
        rows.pipeline = replace(rows.pipeline, controller=self.id, owner=token)
        return token

    def _has_lease(self, controller):
        return controller in self._leases and self._leases[controller].until > self._clock.now


class WatchedRoster:
    """Each call but `join` is one statement, which may be late or fail. The deeds see it land."""

    def __init__(self, member, database, controller, terms):
        world = member.world
        self._member, self._deeds = member, world.deeds
        if world.database:
            self._roster = Roster(database, controller, terms)
        else:
            self._roster = MemoryRoster(world, controller, terms)

    def join(self, *identity, **named):
        self._roster.join(*identity, **named)
        self._deeds.renewed(self._member)

    def renew(self, **named):
        return self._perform(partial(self._roster.renew, **named), self._deeds.renewed)

    def mark_balanced(self):
        self._perform(self._roster.mark_balanced, self._deeds.balanced)

    def peers(self):
        return self._perform(self._roster.peers, self._deeds.looked)

    def holdings(self):
        return sorted(self._perform(self._roster.holdings), key=lambda each: each.name)

    def take(self, take):
        store = self._member.world.pipeline_named(take.holding.name).ledger.store

        def watched():
            before = store.read()
            if token := self._roster.take(take):
                self._deeds.taken(self._member, before)
            return token

        return self._perform(watched)

    def _perform(self, statement, tell=lambda member: None):
        def watched():
            result = statement()
            tell(self._member)
            return result

        return self._member.world.jobs.perform("roster statement", watched)
