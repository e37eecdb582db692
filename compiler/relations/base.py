"""The base class of relations, and the functions that walk and rebuild a graph of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Self, TypeVar

from tailrace.compiler.relations.identity import Fingerprints, Identity, Known, after
from tailrace.compiler.scalars import Column, digest

_Kind = TypeVar("_Kind", bound="Relation")


class Retention(Enum):
    """How long a relation's operator keeps state, which decides whether a TTL applies to it."""

    NOTHING = auto()
    UNTIL_WATERMARK = auto()
    UNBOUNDED = auto()


@dataclass(frozen=True)
class Expiry:
    """Whether and when an operator expires a key. The message in plan.proto explains the fields."""

    summary: str
    ttls_us: tuple[int, ...] = ()
    group: int = 0
    key: tuple[Column, ...] = ()
    retracts: bool = False
    is_unmet: bool = False
    ignores_repeats: bool = False
    resent_ports: tuple[int, ...] = ()
    is_anchor: bool = False
    """The group's LastSeen, if it has one, files its times under this operator's state."""
    right_summary: str = ""
    """For a join: the part of the summary that is about its right side."""

    @property
    def expires(self) -> bool:
        return bool(self.ttls_us or self.group)


@dataclass(frozen=True, eq=False)
class Relation(ABC):
    """A node of the logical plan.

    A subclass states its `columns`, `retention` and `operation`, and overrides the defaults below
    that do not hold for it.
    """

    inputs: tuple["Relation", ...]
    identity: Identity | None = field(default=None, kw_only=True)
    """Set by the rule `identify`."""
    expiry: Expiry | None = field(default=None, kw_only=True)
    """Set by the rule `plan_expiry`, if the script has a TTL."""

    @property
    def input(self) -> "Relation":
        """The only input of a relation that has one."""
        (only,) = self.inputs
        return only

    @property
    @abstractmethod
    def columns(self) -> tuple[Column, ...]: ...

    @property
    @abstractmethod
    def retention(self) -> Retention: ...

    def operation(self, known: Known) -> tuple[object, ...]:
        """A name, then all that decides which rows it gives. Empty if it gives its input's rows.

        State is filed under digests of this, so once released it must not change.
        """
        raise NotImplementedError(f"{type(self).__name__} states no operation.")

    def added(self, known: Known, rows: str) -> Mapping[Column, str]:
        """A fingerprint for each column that it computes, given that of its rows."""
        return {}

    def emitted_and_stored(self, rows: Fingerprints) -> tuple[Fingerprints, Fingerprints]:
        """The fingerprints of its result and of its state, which some settings set apart."""
        return rows, rows

    def identify(self, inputs: Sequence[Identity]) -> Identity:
        """Build its `Identity` from the methods above. Override it unless there is one input."""
        (before,) = inputs
        known = before.outputs.__getitem__
        operation = self.operation(known)
        own = after([before.rows], *operation) if operation else before.rows
        rows, stored = self.emitted_and_stored(own)
        outputs = {**before.outputs, **self.added(known, rows.unfiltered)}
        return Identity(rows, stored, [before.outputs], {c: outputs[c] for c in self.columns})

    def _fingerprint(self) -> str:
        """Compute `fingerprint`. Overridden without one input, or to keep a released digest."""
        if operation := self.operation(lambda column: column.fingerprint):
            return digest(operation[0], self.input.fingerprint, *operation[1:])
        return self.input.fingerprint

    @cached_property
    def fingerprint(self) -> str:
        """A digest of which rows there are, whatever columns have been computed for them."""
        return self._fingerprint()

    @cached_property
    def depth(self) -> int:
        """The number of relations on the longest path from a table to this one."""
        return 1 + max((relation.depth for relation in self.inputs), default=0)

    @cached_property
    def routes(self) -> int:
        """The number of paths from tables to this relation."""
        return sum(relation.routes for relation in self.inputs) or 1

    @cached_property
    def bounded(self) -> bool:
        """Whether its rows come to an end."""
        return all(relation.bounded for relation in self.inputs)

    @cached_property
    def retractions(self) -> str | None:
        """What makes it retract rows, in a user's words. None if it is append-only."""
        causes = (relation.retractions for relation in self.inputs)
        return next(filter(None, causes), None) or self._own_retractions()

    @property
    def updating(self) -> bool:
        """Whether it can retract rows."""
        return self.retractions is not None

    @property
    def grows(self) -> bool:
        """Whether it has state that no watermark clears."""
        return self.retention is Retention.UNBOUNDED

    def _own_retractions(self) -> str | None:
        """Why it retracts rows even if its inputs do not, in words that follow 'because of'."""
        return None

    @property
    def state_keys(self) -> list[Column]:
        """The keys that a TTL may forget, in the order in which its state has them."""
        return []

    @property
    def gives_each_key_once(self) -> bool:
        """Whether later operators count on it not to send a key's result twice."""
        return self.updating

    @property
    def memoizes(self) -> bool:
        """Whether it stores each input row, only to give its retraction the same results."""
        return False

    @property
    def keeps_order(self) -> bool:
        """Whether it passes on new rows in the order of their split."""
        return False

    @property
    def keeps_uniqueness(self) -> bool:
        """Whether it gives each input row at most once, so that unique columns stay unique."""
        return False

    def is_unique(self, columns: Set[Column]) -> bool:
        """Whether no two rows can be equal in these columns. False where that cannot be proved."""
        return self.keeps_uniqueness and self.input.is_unique(columns)

    def reads(self, needed: Set[Column]) -> Set[Column]:
        """The input columns that it takes to give the `needed` ones."""
        return needed

    def narrowed(self, needed: Set[Column]) -> "Relation":
        """This relation without the work that no `needed` column calls for."""
        return self

    def over(self, *inputs: "Relation") -> Self:
        """The same relation over other inputs."""
        return self if inputs == self.inputs else replace(self, inputs=inputs)


@dataclass(frozen=True, eq=False)
class Passing(Relation):
    """A relation that passes on columns of its input. Pruning drops those that nothing reads."""

    passed: tuple[Column, ...]

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.passed

    def narrowed(self, needed: Set[Column]) -> Relation:
        return replace(self, passed=only(self.passed, needed))


def only(columns: Iterable[Column], needed: Set[Column]) -> tuple[Column, ...]:
    """The columns that are among the `needed` ones, in their order."""
    return tuple(column for column in columns if column in needed)


def by_fingerprint(columns: Iterable[Column]) -> list[Column]:
    """Sort columns, without repeats, in an order that the spelling of a query does not change."""
    return sorted(set(columns), key=lambda column: column.fingerprint)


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
    """Rebuild the graph from its tables up. A relation that is shared stays shared.

    `change` gets each relation over its rebuilt inputs, then as it was.
    """
    rebuilt: dict[Relation, Relation] = {}
    for original in inputs_first(roots):
        current = original.over(*(rebuilt[upstream] for upstream in original.inputs))
        rebuilt[original] = change(current, original)
    return [rebuilt[root] for root in roots]


def transform_each(
    roots: Sequence[Relation], kind: type[_Kind], change: Callable[[_Kind], Relation]
) -> list[Relation]:
    """Rebuild the graph, with what `change` returns in place of each relation of one kind."""
    return transform(roots, lambda each, _: change(each) if isinstance(each, kind) else each)
