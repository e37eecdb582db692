"""What the optimiser's rules share: estimates, and which relations they may reach into."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import TypeGuard, TypeVar

from tailrace.compiler.relations.aggregates import GroupAggregate
from tailrace.compiler.relations.base import Relation, inputs_first, transform
from tailrace.compiler.relations.joins import Join
from tailrace.compiler.relations.ranking import Over, TopN
from tailrace.compiler.relations.stateless import Project, pass_through
from tailrace.compiler.rules.optimiser.estimates import Estimates
from tailrace.compiler.scalars import Column, Scalar
from tailrace.compiler.scalars.conditions import is_repeatable

REWRITTEN = (Join, GroupAggregate, TopN, Over)
"""The stateful relations whose input a rule may change."""

_Kind = TypeVar("_Kind", bound=Relation)


@dataclass
class Context:
    """What a rule is given besides the graph."""

    estimates: Estimates
    closed_before: Set[str]
    """The operators into which nothing was moved in the earlier plan, by `written_as`."""
    in_order_before: Set[str]
    """The `in_order` of the earlier plan."""
    has_ttl: bool
    keeps_state: bool
    """False for a bare SELECT, which is never resumed or edited."""
    in_order: Set[str] = frozenset()
    """The fingerprints of the inner joins that `reorder_joins` has left as written."""
    _closed: set[Relation] = field(default_factory=set)

    def is_open(self, relation: Relation) -> bool:
        """Whether its reader may change its rows: it has no other, and no state to keep."""
        return relation not in self._closed

    def survey(self, sinks: Sequence[Relation]) -> None:
        """Work out which relations of a graph are open."""
        relations = inputs_first(sinks)
        readers = Counter(upstream for each in relations for upstream in each.inputs)
        self._closed = {
            each
            for each in relations
            if readers[each] > 1 or written_as(each) in self.closed_before
        }

    def transform_each(
        self,
        sinks: Sequence[Relation],
        kind: type[_Kind],
        change: Callable[[_Kind, "Context"], Relation],
    ) -> list[Relation]:
        """Rebuild the graph from its tables up, and keep `is_open` true to it meanwhile."""
        self.survey(sinks)

        def changed(relation: Relation, original: Relation) -> Relation:
            if isinstance(relation, kind):
                relation = change(relation, self)
            if original in self._closed:
                self._closed.add(relation)
            return relation

        return transform(sinks, changed)


def written_as(relation: Relation) -> str:
    """An operator's fingerprint as the script has it. Empty once a rule has `opened` it."""
    is_known = isinstance(relation, REWRITTEN) and relation.identity
    return relation.identity.stored.exact if is_known and relation.identity else ""


def opened(relation: _Kind, *inputs: Relation) -> _Kind:
    """The relation over inputs that have taken on some of its reader's work."""
    return replace(relation, inputs=inputs, identity=None)


def is_plain(relation: Relation) -> TypeGuard[Project]:
    """Whether it is a Project that may be computed for other rows, or at another place."""
    return type(relation) is Project and all(map(is_repeatable, relation.scalars))


def is_regular(relation: Relation, *kinds: str) -> TypeGuard[Join]:
    """Whether it is a join that does not go by time, and of one of these kinds if any are given."""
    if not isinstance(relation, Join):
        return False
    return relation.timing is None and (not kinds or relation.kind in kinds)


def projections(
    relation: Relation, may_enter: Callable[[Relation], bool] = lambda _: True
) -> tuple[list[Project], Relation]:
    """The plain Projects that end in a relation, first to last, and what the first one reads."""
    steps = []
    while is_plain(relation) and not relation.predicate and may_enter(relation):
        steps.append(relation)
        relation = relation.input
    return steps[::-1], relation


def values_after(steps: Sequence[Project], base: Relation) -> Mapping[Column, Scalar]:
    """The last step's columns in terms of the base's, but for those that cannot be written out."""
    values = pass_through(base.columns)
    for step in steps:
        below = Project((base,), values)
        values = {
            column: value.inline(values)
            for column, value in step.outputs.items()
            if values.keys() >= set(value.reads) and (value.column or below.can_inline(value))
        }
    return values
