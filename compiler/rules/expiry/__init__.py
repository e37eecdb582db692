"""Decides for each stateful operator whether a TTL expires its state, and records why not.

Each such relation gets an `Expiry`, and `Hinted` relations are removed. Operators that must expire
a key together, but are shuffled by different keys, get a `LastSeen` before them. docs/expiry.md has
the rule.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tailrace.compiler.errors import SqlError
from tailrace.compiler.relations.base import Expiry, Relation, inputs_first, only, transform
from tailrace.compiler.relations.expiry import Hinted, LastSeen, TableTtl
from tailrace.compiler.relations.joins import Join
from tailrace.compiler.relations.stateless import Scan
from tailrace.compiler.rules.expiry.groups import CannotExpire, Graph, Group, followers_of, group_of
from tailrace.compiler.scalars import Column
from tailrace.dataflow.plan.descriptions import describe_duration
from tailrace.dataflow.plan.queries import CONSTANTS

_NO_TTL = "no TTL is set for its rows"
# The sides of a join whose rows are in the result for having a match, or for having none.
_COUNTING_PORTS = {"inner": (), "right": (1,), "full": (0, 1)}


@dataclass(frozen=True)
class _Lifetime:
    """How long the next stateful operator may keep some rows."""

    ttl_us: float = math.inf
    why_for_ever: str = _NO_TTL
    asked_by: tuple[TableTtl, ...] = ()
    """The hints and options that are refused if that operator cannot expire."""
    unhinted: "_Lifetime | None" = None
    is_resent: bool = False
    """A row comes again only to keep its key alive."""
    had_ttl: bool = False
    """The operator before expires, so the user expects this one to."""

    @property
    def afterwards(self) -> "_Lifetime":
        """The lifetime for later operators: a hint holds for one, and an option for all."""
        return replace(self.unhinted or self, asked_by=(), is_resent=False)


def plan_expiry(
    sinks: Sequence[Relation], default_us: int, tables: Mapping[str, TableTtl]
) -> Sequence[Relation]:
    """Set each relation's `expiry`. `tables` has each table's state_ttl, by lower-case name."""
    graph = Graph(sinks)
    if not (default_us or tables or any(isinstance(each, Hinted) for each in graph.in_order)):
        return sinks
    planner = _Planner(graph, default_us, tables)
    for relation in graph.in_order:
        planner.visit(relation)
    return transform(sinks, planner.rebuilt)


class _Planner:
    def __init__(self, graph: Graph, default_us: int, tables: Mapping[str, TableTtl]) -> None:
        self._graph, self._default_us, self._tables = graph, default_us, tables
        self._lives: dict[Relation, _Lifetime] = {}
        self._decided: dict[Relation, Expiry] = {}
        self._group_count = 0
        self._timers: dict[Relation, LastSeen] = {}
        """By each relation that is to read through one."""
        self._rebuilt_timers: dict[Relation, Relation] = {}

    def visit(self, relation: Relation) -> None:
        """Decide a relation's expiry. Its inputs must have been visited."""
        lives = [self._lives[each] for each in relation.inputs]
        if not relation.grows:
            self._lives[relation] = self._passed_on(relation, lives)
            return
        if relation not in self._decided:
            if isinstance(relation, Join) and len(lives) == 2:
                self._decide_join(relation, lives)
            else:
                self._decide(relation, lives[0])
        # A pair lives no longer than either of its rows.
        life = min((each.afterwards for each in lives), key=lambda each: each.ttl_us)
        if relation.updating:
            why = f"its rows can be retracted by {relation.retractions}"
            life = _Lifetime(why_for_ever=why, had_ttl=self._decided[relation].expires)
        elif relation.gives_each_key_once and not self._decided[relation].expires:
            life = _Lifetime(why_for_ever="the DISTINCT before it would not send its rows again")
        elif self._decided[relation].ignores_repeats:
            # The last row that it passed on may be most of a TTL older than the last that it got.
            life = replace(life, ttl_us=2 * life.ttl_us, is_resent=True)
        self._lives[relation] = life

    def rebuilt(self, relation: Relation, original: Relation) -> Relation:
        if timer := self._timers.get(original):
            own = self._rebuilt_timers.setdefault(timer, timer.over(relation.input))
            relation = relation.over(own)
        if isinstance(relation, Hinted):
            return relation.input
        expiry = self._decided.get(original)
        return replace(relation, expiry=expiry) if expiry else relation

    def _passed_on(self, relation: Relation, lives: Sequence[_Lifetime]) -> _Lifetime:
        match relation:
            case Scan():
                return self._of_table(relation)
            case Hinted(hint=TableTtl() as hint):
                if relation.updating:
                    _refuse([hint] if hint.ttl_us else [], lives[0].why_for_ever)
                    return lives[0]
                return replace(_asked(hint), unhinted=lives[0].afterwards)
        pick = min if isinstance(relation, Join) else max
        life = pick(lives, key=lambda each: each.ttl_us)
        later = pick((each.afterwards for each in lives), key=lambda each: each.ttl_us)
        asked_by = dict.fromkeys(asker for each in lives for asker in each.asked_by)
        return replace(life, asked_by=tuple(asked_by), unhinted=later)

    def _of_table(self, scan: Scan) -> _Lifetime:
        option = self._tables.get(scan.source.table.name.lower())
        if scan.updating:
            why = f"its rows can be retracted by {scan.retractions}"
            _refuse([option] if option and option.ttl_us else [], why)
            return _Lifetime(why_for_ever=why)
        return _asked(option) if option else _Lifetime(self._default_us or math.inf)

    def _decide(self, node: Relation, life: _Lifetime) -> None:
        try:
            if life.ttl_us == math.inf:
                raise CannotExpire(life.why_for_ever)
            if not node.state_keys:
                raise CannotExpire("it has no key")
            if node in self._graph.keeping_keys_unique:
                raise CannotExpire("its sink only appends, and would get a PRIMARY KEY twice")
            if self._graph.only_saves_work(node):
                self._decided[node] = _resending(node, int(life.ttl_us))
            else:
                self._expire(node, group_of(node, self._graph), int(life.ttl_us))
        except CannotExpire as reason:
            _refuse(life.asked_by, str(reason))
            is_unmet = (life.ttl_us < math.inf or life.had_ttl) and bool(node.state_keys)
            self._decided[node] = Expiry(f"never expires, because {reason}", is_unmet=is_unmet)

    def _expire(self, first: Relation, group: Group, ttl_us: int) -> None:
        number = self._next_group() if len(group.members) > 1 else 0
        for member, key in group.members.items():
            retracts = group.retracts and member.updating
            summary = _forgets(key, ttl_us) + ", and retracts its rows" * retracts
            is_timer = member is first and not group.entries
            self._decided[member] = Expiry(
                summary,
                ttls_us=(ttl_us,) if is_timer else (),
                group=number,
                key=() if is_timer else tuple(key),
                retracts=retracts,
                is_anchor=member is group.anchor,
            )
        for node in group.emptied:
            self._decided[node] = Expiry("forgets a row when expiry retracts it")
        if group.entries:
            read = {c for each in group.entries for c in each.reads(set(each.columns))}
            expiry = Expiry(_forgets(group.key, ttl_us), (ttl_us,), number)
            timer = LastSeen(
                first.inputs, only(first.input.columns, read), tuple(group.key), expiry=expiry
            )
            self._timers |= dict.fromkeys(group.entries, timer)

    def _decide_join(self, join: Join, lives: Sequence[_Lifetime]) -> None:
        reasons = [_why_side_stays(join, port, life) for port, life in enumerate(lives)]
        for life, reason in zip(lives, reasons, strict=True):
            _refuse(life.asked_by if reason else (), reason)
        ttls_us = [0 if why else int(life.ttl_us) for life, why in zip(lives, reasons, strict=True)]
        left, right = (
            f"never expires, because {why}" if why else _forgets(join.state_keys, ttl_us)
            for why, ttl_us in zip(reasons, ttls_us, strict=True)
        )
        summary = left if left == right else f"on the left {left}; on the right {right}"
        is_unmet = any(
            why and life.ttl_us < math.inf and not _is_reference(join, port)
            for port, (life, why) in enumerate(zip(lives, reasons, strict=True))
        )
        # Its rows for a key are final once it has no row that a later one could change.
        counting = _COUNTING_PORTS.get(join.kind, (0,))
        is_final = join.updating and any(ttls_us) and all(ttls_us[port] for port in counting)
        followers = followers_of(join, self._graph) if is_final else {}
        number = self._next_group() if followers else 0
        self._decided[join] = Expiry(
            summary,
            tuple(ttls_us) if any(ttls_us) else (),
            number,
            is_unmet=is_unmet,
            resent_ports=tuple(port for port, life in enumerate(lives) if life.is_resent),
            right_summary=right,
        )
        for node, key in followers.items():
            self._decided[node] = Expiry(_forgets(key, max(ttls_us)), (), number, tuple(key))

    def _next_group(self) -> int:
        self._group_count += 1
        return self._group_count


