"""Gives each relation its `Identity`, by which an edited script finds its state again."""

from collections.abc import Sequence
from dataclasses import replace

from tailrace.compiler.relations.base import Relation, transform


def identify(sinks: Sequence[Relation]) -> list[Relation]:
    """Set `identity` on every relation. Nothing else changes."""

    def identified(relation: Relation, _: Relation) -> Relation:
        inputs = [each.identity for each in relation.inputs if each.identity]
        return replace(relation, identity=relation.identify(inputs))

    return transform(sinks, identified)
