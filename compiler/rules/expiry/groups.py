"""Finds the operators that must expire a key at the same moment, or not at all."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

import pyarrow as pa

from tailrace.compiler.relations.aggregates import GroupAggregate
from tailrace.compiler.relations.base import Relation, Retention, inputs_first
from tailrace.compiler.relations.joins import Join
from tailrace.compiler.relations.ranking import FinalTable
from tailrace.compiler.relations.stateless import Project, Write
from tailrace.compiler.scalars import Column, Scalar, uncast


class CannotExpire(Exception):
    """Says why an operator must keep its state, in words that follow 'because'."""


@dataclass(frozen=True)
class Group:
    """A set of operators that expire a key together."""

    key: Sequence[Column]
    """The key, as the first operator's input has it."""
    members: Mapping[Relation, Sequence[Column]]
    """Each with its own columns that hold the key."""
    anchor: Relation
    """A member whose whole key that is."""
    entries: Sequence[Relation] = ()
    """The readers of the first operator's input. Empty if that can time the keys itself."""
    retracts: bool = False
    emptied: Sequence[Relation] = field(default_factory=list)
    """Operators that need no key, since they get the members' retractions."""


class Graph:
    """The relations of a plan as expiry sees them, with the readers of each."""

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
        self.keeping_keys_unique = {
            node for sink in relying for node in _last_operators(sink.input)
        }

    def after(self, relation: Relation) -> list[Relation]:
        """The sinks and the nearest stateful relations that a relation's rows reach."""
        return list(dict.fromkeys(self._after(relation)))

    def _after(self, relation: Relation) -> Iterator[Relation]:
        for reader in self.readers[relation]:
            if _is_stateless(reader):
                yield from self._after(reader)
            else:
                yield reader

    def only_saves_work(self, node: Relation) -> bool:
        """Whether it is a DISTINCT whose rows are only tested for, so that repeats do no harm."""
        return isinstance(node, GroupAggregate) and self._may_repeat(node)

    def _may_repeat(self, node: Relation) -> bool:
        def is_unharmed(later: Relation) -> bool:
            if not isinstance(later, Join):
                return self.only_saves_work(later)
            if later.timing or any(side.updating for side in later.inputs):
                return False
            if later.kind in ("semi", "anti", "mark"):
                return node not in inputs_first(later.inputs[:1])
            return self._may_repeat(later)

        return not node.updating and all(map(is_unharmed, self.after(node)))

    def copies_rows(self, node: Relation) -> bool:
        """Whether it only stores its input's rows, so that it can forget any of them."""
        return node in self.keyed_sinks or node.memoizes


@dataclass(frozen=True)
class _Trace:
    """What a relation's columns have to do with some earlier keys."""

    copies: Mapping[Column, Column]
    """The columns that hold one of the first operator's keys, each with that key."""
    determined: Set[Column] = frozenset()
    """The columns that depend only on the key of the last stateful operator."""

    def holders(self, keys: Sequence[Column], among: Sequence[Column]) -> list[Column]:
        """For each key, a column that holds it. Keys that none of them holds are left out."""
        holder = {self.copies[column]: column for column in among if column in self.copies}
        return [holder[key] for key in keys if key in holder]


def group_of(first: Relation, graph: Graph) -> Group:
    """The group that begins at an aggregate, DISTINCT, ranking or OVER on append-only rows."""
    if not first.gives_each_key_once:
        return Group(first.state_keys, {first: first.state_keys}, first)
    members = _reached(first, graph)
    retracts = _must_retract(members, graph)
    entries = _entries(first.input, members, graph)
    origin = _Trace({key: key for key in first.state_keys})
    traces = _traces(first.input, origin, entries, members, graph)
    emptied = [each for each in members if retracts and graph.copies_rows(each)]
    members = [each for each in members if each not in emptied]

    key = first.state_keys
    for member in members:
        if member not in traces:
            raise CannotExpire("its result goes on to a step that also takes other rows")
        held = traces[member].holders(key, _candidates(member, graph))
        key = [traces[member].copies[column] for column in held]
        if sink := graph.keyed_sinks.get(member):
            if not (key and traces[member.input].determined >= set(member.state_keys)):
                raise CannotExpire(
                    f"the PRIMARY KEY of '{sink.table.name}' is not its key, so that a key which "
                    "came back would not replace its earlier rows. Group by that key itself"
                )
        elif not key:
            raise CannotExpire("its result goes on to a step that has none of its keys")

    for anchor in (each for each in members if not graph.copies_rows(each)):
        own = anchor.state_keys
        ordered = [traces[anchor].copies.get(column) for column in own]
        whole = [k for k, c in zip(ordered, own, strict=True) if k and k.type == c.type]
        if len(whole) == len(own) == len(key) and set(whole) == set(key):
            holders = {m: traces[m].holders(whole, _candidates(m, graph)) for m in members}
            is_alone = anchor is first and entries == [first]
            return Group(whole, holders, anchor, [] if is_alone else entries, retracts, emptied)
    raise CannotExpire("the steps that take its result have different keys")