def _why_side_stays(join: Join, port: int, life: _Lifetime) -> str:
    """Why one side of a join cannot expire. Empty if it can."""
    other = join.inputs[1 - port]
    if life.ttl_us == math.inf:
        return life.why_for_ever
    if not join.keys:
        return "the join has no equality"
    if join.timing and join.updating:
        return "a retracted row must meet the version that it had"
    if join.timing and port == 0:  # Its rows go when the watermark passes them.
        return ""
    if other.updating and 1 - port in _COUNTING_PORTS.get(join.kind, (0,)):
        return "a row that the other side retracts must meet the matches that it had"
    if life.asked_by:
        return ""
    if other.updating:
        return "the other side retracts rows, and their pairs would stay in the result"
    return "it holds a table that is read only once" if _is_reference(join, port) else ""


def _is_reference(join: Join, port: int) -> bool:
    """Whether a side has all its rows from the start, while those of the other keep coming."""
    side, other = join.inputs[port], join.inputs[1 - port]
    scans = (each for each in inputs_first([side]) if isinstance(each, Scan))
    is_constant = all(scan.source.table.name == CONSTANTS for scan in scans)
    return is_constant or (side.bounded and not other.bounded)


def _resending(node: Relation, ttl_us: int) -> Expiry:
    """The expiry of a DISTINCT that lets a repeat through, so that a join keeps its key."""
    names, half_us = ", ".join(key.name for key in node.state_keys), max(ttl_us // 2, 1)
    summary = f"forgets each ({names}) {describe_duration(half_us)} after it sent it"
    return Expiry(summary, (half_us,), ignores_repeats=True)


def _asked(ttl: TableTtl) -> _Lifetime:
    if ttl.ttl_us:
        return _Lifetime(ttl.ttl_us, asked_by=(ttl,))
    return _Lifetime(why_for_ever=f"the TTL of '{ttl.table}' is 'never'")


def _forgets(key: Sequence[Column], ttl_us: int) -> str:
    names = ", ".join(column.name for column in key)
    return f"forgets each ({names}) that is silent for {describe_duration(ttl_us)}"


def _refuse(asked_by: Sequence[TableTtl], reason: str) -> None:
    for ttl in asked_by:
        raise SqlError(
            f"An operator that stores the rows of '{ttl.table}' cannot expire, because {reason}.",
            ttl.at,
            "Remove this TTL, or bound the state by event time with a window or an interval join. "
            "SET state_ttl expires only the operators that can, and tailrace explain lists them.",
        )
