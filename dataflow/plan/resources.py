"""An amount of a worker's capacity."""

from dataclasses import dataclass

from tailrace.protos.control_pb2 import Reservation


@dataclass(frozen=True)
class Resources:
    """Slots and memory. As with a Counter, `|` is the larger of each, and `&` the smaller."""

    slots: int
    memory_bytes: int

    @classmethod
    def of(cls, reserved: Reservation) -> "Resources":
        return cls(reserved.slots, reserved.memory_bytes)

    def as_reservation(self) -> Reservation:
        return Reservation(slots=self.slots, memory_bytes=self.memory_bytes)

    def covers(self, other: "Resources") -> bool:
        return self.slots >= other.slots and self.memory_bytes >= other.memory_bytes

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(self.slots + other.slots, self.memory_bytes + other.memory_bytes)

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources(self.slots - other.slots, self.memory_bytes - other.memory_bytes)

    def __or__(self, other: "Resources") -> "Resources":
        return Resources(max(self.slots, other.slots), max(self.memory_bytes, other.memory_bytes))

    def __and__(self, other: "Resources") -> "Resources":
        return Resources(min(self.slots, other.slots), min(self.memory_bytes, other.memory_bytes))


NO_RESOURCES = Resources(0, 0)
