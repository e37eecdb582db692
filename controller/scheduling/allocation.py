"""The pure function that gives a fleet's slots to pipelines."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

from tailrace.controller.protocol.instructions import Claim
from tailrace.dataflow.plan.placement import NO_RESOURCES, Resources
from tailrace.dataflow.units import format_size

Elsewhere = Mapping[str, Mapping[str, Resources]]
"""What other controllers hold, by worker and then by pipeline."""


@dataclass(frozen=True)
class Grant:
    """The answer to a claim: the worker of each slot, or else what is lacking."""

    serial: int
    workers: tuple[str, ...] = ()
    lacking: str | None = None


def allocate(
    fleet: Mapping[str, Resources],
    claims: Mapping[str, Claim],
    earlier: Mapping[str, Grant],
    elsewhere: Elsewhere = MappingProxyType({}),
) -> dict[str, Grant]:
    """Serve the claims in order, each whole or not at all, so that none can hold another up.

    A grant stands for as long as its claim and its workers do.
    """
    grants = {
        pipeline: grant
        for pipeline, grant in earlier.items()
        if pipeline in claims
        and grant.serial == claims[pipeline].serial
        and grant.workers
        and all(worker in fleet for worker in grant.workers)
    }
    for pipeline, claim in claims.items():
        if pipeline not in grants:
            others = {name: each for name, each in claims.items() if name != pipeline}
            left = left_by_others(fleet, others, grants, elsewhere, but=pipeline)
            grants[pipeline] = _place(claim, fleet, free_resources(left, others, grants))
    return grants


def free_resources(
    fleet: Mapping[str, Resources], claims: Mapping[str, Claim], grants: Mapping[str, Grant]
) -> dict[str, Resources]:
    """Return what is left of each worker after these grants."""
    free = dict(fleet)
    for pipeline, claim in claims.items():
        for worker, each in needs(claim, grants.get(pipeline)).items():
            if worker in free:
                free[worker] -= each
    return free


def left_by_others(
    fleet: Mapping[str, Resources],
    claims: Mapping[str, Claim],
    grants: Mapping[str, Grant],
    elsewhere: Elsewhere,
    but: str | None = None,
) -> dict[str, Resources]:
    """Subtract what other controllers reserve. A pipeline may reuse what its old owner does."""
    left = dict(fleet)
    for worker in elsewhere.keys() & left.keys():
        for pipeline, held in elsewhere[worker].items():
            if pipeline != but:
                own = needs(claims.get(pipeline, Claim()), grants.get(pipeline))
                left[worker] -= held - (held & own.get(worker, NO_RESOURCES))
    return left


def needs(claim: Claim, grant: Grant | None) -> dict[str, Resources]:
    """Return what a pipeline takes of each of its workers."""
    now, later = Counter(claim.occupied), Counter(grant.workers if grant else ())
    # A pipeline's next attempt starts after its current one ends, so the two can overlap.
    return {
        worker: Resources(
            slots, max(now[worker] * claim.occupied_slot_bytes, later[worker] * claim.slot_bytes)
        )
        for worker, slots in (now | later).items()
    }


def _place(claim: Claim, fleet: Mapping[str, Resources], free: Mapping[str, Resources]) -> Grant:
    def fitting(each: Resources) -> int:
        by_memory = each.memory_bytes // claim.slot_bytes if claim.slot_bytes else each.slots
        return max(min(each.slots, by_memory), 0)

    left = {worker: fitting(each) for worker, each in free.items()}
    if (available := sum(left.values())) < claim.slot_count:
        return Grant(claim.serial, lacking=_describe_lack(claim, available, len(fleet)))
    # Other slots would be held on top of these for as long as the attempt runs.
    if len(claim.occupied) == claim.slot_count and Counter(claim.occupied) <= Counter(left):
        return Grant(claim.serial, claim.occupied)
    used = {worker: fleet[worker].slots - each.slots for worker, each in free.items()}
    workers = []
    for _ in range(claim.slot_count):
        worker = min(
            (worker for worker, count in left.items() if count),
            key=lambda worker: (used[worker] / fleet[worker].slots, -left[worker], worker),
        )
        workers.append(worker)
        left[worker] -= 1
        used[worker] += 1
    return Grant(claim.serial, tuple(workers))


def _describe_lack(claim: Claim, available: int, worker_count: int) -> str:
    lacking = claim.slot_count - available
    memory = f" with {format_size(claim.slot_bytes)} of memory each" if claim.slot_bytes else ""
    return (
        f"{lacking} more free slot{'s' * (lacking > 1)}{memory} ({claim.slot_count} wanted, "
        f"{available} free on {worker_count} worker{'s' * (worker_count != 1)})"
    )
