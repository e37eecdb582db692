"""Checks on who has which pipeline, from the heartbeats that reached the database."""

import math
from collections import defaultdict

from simulation.trace import require
from tailrace.controller.protocol.records import TERMINAL_STATUSES, Status

HEARTBEAT_SECONDS = 1.0
_FRESH_SECONDS = 3 * HEARTBEAT_SECONDS


class OwnershipChecker:
    """Checks that pipelines move between controllers when they should, and only then."""

    def __init__(self, world):
        self.disturbed_until = 0.0
        self._world, self._clock, self._trace = world, world.clock, world.trace
        self._renewed_at = defaultdict(lambda: -math.inf)
        self._joined_at, self._has_balanced, self._may_share = {}, {}, {}
        self._absent_until = defaultdict(lambda: -math.inf)
        self._driven_at = {}

    def absent(self, id, seconds):
        """By a fault of its own, unlike an outage of the database for all."""
        self._absent_until[id] = max(self._absent_until[id], self._clock.now + seconds)

    def renewed(self, member):
        if not self._is_live(member.id):
            self._joined_at[member.id], self._has_balanced[member.id] = self._clock.now, False
        self._renewed_at[member.id] = self._clock.now

    def balanced(self, member):
        self._has_balanced[member.id] = True

    def looked(self, member):
        if member.id not in self._joined_at:  # It is only placing a pipeline.
            return
        last_join = max(
            time for id, time in self._joined_at.items() if self._is_live(id) or id == member.id
        )
        has_cooled = self._clock.now - last_join >= self._world.cooling
        if has_cooled and not self._has_balanced[member.id]:
            self._may_share[member.id] = True
        elif not member.is_placing:
            self._may_share[member.id] = False

    def taken(self, member, before):
        giver, name = before.controller, before.name
        self._world.pipeline_named(name).data.database_changed()
        news = (name, "from", giver, "by", member.name)
        if giver in (None, member.id):
            self._trace.reach("own taken back" if before.owner else "new one taken", *news)
        elif not self._is_live(giver):
            self._trace.reach("orphan taken", *news)
            is_healthy = self._absent_until[giver] < self._renewed_at[giver]
            is_unfair = is_healthy and self._world.faults.is_punctual
            require(not is_unfair, "undisturbed", f"{giver} lost {name} to an outage for all.")
        elif before.owner:
            self._trace.reach("waiting one shared", *news)
            status = before.record.status
            require(status is Status.WAITING, "undisturbed", f"{giver} lost {name}, {status}.")
            require(self._may_share.get(member.id), "cooling", f"{member.id} may not take {name}.")
        else:
            self._trace.reach("uncollected one taken", *news)

    def least_loaded(self):
        now = self._clock.now
        loads = {id: [0, 0] for id, at in self._renewed_at.items() if now - at < _FRESH_SECONDS}
        for stored in (pipeline.data.store.read() for pipeline in self._world.pipelines):
            if load := loads.get(stored.controller):
                load[0] += stored.record.status not in TERMINAL_STATUSES
                load[1] += 1
        return min(loads, key=lambda id: (loads[id], id), default=None)

    def check_orphans(self):
        """A lease must run out, and the next owner's heartbeats must have been steady."""
        world, now = self._world, self._clock.now
        bound = max(world.lease, _FRESH_SECONDS + HEARTBEAT_SECONDS) + 3 * HEARTBEAT_SECONDS
        for pipeline in world.pipelines:
            if world.driver_of(pipeline) or not world.healthy_members():
                self._driven_at[pipeline] = now
            since = max(self._driven_at.setdefault(pipeline, now), self.disturbed_until)
            require(now - since <= bound, "orphans", f"Nobody has driven {pipeline.name}.")

    def check_balanced(self):
        unbalanced = [m.id for m in self._world.healthy_members() if not self._has_balanced[m.id]]
        require(not unbalanced, "cooling", f"{unbalanced} may go on taking pipelines.")

    def _is_live(self, id):
        return self._renewed_at[id] + self._world.lease > self._clock.now
