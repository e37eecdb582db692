"""Steps that must forget a key at the same moment, or not at all."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tailrace.compiler.relations import Relation, Write
from tailrace.compiler.relations.aggregates import GroupAggregate
from tailrace.compiler.relations.changes import FinalTable
from tailrace.compiler.relations.joins import Join
from tailrace.compiler.rules.expiry.steps import Steps, grows, is_stateless
from tailrace.compiler.rules.expiry.tracing import Trace, through
from tailrace.compiler.scalars import Column


class CannotExpire(Exception):
    """Says why a step must keep its state, in words that follow 'because'."""


@dataclass(frozen=True)
class Group:
    """Steps that forget a key together."""

    key: Sequence[Column]
    """As the first step's input has it."""
    members: Mapping[Relation, Sequence[Column]]
    """Each with its own columns that hold the key."""
    anchor: Relation
    """A member whose whole key that is."""
    entries: Sequence[Relation] = ()
    """The readers of the first step's input. Empty if the first step can time the keys itself."""
    retracts: bool = False
    emptied: Sequence[Relation] = field(default_factory=list)
    """Steps that need no key, since they get the members' retractions."""


def group_of(first: Relation, steps: Steps) -> Group:
    """The group that begins at an aggregate, DISTINCT, ranking or OVER on append-only rows."""
    if not first.gives_each_key_once:
        return Group(first.state_keys, {first: first.state_keys}, first)
    members = _reached(first, steps)
    retracts = _must_retract(members, steps)
    entries = _entries(first.input, members, steps)
    origin = Trace({key: key for key in first.state_keys})
    traces = _traces(first.input, origin, entries, members, steps)
    emptied = [each for each in members if retracts and steps.copies_rows(each)]
    members = [each for each in members if each not in emptied]

    key = first.state_keys
    for member in members:
        if member not in traces:
            raise CannotExpire("its result goes on to a step that also takes other rows")
        held = traces[member].holders(key, _candidates(member, steps))
        key = [traces[member].copies[column] for column in held]
        if sink := steps.keyed_sinks.get(member):
            if not (key and traces[member.input].determined >= set(member.state_keys)):
                raise CannotExpire(
                    f"the PRIMARY KEY of '{sink.table.name}' is not its key, so that a key which "
                    "came back would not replace its earlier rows. Group by that key itself"
                )
        elif not key:
            raise CannotExpire("its result goes on to a step that has none of its keys")

    for anchor in (each for each in members if not steps.copies_rows(each)):
        own = anchor.state_keys
        ordered = [traces[anchor].copies.get(column) for column in own]
        whole = [k for k, c in zip(ordered, own, strict=True) if k and k.type == c.type]
        if len(whole) == len(own) == len(key) and set(whole) == set(key):
            holders = {m: traces[m].holders(whole, _candidates(m, steps)) for m in members}
            is_alone = anchor is first and entries == [first]
            return Group(whole, holders, anchor, [] if is_alone else entries, retracts, emptied)
    raise CannotExpire("the steps that take its result have different keys")


def followers_of(join: Join, steps: Steps) -> dict[Relation, list[Column]]:
    """The steps that only copy a join's rows, and have its key, each with the columns of that."""
    keys, followers = join.state_keys, {}
    sides = {"full": (), "inner": (0, 1), "right": (1,)}.get(join.kind, (0,))
    copies = {(key.left, key.right)[port]: key.left for key in join.keys for port in sides}
    copiers = [each for each in steps.in_order if steps.copies_rows(each)]
    for step, trace in _traces(join, Trace(copies), steps.readers[join], copiers, steps).items():
        if step in copiers:
            held = trace.holders(keys, _candidates(step, steps))
            if len(held) == len(keys):
                followers[step] = held
    return followers


def _reached(first: Relation, steps: Steps) -> list[Relation]:
    """The steps that count on one another's results, in order."""
    found, waiting = {first}, [first]
    while waiting:
        step = waiting.pop()
        later = steps.after(step) if step.gives_each_key_once else []
        for each in later:
            if isinstance(each, FinalTable):
                raise CannotExpire("a bare SELECT holds its whole result until the input ends")
            if isinstance(each, Join) and grows(each) and not steps.copies_rows(each):
                raise CannotExpire("a join takes its result, and would get a key's row twice")
        # The DISTINCT aggregates of one GROUP BY are steps side by side.
        beside = [
            each
            for each in steps.readers[first.input]
            if isinstance(each, GroupAggregate) and not each.updating and step in steps.after(each)
        ]
        new = {each for each in (*later, *beside) if grows(each)} - found
        if step not in steps.keyed_sinks:
            found |= new
            waiting += new
    return [each for each in steps.in_order if each in found]


def _must_retract(members: Collection[Relation], steps: Steps) -> bool:
    """A sink with no key cannot replace a row, so that must go before its key can come back."""
    keyless = [
        sink
        for member in members
        if member.updating and member not in steps.keyed_sinks
        for sink in steps.after(member)
        if isinstance(sink, Write)
    ]
    if keyless and any(each in steps.keyed_sinks for each in members):
        raise CannotExpire(
            f"'{keyless[0].table.name}' has no PRIMARY KEY, while another of its sinks has one"
        )
    return bool(keyless)


def _entries(rows: Relation, members: Collection[Relation], steps: Steps) -> list[Relation]:
    """The readers of `rows` that are members, or that lead only to members."""
    return [
        each
        for each in steps.readers[rows]
        if each in members or (is_stateless(each) and set(steps.after(each)) <= set(members))
    ]


def _traces(
    start: Relation,
    trace: Trace,
    entries: Collection[Relation],
    members: Collection[Relation],
    steps: Steps,
) -> dict[Relation, Trace]:
    """For each relation whose rows all come from `start`, with no state between but members'."""
    traces = {start: trace}
    for relation in steps.in_order:
        passes = relation in members or is_stateless(relation)
        passes &= start not in relation.inputs or relation in entries
        if passes and relation.inputs and all(each in traces for each in relation.inputs):
            found = through(relation, [traces[each] for each in relation.inputs])
            if relation in members and not steps.copies_rows(relation):
                found = replace(found, determined=set(relation.state_keys))
            traces[relation] = found
    return traces


def _candidates(member: Relation, steps: Steps) -> list[Column]:
    """The columns by which it can forget rows."""
    if not steps.copies_rows(member):
        return member.state_keys
    stored = member.reads(set(member.columns))
    return [column for column in member.input.columns if column in stored]
