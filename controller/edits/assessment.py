"""Says what an edit does to the sinks and to a checkpoint's state, in the script's names."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from tailrace.controller.edits.backfills import why_no_history
from tailrace.controller.edits.corrections import CorrectionPlan, plan_corrections
from tailrace.controller.edits.plan_graph import PlanGraph
from tailrace.controller.edits.state_matching import Matching, Origin
from tailrace.controller.edits.waiting import Waits
from tailrace.dataflow.plan.queries import fields_of
from tailrace.protos.plan_pb2 import Node, Plan

_WRITE_ELSEWHERE = "A new sink with history = 'true' would get each row once."


@dataclass(frozen=True)
class Edit:
    """What an edit keeps, starts and drops, as lines for a user. Sinks are listed first."""

    plan: Plan
    """The plan to run."""
    kept: list[str]
    new: list[str]
    dropped: list[str]
    losses: list[str]
    """What needs --allow-state-loss: for each, what the sinks would see, and then why."""
    backfill: Plan | None = None
    """The part of `plan` that a backfill is to compute first."""
    could_backfill: bool = False
    """Whether --backfill, which was not given, would avoid some of the losses."""
    could_skip_backfill: bool = False
    """Whether nothing would be lost without --backfill, which was given."""

    def lose_history(self, gaps: Iterable[str]) -> None:
        """Add to the losses that the backfill will not get all of its sources' history."""
        assert self.backfill is not None
        fed = PlanGraph(self.plan).sinks_of
        tables = _listed(sorted({name for node in self.backfill.nodes for name in fed[node.id]}))
        self.losses.extend(f"{tables} would not reflect all that was read. {gap}" for gap in gaps)


