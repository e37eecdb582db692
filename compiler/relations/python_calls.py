"""A call of a Python function, as a step of its own."""

from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property

from tailrace.compiler.relations.base import Project, Relation, only, pass_through
from tailrace.compiler.scalars import Column


@dataclass(frozen=True, eq=False)
class CallPython(Relation):
    passed: tuple[Column, ...]
    function: str
    arguments: tuple[Column, ...]
    guard: Column | None
    """Rows for which it is false get NULL without a call."""
    result: Column

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.passed, self.result)

    def _fingerprint(self) -> str:
        return self.input.fingerprint

    def reads(self, needed: Set[Column]) -> Set[Column]:
        used = [*self.arguments, *filter(None, [self.guard])] if self.result in needed else []
        return {*only(self.passed, needed), *used}

    def narrowed(self, needed: Set[Column]) -> Relation:
        passed = only(self.passed, needed)
        if self.result in needed:
            return replace(self, passed=passed)
        return Project(self.inputs, pass_through(passed))
