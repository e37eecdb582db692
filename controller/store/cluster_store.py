"""The cluster's part of the metadata database: controllers' leases, and who owns which pipeline."""

import contextlib
import secrets
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from tailrace.controller.protocol.ownership import Assignment, ControllerInfo, Reason, Takeover
from tailrace.controller.protocol.records import Status
from tailrace.controller.store.database import Database
from tailrace.controller.store.schema import controllers, pipelines

# How long a controller is listed after its lease has run out.
_REMEMBERED_SECONDS = 3600.0
_ASSIGNMENT = (pipelines.c.id, pipelines.c.name, pipelines.c.status)
_ASSIGNMENTS = sa.select(*_ASSIGNMENT, pipelines.c.controller, pipelines.c.owner).filter_by(
    is_served=True, wish=None
)


@dataclass(frozen=True)
class LeaseTerms:
    """How long after a heartbeat a controller counts as on time, and as alive."""

    fresh_seconds: float
    lease_seconds: float


class ClusterStore:
    """The list of controllers and their assignments, as one controller reads and changes it.

    Every time is the database's, so no two clocks are compared.
    """

    def __init__(self, database: Database, controller: str, terms: LeaseTerms) -> None:
        self.id = controller
        self._database = database
        self._terms = terms
        self._now = database.clock()
        self._incarnation = secrets.token_hex(8)

    def join(self, url: str, grpc_address: str, storage: str, *, is_alone: bool) -> None:
        """List this controller, in the place of any earlier process with its id."""
        is_gone = controllers.c.lease_until < self._now - _REMEMBERED_SECONDS
        self._database.execute(controllers.delete().where(sa.true() if is_alone else is_gone))
        identity = {"incarnation": self._incarnation, "url": url, "grpc_address": grpc_address}
        identity["storage"] = storage
        with contextlib.suppress(sa.exc.IntegrityError):
            # Only just, or another that is joining would take the row for a forgotten one.
            lapsed = {"fresh_until": 0, "lease_until": self._now - 1}
            lapsed |= {"joined_at": 0, "has_balanced": False}
            self._database.execute(controllers.insert().values({"id": self.id} | identity | lapsed))
        own = controllers.update().filter_by(id=self.id)
        self._database.execute(own.values(identity | self._renewal(is_leaving=False)))

    def renew(self, *, is_leaving: bool = False) -> bool:
        """Renew the lease. Returns False if another process has taken this id."""
        return bool(self._database.execute(self._own().values(self._renewal(is_leaving))))

    def mark_balanced(self) -> None:
        self._database.execute(self._own().values(has_balanced=True))

    def controllers(self) -> list[ControllerInfo]:
        """Return all listed controllers, this one included."""
        rows = self._database.rows(sa.select(controllers, self._now.label("now")))
        return [
            ControllerInfo(
                row.id,
                is_live=row.lease_until > row.now,
                is_fresh=row.fresh_until > row.now,
                seconds_since_joining=max(row.now - row.joined_at, 0),
                has_balanced=row.has_balanced,
                url=row.url,
                grpc_address=row.grpc_address,
                storage=row.storage,
            )
            for row in sorted(rows, key=lambda row: row.id)
        ]

    def assignments(self, name: str | None = None) -> list[Assignment]:
        rows = self._database.rows(
            _ASSIGNMENTS if name is None else _ASSIGNMENTS.filter_by(name=name)
        )
        return [Assignment(r.id, r.name, Status(r.status), r.controller, r.owner) for r in rows]

    def take(self, takeover: Takeover) -> str | None:
        """Take a pipeline over, and return the new token, which shuts the last owner out.

        Returns None if the reason no longer holds, or another controller was first.
        """
        assignment, token = takeover.assignment, secrets.token_hex(8)
        conditions = [self._has_lease(self.id, incarnation=self._incarnation)]
        if takeover.reason is Reason.ORPHANED:
            conditions.append(~self._has_lease(assignment.controller))
        elif takeover.reason is Reason.WAITING:
            conditions.append(pipelines.c.status == Status.WAITING.value)
        update = pipelines.update().filter_by(id=assignment.pipeline, owner=assignment.owner)
        taking = update.where(*conditions).values(controller=self.id, owner=token)
        return token if self._database.execute(taking) else None

    def _has_lease(self, controller: str | None, **identity: str) -> sa.ColumnElement[bool]:
        found = sa.select(controllers.c.id).filter_by(id=controller, **identity)
        return found.where(controllers.c.lease_until > self._now).exists()

    def _renewal(self, is_leaving: bool) -> dict[str, Any]:
        """The columns that a heartbeat sets. Renewing a lapsed lease counts as joining."""
        has_lapsed = controllers.c.lease_until <= self._now
        return {
            "joined_at": sa.case((has_lapsed, self._now), else_=controllers.c.joined_at),
            "has_balanced": sa.and_(controllers.c.has_balanced, ~has_lapsed),
            "fresh_until": self._now + (0 if is_leaving else self._terms.fresh_seconds),
            "lease_until": self._now + self._terms.lease_seconds,
        }

    def _own(self) -> sa.Update:
        return controllers.update().filter_by(id=self.id, incarnation=self._incarnation)
