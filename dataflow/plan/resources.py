"""An amount of a worker's capacity."""

from dataclasses import dataclass

from tailrace.protos.control_pb2 import Hold


@dataclass(frozen=True)
class Resources:
    """As with a Counter, `|` is the larger of each part, and `&` the smaller."""

    slots: int
    memory_bytes: int

    @classmethod
    def of(cls, hold: Hold) -> "Resources":
        return cls(hold.slots, hold.memory_bytes)

    def as_hold(self) -> Hold:
        return Hold(slots=self.slots, memory_bytes=self.memory_bytes)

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


NO_ROOM = Resources(0, 0)