class Assessment:
    """Puts a matching and its corrections into words."""

    def __init__(self, matching: Matching, *, may_backfill: bool = False) -> None:
        self._may_backfill = may_backfill
        self._matching, self._old, self._new = matching, matching.old, matching.new
        self._edit = Edit(matching.new.plan, [], [], [], [])
        self._corrections = list(plan_corrections(matching))
        self._losses: dict[str, str] = {}
        """The cause of each thing that would happen to some tables."""
        self._affected: set[str] = set()
        """The names of the tables that those are about."""
        self._present_names = {old: new for new, old in matching.earlier_names.items()}
        self._retracted = self._sinks_with(lambda each: each.retracted)

    def edit(self) -> Edit:
        origins = {origin.node.id for origin in self._matching.origins.values()}
        for node in (*self._new.sources, *self._new.stateful):
            self._describe_kept_or_new(node)
        heirs = {node.state.fingerprint for node in self._old.stateful if node.is_backfilled}
        read = {node.source.state_name for node in self._new.sources}
        for node in (*self._old.sources, *self._old.stateful):
            is_rebuilt = node.HasField("state") and node.state.fingerprint in heirs
            goes_on = node.id in origins or node.source.state_name in read or is_rebuilt
            if not goes_on or (node.is_backfilled and node.id not in origins):
                self._describe_dropped(node)
        for correction in self._corrections:
            self._describe_uncorrected(correction)
        for sink in self._new.sinks:
            self._describe_appended(sink)
            self._describe_expired(sink)
        self._describe_sinks()
        self._edit.losses.extend(f"{effect}. {cause}" for effect, cause in self._losses.items())
        return self._edit

    def _describe_kept_or_new(self, node: Node) -> None:
        matching, edit, tables = self._matching, self._edit, self._new.sinks_of[node.id]
        what = _title(self._new, node)
        origin = matching.origins.get(node.id)
        if origin and origin.node.is_backfilled and not origin.node.source.is_replayed:
            rebuilt = f", computed from the history of {_sources(self._new, node)}"
            edit.new.append(what + rebuilt * node.HasField("state"))
        elif origin:
            edit.kept.append(what + ", carried across a changed filter" * origin.is_carried)
            edit.dropped.extend(_unused_parts(matching, origin))
            if gaps := _listed(column.name for column in matching.gaps(node, origin)):
                edit.new.append(f"{gaps} in {what}, NULL in the rows so far")
                effect = f"would get NULL for any use of {gaps} from the rows read so far"
                cause = f"The {_operator(node)} did not store {gaps}."
                self._lose(tables - matching.unchanged_sinks() or tables, effect, cause)
            if (name := matching.changed_function(node)) and matching.has_rows(self._new, node):
                cause = "Their rows come from a changelog table with no PRIMARY KEY."
                self._lose(tables, f"would keep the results of the earlier code of {name}", cause)
        elif not matching.has_rows(self._new, node):
            edit.new.append(what)
        elif table := node.state.spec.copied_table:
            edit.new.append(f"{what}, filled by a new snapshot")
            effect = f"would lack the rows from {table} until a new snapshot of it has been read"
            cause = f"The new SQL needs more of {table} than was stored."
            self._lose(tables, effect, cause + self._why_no_backfill(node))
        elif matching.can_rebuild(node):
            edit.new.append(f"{what}, computed from the state that is kept")
        else:
            edit.new.append(f"{what}, which starts empty")
            if (sink := self._new.keyed_sinks.get(node.id)) is None or sink.id in matching.sinks:
                cause = self._why_empty(node) + self._why_no_backfill(node)
                self._lose(tables, partial(self._effect_of_empty, node), cause)

    def _why_no_backfill(self, node: Node) -> str:
        if not self._may_backfill:
            return ""
        behind = self._new.sources_of[node.id]
        sources = (each.source for each in self._new.sources if each.source.state_name in behind)
        reasons = filter(None, (why_no_history(each, self._new.plan) for each in sources))
        shared = "A table that it reads also feeds state that no backfill can compute."
        return f" {' '.join(reasons) or shared}"

    def _effect_of_empty(self, node: Node, table: str) -> str:
        """What a sink would see because a node before it starts empty."""
        sources = _sources(self._new, node)
        sink = next(each for each in self._new.sinks if each.sink.table.name == table)
        if table in self._retracted and self._starts_from_nothing(sink):
            return f"would be emptied, and then reflect only what is read from {sources} afterwards"
        if sink.id not in self._matching.sinks or table in self._retracted:
            return f"would not reflect all that has been read from {sources} so far"
        if node.state.spec.awaits_watermark:
            return f"would miss the rows of {sources} that wait for a window or the watermark"
        return f"would get new rows as if nothing had been read from {sources} so far"

    def _starts_from_nothing(self, node: Node) -> bool:
        """Whether no state that is kept gives the node any rows."""
        matching = self._matching
        if node.id in matching.origins and node.id not in self._new.keyed_sinks:
            return False
        if node.HasField("state") and not matching.can_rebuild(node):
            return True
        return all(self._starts_from_nothing(each.root) for each in self._new.all_routes(node))

    def _why_empty(self, node: Node) -> str:
        matching, alike = self._matching, self._matching.alike(node)
        what = "GROUP BY" if node.state.group_by else _operator(node)
        lacks_columns = any(each.reads_incomplete_columns for each in self._new.all_routes(node))
        if lacks_columns or any(each.state.fingerprint == node.state.fingerprint for each in alike):
            return f"The {what} needs columns, aggregates or ranks that were not stored."
        if (keep_state := matching.keep_state) and alike:
            return f"--keep-state finds no single earlier {what} that differs only in a filter."
        if alike:
            return (
                f"A filter before the {what} has changed. On append-only input, --keep-state "
                "keeps the rows that the earlier filter let through."
            )
        cause = f"The {what} is new or changed, and cannot be computed from the stored state."
        return cause + " --keep-state allows only a filter on append-only input." * keep_state

    def _describe_dropped(self, node: Node) -> None:
        matching, old, what = self._matching, self._old, _title(self._old, node)
        routes, tables = old.all_routes(node), old.sinks_of[node.id]
        written = {self._present_names[name] for name in tables & self._present_names.keys()}
        # What it was made from is either kept, or reported by itself.
        is_derived = node.updating and routes and all(map(matching.can_replay, routes))
        is_spare = not written and (node.id in old.keyed_sinks or matching.has_kept_twin(node))
        if not matching.has_rows(old, node):
            self._edit.dropped.append(f"{what}, from which nothing has been read")
            return
        if is_derived or is_spare:
            self._edit.dropped.append(f"{what}, which is no longer needed")
            return
        self._edit.dropped.append(what)
        if self._may_backfill and not _read_again_as(matching, node):
            return  # The sinks come to hold what the new SQL gives, which is what was asked for.
        if node.HasField("source"):
            origin, cause = node.source.table.name, _why_positions_go(matching, node)
        elif (written or tables) <= self._affected:  # Their loss has a cause that says more.
            return
        else:
            origin = f"the {node.state.spec.label}"
            cause = f"The {_operator(node)} is gone, and would start empty if it came back."

        def effect(table: str) -> str:
            if table in self._retracted:
                return f"would lose the rows that came from {origin}"
            return f"would keep the rows written so far, but get no more from {origin}"

        self._lose(written or tables, effect, cause)

    def _describe_uncorrected(self, correction: CorrectionPlan) -> None:
        """Report the rows that a correction cannot retract, or cannot send."""
        tables = self._new.sinks_of[correction.node.id]
        sources = _sources(self._new, correction.node)
        if correction.is_stale:
            cause = f"They came from {sources} and were not stored, so they cannot be retracted."
            if correction.has_new_key:
                cause = "The table's PRIMARY KEY has changed, or it is now append-only."
            self._lose(tables, "would keep the earlier SQL's rows beside the new ones", cause)
        if correction.is_partial:
            effect = "would get only the rows that change from now on"
            if correction.retracted:
                effect = "would lose the rows written so far, and get each back only if it changes"
            self._lose(tables, effect, f"The new SQL needs more of {sources} than was stored.")

    def _describe_expired(self, sink: Node) -> None:
        """Report the rows that a sink with no key holds, and that a backfill would send again."""
        matching, earlier = self._matching, self._matching.sinks.get(sink.id)
        if earlier is None or sink.sink.table.primary_key:
            return
        kept = {origin.node.id for origin in matching.origins.values()}
        roots = [each.root for each in self._old.routes(earlier, 0) if each.retracts]
        if any(matching.is_backfilled(each.root) for each in self._new.routes(sink, 0)) and any(
            each.id not in kept and matching.has_rows(self._old, each) and _forgets(self._old, each)
            for each in roots
        ):
            cause = (
                "They cannot be retracted. A sink with a PRIMARY KEY, or a new one, avoids that."
            )
            self._lose({sink.sink.table.name}, "would have twice any rows that have expired", cause)

    def _describe_appended(self, sink: Node) -> None:
        """Report where a sink's rows that are never retracted will not be the new SQL's."""
        matching, tables = self._matching, {sink.sink.table.name}
        unspooled = [each for each in matching.unspooled_routes(sink, 0) if not each.retracts]
        missed = [each.root for each in unspooled if matching.has_rows(self._new, each.root)]
        if (earlier := matching.sinks.get(sink.id)) is None:
            if missed and (sink.sink.table.wants_history or (sink.updating and self._may_backfill)):
                cause = "Those rows were not stored." + self._why_no_backfill(missed[0])
                self._lose(tables, f"would lack the history of {_sources(self._new, sink)}", cause)
            return
        if not (self._may_backfill and matching.has_rows(self._old, earlier)):
            return
        appended = [each.root for each in self._old.routes(earlier, 0) if not each.retracts]
        if appended and all(each.retracts for each in self._new.routes(sink, 0)):
            cause = "They were written as final, so they cannot be retracted. Write elsewhere."
            self._lose(tables, "would keep the earlier SQL's rows beside the new ones", cause)
        elif missed and not appended:
            cause = "Those rows were not stored." + self._why_no_backfill(missed[0])
            self._lose(tables, f"would lack the history of {_sources(self._new, sink)}", cause)
        elif missed:
            self._describe_waiting(tables, appended, missed)
        self._describe_replaced(sink, appended)

    def _describe_waiting(self, tables: set[str], earlier: list[Node], roots: list[Node]) -> None:
        """Report the rows that lie between what two queries have emitted at the same watermark."""
        before = Waits.before(self._old, earlier, self._matching.ended)
        after = Waits.before(self._new, roots, self._matching.ended)
        if before.holds_groups_beyond(after):
            effect = "would miss the rows of the windows that are open"
            cause = "The new SQL's windows for some of those rows have closed."
        elif before.holds_rows_beyond(after):
            effect = "would miss the latest rows, which wait for the watermark"
            cause = "The earlier SQL makes them wait longer."
        elif after.holds_rows_beyond(before):
            effect, cause = "would get the latest rows again", "The new SQL makes them wait longer."
        elif before.watermarks and after.watermarks and before.watermarks != after.watermarks:
            effect = "could miss the latest rows, or get them again"
            cause = "The new SQL waits for other watermarks, which may be ahead or behind."
        else:
            return
        self._lose(tables, effect, f"{cause} {_WRITE_ELSEWHERE}")

    def _describe_replaced(self, sink: Node, appended: list[Node]) -> None:
        """Report a source that takes another's place, since it may well have the same rows."""
        old, new, tables = self._old, self._new, {sink.sink.table.name}
        read = {node.source.state_name for node in old.sources if not node.is_backfilled}
        had = {name for each in appended for name in old.sources_of[each.id]}
        if tables <= self._affected or had & self._matching.started <= new.sources_of[sink.id]:
            return
        for route in new.routes(sink, 0):
            if not (route.retracts or new.sources_of[route.root.id] & read):
                effect = f"would keep its rows, and get all those of {_sources(new, route.root)}"
                cause = (
                    "That is read from its start, so rows that the earlier source had come twice."
                )
                self._lose(tables, effect, f"{cause} {_WRITE_ELSEWHERE}")

    def _describe_sinks(self) -> None:
        edit, corrected = self._edit, self._sinks_with(lambda each: each.retracted or each.sent)
        corrected |= {n.sink.table.name for n in self._new.sinks if self._matching.spools_of(n)}
        kept, new = [], []
        for node in self._new.sinks:
            name = node.sink.table.name
            if node.id not in self._matching.sinks:
                whole = "the whole result so far, and then its changes"
                rows = whole if node.updating and name in corrected else "rows from now on"
                if self._matching.spools_of(node):
                    rows = whole if node.updating else "its history, and then the rows that follow"
                elif self._may_backfill and not (node.updating or node.sink.table.wants_history):
                    is_read = self._matching.has_rows(self._new, node)
                    rows += ". For the earlier ones, give it history = 'true'" * is_read
                new.append(f"table {name}, which gets {rows}")
            elif name not in self._affected:
                replaced = "where any rows that differ from the new SQL's are replaced"
                if not all(each.retracts for each in self._matching.unspooled_routes(node, 0)):
                    replaced += ", but for those from an append-only branch"
                kept.append(f"table {name}, {replaced if name in corrected else 'whose rows stay'}")
        names = (node.sink.table.name for node in self._old.sinks)
        removed = [name for name in names if name not in self._present_names]
        edit.kept[:0], edit.new[:0] = kept, new
        edit.dropped[:0] = [f"table {name}, whose rows are left where they are" for name in removed]

    def _sinks_with(self, test: Callable[[CorrectionPlan], object]) -> set[str]:
        """The names of the tables that are reached by a correction which passes the test."""
        chosen = filter(test, self._corrections)
        return {name for each in chosen for name in self._new.sinks_of[each.node.id]}

    def _lose(self, tables: set[str], effect: str | Callable[[str], str], cause: str) -> None:
        """Note a loss. Its effect may depend on the table, and tables with the same go together."""
        self._affected |= tables
        effects = {table: effect(table) if callable(effect) else effect for table in sorted(tables)}
        for text in effects.values():
            alike = _listed(table for table in effects if effects[table] == text)
            self._losses.setdefault(f"{alike} {text}", cause)


