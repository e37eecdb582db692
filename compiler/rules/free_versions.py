"""Let the versioned table of a temporal join give late versions, and be quiet.

A version that was rejected would leave every later row of its key with a stale one. So where the
order of versions is not the user's to promise, they are taken whenever they come.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tailrace.compiler.relations import Relation, Scan, inputs_first, transform
from tailrace.compiler.relations.joins import AsOf, Join
from tailrace.compiler.relations.windows import RejectLate
from tailrace.protos import plan_pb2 as pb


def free_versions(sinks: Sequence[Relation]) -> list[Relation]:
    relations = inputs_first(sinks)
    left_sides = {
        each.inputs[1]: each.inputs[0]
        for each in relations
        if isinstance(each, Join) and isinstance(each.timing, AsOf) and not each.updating
        if not each.timing.right.lag_us
    }
    # Every step that waits for a watermark has a RejectLate before it.
    guards = [each for each in relations if isinstance(each, RejectLate)]
    awaited = {scan for guard in guards if guard not in left_sides for scan in _scans(guard)}

    def is_free(scan: Scan) -> bool:
        time = scan.source.event_time
        is_only_versions = not (scan.bounded or scan in awaited or time.follows_clock)
        return bool(scan.event_time) and (time.is_unordered or is_only_versions)

    freed = {guard for guard in left_sides if all(map(is_free, _scans(guard)))}
    joined_to: defaultdict[Relation, set[str]] = defaultdict(set)
    for guard, left in left_sides.items():
        for scan in _scans(guard):
            joined_to[scan] |= {each.source.state_name for each in _scans(left)}
    strict = {scan for guard in guards if guard not in freed for scan in _scans(guard)}

    def free(relation: Relation, original: Relation) -> Relation:
        if isinstance(relation, Scan) and original in joined_to and original not in strict:
            return _advancing_when_quiet(relation, joined_to[original])
        return relation.input if original in freed else relation

    return transform(sinks, free)


def _scans(relation: Relation) -> list[Scan]:
    return [each for each in inputs_first([relation]) if isinstance(each, Scan)]


def _advancing_when_quiet(scan: Scan, joined_to: set[str]) -> Scan:
    if scan.quiet_after_us is None:
        return scan
    source = pb.Source()
    source.CopyFrom(scan.source)
    source.event_time.idle_timeout_us = scan.quiet_after_us
    source.event_time.joined_to[:] = sorted(joined_to)
    return replace(scan, source=source)
