"""Keeps one of the joins or aggregates that a query spells out more than once.

    SELECT ... FROM a JOIN b ... HAVING sum(x) > (SELECT sum(x) / 100 FROM a JOIN b ...)

then joins `a` and `b` once. Only operators that feed the same sinks are merged, so that adding a
sink cannot change what another one stores.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields

from tailrace.compiler.relations.aggregates import GroupAggregate
from tailrace.compiler.relations.base import Relation, inputs_first, transform
from tailrace.compiler.relations.stateless import Union
from tailrace.compiler.rules.optimiser.context import is_plain, is_regular


def merge_equal_plans(sinks: Sequence[Relation]) -> list[Relation]:
    """Have the readers of equal operators read the first of them."""
    fed: defaultdict[Relation, tuple[Relation, ...]] = defaultdict(tuple)
    for sink in sinks:
        for relation in inputs_first([sink]):
            fed[relation] += (sink,)
    firsts: dict[Hashable, Relation] = {}
    first_of: dict[Relation, Relation] = {}

    def merged(relation: Relation, original: Relation) -> Relation:
        is_stateful = is_regular(relation) or isinstance(relation, GroupAggregate)
        meaning: Hashable = relation
        if is_stateful or is_plain(relation) or isinstance(relation, Union):
            inputs = tuple(first_of[each] for each in relation.inputs)
            meaning = inputs, _settings(relation), is_stateful and fed[original]
        first = first_of[relation] = firsts.setdefault(meaning, relation)
        return first if is_stateful else relation

    return transform(sinks, merged)


def _settings(relation: Relation) -> Hashable:
    """All that says what it does with its inputs."""
    own = (each.name for each in fields(relation) if each.name not in ("inputs", "identity"))
    values = (getattr(relation, name) for name in own)
    return type(relation), *(tuple(v.items()) if isinstance(v, Mapping) else v for v in values)
