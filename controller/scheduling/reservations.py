"""What a controller knows of the room on a worker that it shares with others."""

from collections.abc import Callable
from dataclasses import dataclass

from tailrace.dataflow.plan.placement import NO_RESOURCES, Resources
from tailrace.protos.control_pb2 import Order, ReservationTable


@dataclass(frozen=True)
class _Request:
    """The latest for one pipeline."""

    number: int = 0
    asked: Resources = NO_RESOURCES
    sure: Resources = NO_RESOURCES
    """Held however the requests on their way are answered."""


class Reservations:
    def __init__(self, table: ReservationTable, send: Callable[[Order], None]) -> None:
        self.elsewhere: dict[str, Resources] = {}
        """What other controllers hold, by pipeline."""
        self._send = send
        self._sent_count = 0
        self._requests: dict[str, _Request] = {}
        self.update(table)

    def pipelines(self) -> list[str]:
        return list(self._requests)

    def secure(self, pipeline: str, room: Resources) -> bool:
        """Whether this much is held. If not, it has been asked for."""
        request = self._requests.get(pipeline, _Request())
        if not request.asked.covers(room):
            self._ask(pipeline, room)
        return request.sure.covers(room)

    def keep_at_most(self, pipeline: str, room: Resources) -> None:
        if not room.covers(asked := self._requests[pipeline].asked):
            self._ask(pipeline, asked & room)

    def update(self, table: ReservationTable) -> list[str]:
        """Returns the pipelines that were refused."""
        self.elsewhere = {pipeline: Resources.of(hold) for pipeline, hold in table.others.items()}
        refused = []
        for pipeline, request in list(self._requests.items()):
            if request.number > table.answered:
                continue
            del self._requests[pipeline]
            held = Resources.of(table.own[pipeline]) if pipeline in table.own else NO_RESOURCES
            if held != NO_RESOURCES:
                self._requests[pipeline] = _Request(request.number, held, held)
            if held != request.asked:
                refused.append(pipeline)
        return refused

    def _ask(self, pipeline: str, room: Resources) -> None:
        self._sent_count += 1
        sure = self._requests.get(pipeline, _Request()).sure & room
        self._requests[pipeline] = _Request(self._sent_count, room, sure)
        self._send(Order(pipeline=pipeline, reserve=room.as_reservation()))
