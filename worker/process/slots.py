"""A shared worker's slots and memory, and which controller holds what."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tailrace.dataflow.plan.placement import NO_RESOURCES, Resources
from tailrace.protos.control_pb2 import ReservationTable


@dataclass(eq=False)
class Account:
    """One connection's."""

    tell: Callable[[ReservationTable], None]
    answered: int = 0
    held: dict[str, Resources] = field(default_factory=dict)


class SlotTable:
    """First come, first served. Every account is told of every change, in order."""

    def __init__(self, capacity: Resources) -> None:
        self._capacity = capacity
        self._accounts: list[Account] = []
        self._lock = threading.Lock()

    def open(
        self, greet: Callable[[ReservationTable], None], tell: Callable[[ReservationTable], None]
    ) -> Account:
        """`greet` gets the first table, and `tell` the rest. Neither may block."""
        account = Account(tell)
        with self._lock:
            self._accounts.append(account)
            greet(self._table_for(account))
        return account

    def reserve(self, account: Account, pipeline: str, room: Resources) -> None:
        with self._lock:
            account.answered += 1
            taken = _overlaid(self._accounts)
            taken[pipeline] = taken.get(pipeline, NO_RESOURCES) | room
            if not self._capacity.covers(sum(taken.values(), NO_RESOURCES)):
                self._tell([account])
                return
            account.held[pipeline] = room
            if room == NO_RESOURCES:
                del account.held[pipeline]
            self._tell(self._accounts)

    def close(self, account: Account) -> None:
        with self._lock:
            self._accounts.remove(account)
            if account.held:
                self._tell(self._accounts)

    def _tell(self, accounts: Iterable[Account]) -> None:
        for account in accounts:
            account.tell(self._table_for(account))

    def _table_for(self, account: Account) -> ReservationTable:
        others = _overlaid(each for each in self._accounts if each is not account)
        return ReservationTable(
            answered=account.answered,
            own={pipeline: room.as_reservation() for pipeline, room in account.held.items()},
            others={pipeline: room.as_reservation() for pipeline, room in others.items()},
        )


def _overlaid(accounts: Iterable[Account]) -> dict[str, Resources]:
    """A pipeline's newer attempt displaces the older, so it needs only the largest of its holds."""
    taken: dict[str, Resources] = {}
    for account in accounts:
        for pipeline, room in account.held.items():
            taken[pipeline] = taken.get(pipeline, NO_RESOURCES) | room
    return taken
