"""Which controller should have which pipeline.

No controller leads. Each works out the same moves from the same rows and makes those that end at
itself. A move is a compare-and-set, so one that was worked out from stale rows does nothing.
"""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tailrace.controller.protocol.records import AT_REST, Status


@dataclass(frozen=True)
class Peer:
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
class Holding:
    pipeline: str
    name: str
    status: Status
    controller: str | None
    owner: str
    """The token of the last take. Blank if there has been none."""


class Ground(enum.Enum):
    """Why a pipeline may be taken, which the database checks again."""

    GIVEN = enum.auto()
    """It is the taker's by name, or no controller has ever had it."""
    ORPHANED = enum.auto()
    WAITING = enum.auto()


@dataclass(frozen=True)
class Take:
    holding: Holding
    ground: Ground


@dataclass(frozen=True)
class Moves:
    lost: list[str]
    takes: list[Take]
    ends_balancing: bool


@dataclass(frozen=True, order=True)
class Load:
    active: int = 0
    """Pipelines that are not Stopped, Finished or Failed."""
    total: int = 0


def loads(peers: Sequence[Peer], holdings: Sequence[Holding]) -> dict[str, Load]:
    found = {peer.id: Load() for peer in peers}
    for holding in holdings:
        if holding.controller in found:
            found[holding.controller] = _with(found[holding.controller], holding)
    return found


def least_loaded(peers: Sequence[Peer], holdings: Sequence[Holding]) -> str | None:
    return _lightest(loads([peer for peer in peers if peer.is_fresh], holdings))


def decide(
    me: str,
    held: Mapping[str, str],
    peers: Sequence[Peer],
    holdings: Sequence[Holding],
    *,
    cooling_seconds: float,
    may_judge: bool,
) -> Moves:
    """`held` has the token of each pipeline that we drive.

    A controller that has itself been cut off may not judge others' silence: after an outage of the
    database, the first one back would take everything.
    """
    owners = {holding.pipeline: holding.owner for holding in holdings}
    lost = [pipeline for pipeline, token in held.items() if owners.get(pipeline) != token]
    takes = [
        Take(holding, Ground.GIVEN)
        for holding in holdings
        if holding.controller == me and held.get(holding.pipeline) != holding.owner
    ]
    live = [peer for peer in peers if peer.is_live]
    load = loads([peer for peer in live if peer.is_fresh], holdings)
    if me not in load:
        return Moves(lost, takes, ends_balancing=False)
    for take, heir in inherit(holdings, {peer.id for peer in live}, load):
        if heir == me and (may_judge or take.holding.controller is None):
            takes.append(take)
    joiners = {peer.id for peer in live if peer.id in load and not peer.has_balanced}
    has_cooled = min(peer.seconds_since_joining for peer in live) >= cooling_seconds
    balances = me in joiners and has_cooled and may_judge
    if balances:
        takes += [take for take, heir in share_out(holdings, joiners, load) if heir == me]
    return Moves(lost, takes, balances)


def inherit(
    holdings: Sequence[Holding], live: set[str], load: dict[str, Load]
) -> list[tuple[Take, str]]:
    moves = []
    for holding in sorted(holdings, key=lambda each: (each.status in AT_REST, each.name)):
        is_uncollected = not holding.owner and holding.controller not in load
        if (is_uncollected or holding.controller not in live) and (heir := _lightest(load)):
            load[heir] = _with(load[heir], holding)
            ground = Ground.GIVEN if is_uncollected else Ground.ORPHANED
            moves.append((Take(holding, ground), heir))
    return moves


def share_out(
    holdings: Sequence[Holding], joiners: set[str], load: dict[str, Load]
) -> list[tuple[Take, str]]:
    waiting: dict[str, list[Holding]] = {controller: [] for controller in load}
    for holding in sorted(holdings, key=lambda each: each.name):
        if holding.status is Status.WAITING and holding.controller in waiting:
            waiting[holding.controller].append(holding)
    moves = []
    while donors := [controller for controller in load if waiting[controller]]:
        donor = max(donors, key=lambda controller: (load[controller], controller))
        heir = min(joiners, key=lambda controller: (load[controller], controller))
        if load[donor].active - load[heir].active < 2:
            break
        holding = waiting[donor].pop()
        load[donor], load[heir] = _with(load[donor], holding, -1), _with(load[heir], holding)
        moves.append((Take(holding, Ground.WAITING), heir))
    return moves


def _lightest(load: Mapping[str, Load]) -> str | None:
    return min(load, key=lambda controller: (load[controller], controller), default=None)


def _with(load: Load, holding: Holding, count: int = 1) -> Load:
    active = load.active + count * (holding.status not in AT_REST)
    return replace(load, active=active, total=load.total + count)
