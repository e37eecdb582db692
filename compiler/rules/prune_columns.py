"""Computes and decodes only the columns that some sink depends on.

SELECT a FROM (SELECT a, f(b) AS c FROM t)    becomes    SELECT a FROM (SELECT a FROM t)
"""

from collections import defaultdict
from collections.abc import Sequence

from tailrace.compiler.relations.base import Relation, inputs_first, transform
from tailrace.compiler.scalars import Column


def prune_columns(sinks: Sequence[Relation]) -> list[Relation]:
    """Narrow each relation to the columns that its readers need."""
    needed: defaultdict[Relation, set[Column]] = defaultdict(set)
    for relation in reversed(inputs_first(sinks)):
        reads = relation.reads(needed[relation])
        for upstream in relation.inputs:
            needed[upstream].update(reads)
    return transform(sinks, lambda relation, original: relation.narrowed(needed[original]))
