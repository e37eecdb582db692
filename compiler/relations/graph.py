"""Walking and rebuilding a graph of relations."""

from collections.abc import Callable, Sequence

from tailrace.compiler.relations.base import Relation


def inputs_first(roots: Sequence[Relation]) -> list[Relation]:
    """Every relation behind the roots, once, after its inputs."""
    ordered: dict[Relation, None] = {}

    def visit(relation: Relation) -> None:
        if relation not in ordered:
            for upstream in relation.inputs:
                visit(upstream)
            ordered[relation] = None

    for root in roots:
        visit(root)
    return list(ordered)


def transform(
    roots: Sequence[Relation], change: Callable[[Relation, Relation], Relation]
) -> list[Relation]:
    """Rebuild the graph from its tables up, keeping what is shared shared.

    `change` gets each relation over its rebuilt inputs, then as it was.
    """
    rebuilt: dict[Relation, Relation] = {}
    for original in inputs_first(roots):
        current = original.over(*(rebuilt[upstream] for upstream in original.inputs))
        rebuilt[original] = change(current, original)
    return [rebuilt[root] for root in roots]
