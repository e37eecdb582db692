"""A shared worker's slots and memory, and which controller holds what."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tailrace.dataflow.plan.placement import NO_RESOURCES, Resources
from tailrace.protos.control_pb2 import ReservationTable


@dataclass(eq=False)
class Tenant:
    """One controller session's reservations."""

    tell: Callable[[ReservationTable], None]
    answered: int = 0
    held: dict[str, Resources] = field(default_factory=dict)


class SlotTable:
    """Grants reservations in the order they come, and tells every tenant of each change."""

    def __init__(self, capacity: Resources) -> None:
        self._capacity = capacity
        self._tenants: list[Tenant] = []
        self._lock = threading.Lock()

    def open(
        self, greet: Callable[[ReservationTable], None], tell: Callable[[ReservationTable], None]
    ) -> Tenant:
        """Add a tenant. `greet` gets the first table, and `tell` the rest. Neither may block."""
        tenant = Tenant(tell)
        with self._lock:
            self._tenants.append(tenant)
            greet(self._table_for(tenant))
        return tenant

    def reserve(self, tenant: Tenant, pipeline: str, wanted: Resources) -> None:
        with self._lock:
            tenant.answered += 1
            taken = _overlaid(self._tenants)
            taken[pipeline] = taken.get(pipeline, NO_RESOURCES) | wanted
            if not self._capacity.covers(sum(taken.values(), NO_RESOURCES)):
                self._tell([tenant])
                return
            tenant.held[pipeline] = wanted
            if wanted == NO_RESOURCES:
                del tenant.held[pipeline]
            self._tell(self._tenants)

    def close(self, tenant: Tenant) -> None:
        with self._lock:
            self._tenants.remove(tenant)
            if tenant.held:
                self._tell(self._tenants)

    def _tell(self, tenants: Iterable[Tenant]) -> None:
        for tenant in tenants:
            tenant.tell(self._table_for(tenant))

    def _table_for(self, tenant: Tenant) -> ReservationTable:
        others = _overlaid(each for each in self._tenants if each is not tenant)
        return ReservationTable(
            answered=tenant.answered,
            own={pipeline: wanted.as_reservation() for pipeline, wanted in tenant.held.items()},
            others={pipeline: wanted.as_reservation() for pipeline, wanted in others.items()},
        )


def _overlaid(tenants: Iterable[Tenant]) -> dict[str, Resources]:
    """Return each pipeline's largest reservation, since a newer attempt displaces the older."""
    taken: dict[str, Resources] = {}
    for tenant in tenants:
        for pipeline, wanted in tenant.held.items():
            taken[pipeline] = taken.get(pipeline, NO_RESOURCES) | wanted
    return taken
