"""Names each window aggregate's state by what it holds, and merges aggregates of the same name.

Two queries that compute the same windows of the same rows then read one aggregate.
"""

from collections.abc import Sequence
from dataclasses import replace

from tailrace.compiler.relations.base import Relation, transform_each
from tailrace.compiler.relations.stateless import Project
from tailrace.compiler.relations.windows import WindowAggregate
from tailrace.compiler.scalars import digest


def name_window_state(sinks: Sequence[Relation]) -> list[Relation]:
    """Set `state_name` on each WindowAggregate, and keep one of each name."""
    by_name: dict[str, WindowAggregate] = {}

    def name(aggregate: WindowAggregate) -> Relation:
        accumulators = tuple(sorted(aggregate.accumulators, key=lambda each: each.fingerprint))
        named = replace(
            aggregate,
            keys=tuple(sorted(aggregate.keys, key=lambda key: key.fingerprint)),
            accumulators=accumulators,
            state_name=digest(aggregate.fingerprint, [each.fingerprint for each in accumulators]),
        )
        first = by_name.setdefault(named.state_name, named)
        if first.group_by != named.group_by:  # An edit may empty one GROUP BY and keep the other.
            named = replace(named, state_name=digest(named.state_name, named.group_by))
            first = by_name.setdefault(named.state_name, named)
        if first.columns == named.columns:
            return first
        same = zip(named.columns, first.columns, strict=True)
        return Project((first,), {ours: theirs.value for ours, theirs in same})

    return transform_each(sinks, WindowAggregate, name)
