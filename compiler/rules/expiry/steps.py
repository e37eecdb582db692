"""A graph of relations as expiry sees it: the steps whose state grows, and who reads whom."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tailrace.compiler.relations import Project, Relation, Write, by_fingerprint, inputs_first
from tailrace.compiler.relations.aggregates import GroupAggregate
from tailrace.compiler.relations.changes import CdcMaterializer, FinalTable, Memoize, Upsert
from tailrace.compiler.relations.expiry import Hinted
from tailrace.compiler.relations.joins import Interval, Join, Lookup
from tailrace.compiler.relations.python_calls import CallPython
from tailrace.compiler.relations.ranking import Over, TopN
from tailrace.compiler.relations.windows import AssignSessions, WindowAggregate
from tailrace.compiler.scalars import Column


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
        return step in self.keyed_sinks or _remembers(step)


def _last_steps(relation: Relation) -> Iterator[Relation]:
    """Back to the last aggregate, window or join, which is as far as a key's uniqueness goes."""
    yield relation
    if isinstance(relation, Project | Over | TopN | CallPython | Memoize | Hinted):
        yield from _last_steps(relation.input)


def grows(relation: Relation) -> bool:
    """Whether it has state that no watermark clears."""
    match relation:
        case Join(timing=Interval() | Lookup()) | CallPython():
            return _remembers(relation)
        case TopN(is_local=is_local):
            return not is_local
        case Over(mode="by_time") if not relation.running:
            return relation.history_rows != 0
        case Over(mode=mode):
            return mode != "closing"
    return isinstance(relation, Join | GroupAggregate | Upsert | CdcMaterializer | Memoize)


def is_stateless(relation: Relation) -> bool:
    match relation:
        case Join(timing=Interval()) | Over() | WindowAggregate() | AssignSessions():
            return False
    return not (grows(relation) or isinstance(relation, Write | FinalTable))


def gives_each_key_once(step: Relation) -> bool:
    """Whether later steps count on it not to send a key's result twice."""
    return step.updating or isinstance(step, GroupAggregate)


def keys_of(step: Relation) -> list[Column]:
    """In the order in which its state has them. For a join, those of the left side."""
    match step:
        case GroupAggregate(keys=keys):
            return by_fingerprint(keys)
        case TopN(partitioning=by) | Over(partitioning=by):
            return list(by.keys)
        case Join():
            return [key.left for key in step.stored_keys]
    return []


def _remembers(step: Relation) -> bool:
    is_lookup = isinstance(step, Join) and isinstance(step.timing, Lookup)
    return (is_lookup or isinstance(step, CallPython | Memoize)) and step.input.updating
