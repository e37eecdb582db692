"""A graph of relations as expiry sees it: the steps whose state grows, and who reads whom."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tailrace.compiler.relations import Relation, Write, inputs_first
from tailrace.compiler.relations.aggregates import GroupAggregate
from tailrace.compiler.relations.base import Retention
from tailrace.compiler.relations.joins import Join


class Steps:
    """Which relations read each one."""

    def __init__(self, sinks: Sequence[Relation]) -> None:
        self.in_order = inputs_first(sinks)
        self.readers: dict[Relation, list[Relation]] = defaultdict(list)
        for relation in self.in_order:
            for upstream in dict.fromkeys(relation.inputs):
                self.readers[upstream].append(relation)
        self.keyed_sinks = {
            sink.input.input: sink
            for sink in sinks
            if isinstance(sink, Write) and sink.table.changes and sink.table.primary_key
        }
        """By the top-N that keeps one row for each of the sink's keys."""
        relying = [each for each in sinks if isinstance(each, Write) and each.needs_unique_keys]
        self.keeping_keys_unique = {step for sink in relying for step in _last_steps(sink.input)}

    def after(self, relation: Relation) -> list[Relation]:
        """The first relations with state, and the sinks, that its rows reach."""
        return list(dict.fromkeys(self._after(relation)))

    def _after(self, relation: Relation) -> Iterator[Relation]:
        for reader in self.readers[relation]:
            if is_stateless(reader):
                yield from self._after(reader)
            else:
                yield reader

    def only_saves_work(self, step: Relation) -> bool:
        """Whether it is a DISTINCT whose rows are only tested for, so that repeats do no harm."""
        return isinstance(step, GroupAggregate) and self._may_repeat(step)

    def _may_repeat(self, step: Relation) -> bool:
        def is_unharmed(later: Relation) -> bool:
            if not isinstance(later, Join):
                return self.only_saves_work(later)
            if later.timing or any(side.updating for side in later.inputs):
                return False
            if later.kind in ("semi", "anti", "mark"):
                return step not in inputs_first(later.inputs[:1])
            return self._may_repeat(later)

        return not step.updating and all(map(is_unharmed, self.after(step)))

    def copies_rows(self, step: Relation) -> bool:
        """Whether it only stores its input's rows, so that it can forget any of them."""
        return step in self.keyed_sinks or step.memoizes


def _last_steps(relation: Relation) -> Iterator[Relation]:
    """Back to the last aggregate, window or join, which is as far as a key's uniqueness goes."""
    yield relation
    if relation.keeps_uniqueness:
        yield from _last_steps(relation.input)


def grows(relation: Relation) -> bool:
    """Whether it has state that no watermark clears."""
    return relation.retention is Retention.UNBOUNDED


def is_stateless(relation: Relation) -> bool:
    return relation.retention is Retention.NOTHING and not isinstance(relation, Write)
