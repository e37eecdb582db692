"""The relation for a call of a Python function."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property

from tailrace.compiler.relations.base import Passing, Relation, Retention, only
from tailrace.compiler.relations.identity import Fingerprints, Known, after
from tailrace.compiler.relations.stateless import Project, pass_through
from tailrace.compiler.scalars import Column, digest


@dataclass(frozen=True, eq=False)
class CallPython(Passing):
    """Appends the result of a Python function to each row."""

    function: str
    arguments: tuple[Column, ...]
    guard: Column | None
    """Rows for which it is false get NULL without a call."""
    result: Column

    keeps_order = keeps_uniqueness = True

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.passed, self.result)

    @property
    def memoizes(self) -> bool:
        return self.input.updating

    @property
    def retention(self) -> Retention:
        return Retention.UNBOUNDED if self.memoizes else Retention.NOTHING

    def operation(self, known: Known) -> tuple[object, ...]:
        return ()

    def added(self, known: Known, rows: str) -> Mapping[Column, str]:
        arguments = [known(each) for each in self.arguments]
        guard, kind = self.guard and known(self.guard), str(self.result.type)
        return {self.result: digest("python", self.function, kind, arguments, guard)}

    def emitted_and_stored(self, rows: Fingerprints) -> tuple[Fingerprints, Fingerprints]:
        return rows, after([rows], "remember")

    def reads(self, needed: Set[Column]) -> Set[Column]:
        used = [*self.arguments, *filter(None, [self.guard])] if self.result in needed else []
        return {*only(self.passed, needed), *used}

    def narrowed(self, needed: Set[Column]) -> Relation:
        passed = only(self.passed, needed)
        if self.result in needed:
            return replace(self, passed=passed)
        return Project(self.inputs, pass_through(passed))
