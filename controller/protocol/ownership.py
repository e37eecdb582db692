"""Decides which controller should own which pipeline.

No controller leads. Each works out the same moves from the same rows and makes those that end at
itself. A move is a compare-and-set, so one that was worked out from stale rows does nothing.
"""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tailrace.controller.protocol.records import TERMINAL_STATUSES, Status


@dataclass(frozen=True)
class ControllerInfo:
    """A controller, as the metadata database lists it."""

    id: str
    is_live: bool
    """Its lease has not run out."""
    is_fresh: bool
    """Its heartbeats are on time, so it may be given more."""
    seconds_since_joining: float
    has_balanced: bool
    url: str = ""
    grpc_address: str = ""
    storage: str = ""


@dataclass(frozen=True)
class Assignment:
    """A pipeline, with the controller that owns it."""

    pipeline: str
    name: str
    status: Status
    controller: str | None
    owner: str
    """The token of the last takeover. Blank if there has been none."""


class Reason(enum.Enum):
    """Why a pipeline may be taken over. The database checks it again."""

    GIVEN = enum.auto()
    """It is the taker's by name, or no controller has ever had it."""
    ORPHANED = enum.auto()
    """Its controller's lease has run out."""
    WAITING = enum.auto()
    """It is between scheduled runs, so it can move to even out the load."""


@dataclass(frozen=True)
class Takeover:
    """A pipeline that this controller should take, and why."""

    assignment: Assignment
    reason: Reason


@dataclass(frozen=True)
class Moves:
    """What this controller should do: let go of the `lost` pipelines, and take others over."""

    lost: list[str]
    takeovers: list[Takeover]
    ends_balancing: bool


@dataclass(frozen=True, order=True)
class Load:
    """How many pipelines a controller has. Loads compare by their active pipelines first."""

    active: int = 0
    """Pipelines that are not Stopped, Finished or Failed."""
    total: int = 0


def loads(
    controllers: Sequence[ControllerInfo], assignments: Sequence[Assignment]
) -> dict[str, Load]:
    """Return the load of each controller, by its id."""
    found = {each.id: Load() for each in controllers}
    for assignment in assignments:
        if assignment.controller in found:
            found[assignment.controller] = _with(found[assignment.controller], assignment)
    return found


def least_loaded(
    controllers: Sequence[ControllerInfo], assignments: Sequence[Assignment]
) -> str | None:
    """Choose the controller for a new pipeline, among those whose heartbeats are on time."""
    return _lightest(loads([each for each in controllers if each.is_fresh], assignments))


def decide(
    me: str,
    held: Mapping[str, str],
    controllers: Sequence[ControllerInfo],
    assignments: Sequence[Assignment],
    *,
    cooling_seconds: float,
    trusts_leases: bool,
) -> Moves:
    """Work out the moves of controller `me`. `held` has the token of each pipeline that it drives.

    A controller that was itself cut off must not trust that others' leases have run out: after an
    outage of the database, the first one back would take everything.
    """
    owners = {assignment.pipeline: assignment.owner for assignment in assignments}
    lost = [pipeline for pipeline, token in held.items() if owners.get(pipeline) != token]
    takeovers = [
        Takeover(assignment, Reason.GIVEN)
        for assignment in assignments
        if assignment.controller == me and held.get(assignment.pipeline) != assignment.owner
    ]
    live = [each for each in controllers if each.is_live]
    load = loads([each for each in live if each.is_fresh], assignments)
    if me not in load:
        return Moves(lost, takeovers, ends_balancing=False)
    for takeover, receiver in inherit(assignments, {each.id for each in live}, load):
        if receiver == me and (trusts_leases or takeover.assignment.controller is None):
            takeovers.append(takeover)
    joiners = {each.id for each in live if each.id in load and not each.has_balanced}
    has_cooled = min(each.seconds_since_joining for each in live) >= cooling_seconds
    balances = me in joiners and has_cooled and trusts_leases
    if balances:
        shared = share_out(assignments, joiners, load)
        takeovers += [takeover for takeover, receiver in shared if receiver == me]
    return Moves(lost, takeovers, balances)


def inherit(
    assignments: Sequence[Assignment], live: set[str], load: dict[str, Load]
) -> list[tuple[Takeover, str]]:
    """Choose a controller for each pipeline that has no live one. Updates `load`."""
    moves = []
    active_first = sorted(assignments, key=lambda a: (a.status in TERMINAL_STATUSES, a.name))
    for assignment in active_first:
        is_uncollected = not assignment.owner and assignment.controller not in load
        if (is_uncollected or assignment.controller not in live) and (receiver := _lightest(load)):
            load[receiver] = _with(load[receiver], assignment)
            reason = Reason.GIVEN if is_uncollected else Reason.ORPHANED
            moves.append((Takeover(assignment, reason), receiver))
    return moves


def share_out(
    assignments: Sequence[Assignment], joiners: set[str], load: dict[str, Load]
) -> list[tuple[Takeover, str]]:
    """Move waiting pipelines to the controllers that have joined, to even out `load`."""
    waiting: dict[str, list[Assignment]] = {controller: [] for controller in load}
    for assignment in sorted(assignments, key=lambda each: each.name):
        if assignment.status is Status.WAITING and assignment.controller in waiting:
            waiting[assignment.controller].append(assignment)
    moves = []
    while donors := [controller for controller in load if waiting[controller]]:
        donor = max(donors, key=lambda controller: (load[controller], controller))
        receiver = min(joiners, key=lambda controller: (load[controller], controller))
        if load[donor].active - load[receiver].active < 2:
            break
        assignment = waiting[donor].pop()
        load[donor] = _with(load[donor], assignment, -1)
        load[receiver] = _with(load[receiver], assignment)
        moves.append((Takeover(assignment, Reason.WAITING), receiver))
    return moves


def _lightest(load: Mapping[str, Load]) -> str | None:
    return min(load, key=lambda controller: (load[controller], controller), default=None)


def _with(load: Load, assignment: Assignment, count: int = 1) -> Load:
    active = load.active + count * (assignment.status not in TERMINAL_STATUSES)
    return replace(load, active=active, total=load.total + count)
