"""Lets the versioned table of a temporal join give late versions, and be idle.

    versions -> RejectLate -> temporal join    becomes    versions -> temporal join

A version that was rejected would leave every later row of its key with a stale one. So where the
order of versions is not the user's to promise, they are taken whenever they come.
"""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from tailrace.compiler.relations.base import Relation, inputs_first, transform
from tailrace.compiler.relations.joins import AsOf, Join
from tailrace.compiler.relations.stateless import Scan
from tailrace.compiler.relations.windows import RejectLate


def accept_late_versions(sinks: Sequence[Relation]) -> list[Relation]:
    """Remove the RejectLate before each versioned table that nothing else waits for."""
    relations = inputs_first(sinks)
    left_sides = {
        each.inputs[1]: each.inputs[0]
        for each in relations
        if isinstance(each, Join) and isinstance(each.timing, AsOf) and not each.updating
        if not each.timing.right.lag_us
    }
    # Every operator that waits for a watermark has a RejectLate before it.
    roots = {guard: _roots(guard) for guard in relations if isinstance(guard, RejectLate)}
    awaited = {root for guard in roots if guard not in left_sides for root in roots[guard]}

    def is_free(root: Relation) -> bool:
        if not (isinstance(root, Scan) and root.event_time):
            return False
        time = root.source.event_time
        return time.is_unordered or not (root.bounded or root in awaited or time.follows_clock)

    freed = {guard for guard in roots if guard in left_sides and all(map(is_free, roots[guard]))}
    strict = {root for guard in roots if guard not in freed for root in roots[guard]}
    versioned = {root for guard in freed for root in roots[guard]} - strict
    joined_to: defaultdict[Relation, set[str]] = defaultdict(set)
    for guard in freed:
        behind = (each for each in inputs_first([left_sides[guard]]) if each not in versioned)
        names = {each.source.state_name for each in behind if isinstance(each, Scan)}
        for root in versioned.intersection(roots[guard]):
            joined_to[root] |= names

    def free(relation: Relation, original: Relation) -> Relation:
        if isinstance(relation, Scan) and original in joined_to:
            return _advancing_when_quiet(relation, joined_to[original])
        return relation.input if original in freed else relation

    return transform(sinks, free)


def _roots(guard: RejectLate) -> set[Relation]:
    """The tables whose rows it is the first to judge, and the guards before it."""
    seen: set[Relation] = set()
    unvisited = [guard.input]
    while unvisited:
        if (step := unvisited.pop()) not in seen:
            seen.add(step)
            unvisited += () if isinstance(step, RejectLate) else step.inputs
    return {each for each in seen if isinstance(each, Scan | RejectLate)}


def _advancing_when_quiet(scan: Scan, joined_to: set[str]) -> Scan:
    if scan.quiet_after_us is None:
        return scan
    source = deepcopy(scan.source)
    is_default = scan.quiet_after_us != source.event_time.idle_timeout_us
    source.event_time.awaits_first_record = is_default
    source.event_time.idle_timeout_us = scan.quiet_after_us
    source.event_time.joined_to[:] = sorted(joined_to)
    return replace(scan, source=source)