def _why_positions_go(matching: Matching, earlier: Node) -> str:
    name = earlier.source.table.name
    lost = f"The read positions of {name} would be lost"
    if other := _read_again_as(matching, earlier):
        return (
            f"{lost}, and its data read again as {other}. To keep them, leave the "
            f"table's name and add CREATE VIEW {other} AS SELECT * FROM {name}"
        )
    return f"{lost}: the new SQL does not read it, or reads other data under its name."


def _read_again_as(matching: Matching, earlier: Node) -> str | None:
    """The new name of a table that was only renamed."""
    table, known = (
        earlier.source.table,
        {n.source.state_name for n in matching.old.sources if not n.is_backfilled},
    )
    for source in (n.source for n in matching.new.sources if n.source.state_name not in known):
        if (source.table.connector, source.table.options) == (table.connector, table.options):
            return source.table.name
    return None


def _forgets(graph: PlanGraph, node: Node) -> bool:
    """Whether a TTL makes the node forget rows that it has emitted, with no retraction."""
    expiry = node.state.expiry
    has_ttl = any(expiry.ttl_us) or expiry.group or graph.plan.state_ttl_us
    return bool(has_ttl) and not expiry.retracts


def _unused_parts(matching: Matching, origin: Origin) -> Iterator[str]:
    """Name the stored columns that an edit drops, once for all the nodes with this origin."""
    heirs = [each for each in matching.origins.values() if each.node is origin.node]
    if heirs[0] is not origin or not all(each.inputs for each in heirs):
        return
    old, earlier = matching.old, origin.node
    results = [field.name for field in fields_of(earlier)][::-1][: len(earlier.state.results)][::-1]
    names = [name for n, name in enumerate(results) if all(n not in e.results for e in heirs)]
    if not earlier.state.spec.HasField("groups"):
        for port, feeder in enumerate(old.feeders(earlier)):
            stored = fields_of(feeder)[: len(earlier.state.inputs[port].fingerprints)]
            used = {place for each in heirs for place in each.inputs[port]}
            names += [field.name for place, field in enumerate(stored) if place not in used]
    if names:
        yield f"{_listed(names)}, no longer used in {_title(old, earlier)}"


def _title(graph: PlanGraph, node: Node) -> str:
    if node.HasField("source"):
        return f"the read positions of {node.source.table.name}"
    tables = _listed(sorted(graph.sinks_of[node.id]))
    if node.id in graph.keyed_sinks:
        return f"the row of each PRIMARY KEY of {tables}"
    return f"the {_operator(node)} for {tables}"


def _operator(node: Node) -> str:
    state = node.state
    return f"{state.spec.label} ({state.spec.groups.holds or state.description})"


def _sources(graph: PlanGraph, node: Node) -> str:
    sources, feeding = (each.source for each in graph.sources), graph.sources_of[node.id]
    return _listed(sorted({each.table.name for each in sources if each.state_name in feeding}))


def _listed(names: Iterable[str]) -> str:
    """Join names as in "a, b and c"."""
    names = list(names)
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