def followers_of(join: Join, graph: Graph) -> dict[Relation, list[Column]]:
    """The operators that only copy a join's rows and have its key, each with its key columns."""
    keys, followers = join.state_keys, {}
    sides = {"full": (), "inner": (0, 1), "right": (1,)}.get(join.kind, (0,))
    copies = {(key.left, key.right)[port]: key.left for key in join.keys for port in sides}
    copiers = [each for each in graph.in_order if graph.copies_rows(each)]
    for node, trace in _traces(join, _Trace(copies), graph.readers[join], copiers, graph).items():
        if node in copiers:
            held = trace.holders(keys, _candidates(node, graph))
            if len(held) == len(keys):
                followers[node] = held
    return followers


def _reached(first: Relation, graph: Graph) -> list[Relation]:
    """The operators that depend on one another's results, in order."""
    found, waiting = {first}, [first]
    while waiting:
        node = waiting.pop()
        later = graph.after(node) if node.gives_each_key_once else []
        for each in later:
            if isinstance(each, FinalTable):
                raise CannotExpire("a bare SELECT holds its whole result until the input ends")
            if isinstance(each, Join) and each.grows and not graph.copies_rows(each):
                raise CannotExpire("a join takes its result, and would get a key's row twice")
        # The DISTINCT aggregates of one GROUP BY are operators side by side.
        beside = [
            each
            for each in graph.readers[first.input]
            if isinstance(each, GroupAggregate) and not each.updating and node in graph.after(each)
        ]
        new = {each for each in (*later, *beside) if each.grows} - found
        if node not in graph.keyed_sinks:
            found |= new
            waiting += new
    return [each for each in graph.in_order if each in found]


def _must_retract(members: Collection[Relation], graph: Graph) -> bool:
    """Whether expiry must retract rows: a sink with no key cannot replace them later."""
    keyless = [
        sink
        for member in members
        if member.updating and member not in graph.keyed_sinks
        for sink in graph.after(member)
        if isinstance(sink, Write)
    ]
    if keyless and any(each in graph.keyed_sinks for each in members):
        raise CannotExpire(
            f"'{keyless[0].table.name}' has no PRIMARY KEY, while another of its sinks has one"
        )
    return bool(keyless)


def _entries(rows: Relation, members: Collection[Relation], graph: Graph) -> list[Relation]:
    """The readers of `rows` that are members, or that lead only to members."""
    return [
        each
        for each in graph.readers[rows]
        if each in members or (_is_stateless(each) and set(graph.after(each)) <= set(members))
    ]


def _traces(
    start: Relation,
    trace: _Trace,
    entries: Collection[Relation],
    members: Collection[Relation],
    graph: Graph,
) -> dict[Relation, _Trace]:
    """The trace of each relation whose rows all come from `start`, through no other state."""
    traces = {start: trace}
    for relation in graph.in_order:
        passes = relation in members or _is_stateless(relation)
        passes &= start not in relation.inputs or relation in entries
        if passes and relation.inputs and all(each in traces for each in relation.inputs):
            found = _through(relation, [traces[each] for each in relation.inputs])
            if relation in members and not graph.copies_rows(relation):
                found = replace(found, determined=set(relation.state_keys))
            traces[relation] = found
    return traces


def _candidates(member: Relation, graph: Graph) -> list[Column]:
    """The columns by which it can forget rows."""
    if not graph.copies_rows(member):
        return member.state_keys
    stored = member.reads(set(member.columns))
    return [column for column in member.input.columns if column in stored]


def _last_operators(relation: Relation) -> Iterator[Relation]:
    """The relations back to the last aggregate, window or join, which makes a key unique."""
    yield relation
    if relation.keeps_uniqueness:
        yield from _last_operators(relation.input)


def _is_stateless(relation: Relation) -> bool:
    return relation.retention is Retention.NOTHING and not isinstance(relation, Write)


def _through(relation: Relation, inputs: Sequence[_Trace]) -> _Trace:
    """The trace of a relation, given that of each input."""
    first, *others = inputs
    copies = {c: k for c, k in first.copies.items() if all(t.copies.get(c) == k for t in others)}
    determined = set(first.determined).intersection(*(each.determined for each in others))
    if not isinstance(relation, Project):
        return _Trace(copies, determined)
    outputs = relation.outputs.items()
    return _Trace(
        {c: copies[v.reads[0]] for c, v in outputs if _hashes_alike(v) and v.reads[0] in copies},
        {c for c, v in outputs if not v.volatile and determined.issuperset(v.reads)},
    )


def _hashes_alike(value: Scalar) -> bool:
    """Whether it is a column, perhaps after a cast that leaves its hash as it is."""
    if not (column := uncast(value)):
        return False
    before, after = column.type, value.type
    is_time = pa.types.is_date(before) or pa.types.is_timestamp(before)
    return bool(
        before == after
        or (pa.types.is_integer(before) and pa.types.is_integer(after))
        or (is_time and pa.types.is_timestamp(after))
    )
