"""A replica set's desired state, and the action that each of its replicas must take.

No controller owns a set. Commands change its desired state, and each replica's own controller
reconciles the replica with it. Every change is a compare-and-set of the whole desired state, so
only one replica at a time has the turn to be out of service.
"""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tailrace.controller.protocol.records import Intent, RowTotals, Status

MAX_REPLICAS = 64
SEPARATOR = "@"


class Action(enum.Enum):
    """What a replica must do next to match its set's desired state."""

    START_OR_STOP = enum.auto()
    """Start or stop, as all do together."""
    CHANGE = enum.auto()
    """Take an update, a rescale or a restart, in its turn."""
    LEAVE = enum.auto()
    """Drain, and be deleted."""


@dataclass(frozen=True)
class Replica:
    """A replica's entry in its set's desired state. The field names are stored JSON keys."""

    id: str
    """Its pipeline's id. A replica that has begun to leave never stays: its windows are closed."""
    index: int
    changed: int
    """The serial of the desired state whose settings it has been seen to work with."""
    obeyed: int = 0
    """The serial of the latest start or stop that it has carried out."""
    is_leaving: bool = False
    trouble: str | None = None
    """Why its last action failed. It tries again at the next command."""
    rows: RowTotals = field(default_factory=RowTotals)
    """Its row counts, stored just before it is deleted."""


@dataclass(frozen=True)
class DesiredState:
    """What a replica set should be. The field names are the JSON keys of column `wish`."""

    replicas: tuple[Replica, ...] = ()
    goal: Intent = Intent.RUN
    serial: int = 1
    """Counts commands. The next four are the serials of the latest of each kind."""
    goal_at: int = 1
    changed_at: int = 1
    resized_at: int = 0
    restarted_at: int = 0
    force: bool = False
    """Whether the latest restart takes no last checkpoint."""
    allow_state_loss: bool = False
    keep_state: bool = False
    turn: str | None = None
    """The id of the one replica that may be out of service."""
    departed_rows: RowTotals = field(default_factory=RowTotals)

    @property
    def staying(self) -> list[Replica]:
        return [each for each in self.replicas if not each.is_leaving]

    @property
    def is_deleting(self) -> bool:
        return self.goal in (Intent.DELETE, Intent.FORCE_DELETE)

    def find(self, replica_id: str | None) -> Replica | None:
        return next((each for each in self.replicas if each.id == replica_id), None)

    def needs_turn(self, replica: Replica) -> bool:
        """Whether a replica has to go out of service, for a change or to leave."""
        return replica.is_leaving or replica.changed < self.changed_at

    def is_reconciled(self, replica: Replica) -> bool:
        return not self.needs_turn(replica) and replica.obeyed >= self.goal_at

    def action_of(self, replica: Replica) -> Action | None:
        """The action that a replica should take now, if any."""
        if replica.trouble is not None:
            return None
        if self.is_deleting or (self.turn == replica.id and replica.is_leaving):
            return Action.LEAVE
        if self.turn == replica.id:
            return Action.CHANGE
        is_excused = replica.is_leaving and self.goal is Intent.RUN
        return Action.START_OR_STOP if replica.obeyed < self.goal_at and not is_excused else None


def replica_name(set_name: str, index: int) -> str:
    """The name of a set's replica, such as `clicks@0`."""
    return f"{set_name}{SEPARATOR}{index}"


def set_of(name: str) -> str | None:
    """The name of the set, if this is a replica's."""
    set_name, is_replica, _ = name.partition(SEPARATOR)
    return set_name if is_replica else None


def commanded(desired: DesiredState) -> DesiredState:
    """Count a new command, and let the replicas whose actions failed try again."""
    replicas = tuple(replace(each, trouble=None) for each in desired.replicas)
    return replace(desired, serial=desired.serial + 1, replicas=replicas)


def with_goal(desired: DesiredState, goal: Intent) -> DesiredState:
    """Ask all replicas to run, to stop or to be deleted."""
    desired = replace(desired, goal=goal, goal_at=desired.serial)
    return with_count(desired, 0, iter(())) if desired.is_deleting else desired


def with_count(desired: DesiredState, count: int, new_ids: Iterator[str]) -> DesiredState:
    """Add replicas, or mark the last ones as leaving, so that `count` stay."""
    kept = [replace(r, is_leaving=r.is_leaving or r.index >= count) for r in desired.replicas]
    added = [Replica(next(new_ids), i, desired.serial) for i in range(len(desired.staying), count)]
    return replace(desired, replicas=(*kept, *added))


def with_replica(desired: DesiredState, replica: Replica) -> DesiredState:
    """Replace a replica's entry, and end its turn if it no longer needs it."""
    replicas = tuple(replica if each.id == replica.id else each for each in desired.replicas)
    is_done = desired.turn == replica.id and not desired.needs_turn(replica)
    return replace(desired, replicas=replicas, turn=None if is_done else desired.turn)


def with_turn(desired: DesiredState, replica: Replica) -> DesiredState:
    """Give a replica the turn. Its trouble is cleared, since the change may fix it."""
    return replace(with_replica(desired, replace(replica, trouble=None)), turn=replica.id)


def without(desired: DesiredState, replica: Replica) -> DesiredState:
    """Remove a deleted replica's entry, and keep its row counts in the set's."""
    return replace(
        desired,
        replicas=tuple(each for each in desired.replicas if each.id != replica.id),
        turn=None if desired.turn == replica.id else desired.turn,
        departed_rows=desired.departed_rows.plus(replica.rows),
    )


def next_turn(desired: DesiredState, statuses: Mapping[str, Status]) -> Replica | None:
    """Choose the replica that may go out of service next, if the others are healthy.

    Those that are down go first, since that costs nothing. Then come changes, and then removals.
    """
    if desired.turn is not None or desired.is_deleting:
        return None
    serving = {id for id, status in statuses.items() if status is Status.RUNNING}
    due = [each for each in desired.replicas if desired.needs_turn(each)]
    first = min(due, key=lambda r: (r.id in serving, r.is_leaving, r.index), default=None)
    if first is None or (first.is_leaving and first.id not in serving):
        return first
    # One that waits for a leaver's name and port cannot be running yet.
    occupied = {each.index for each in desired.replicas if each.is_leaving}
    done = [each for each in desired.staying if each not in due and each.index not in occupied]
    healthy = Status.RUNNING if desired.goal is Intent.RUN else Status.STOPPED
    are_healthy = all(
        desired.is_reconciled(each) and statuses.get(each.id) is healthy for each in done
    )
    return first if are_healthy else None
