"""What changed SQL would do to a checkpoint's state and to the sinks, in a user's words."""

from collections.abc import Iterator
from dataclasses import dataclass

from tailrace.controller.edits.corrections import CorrectionPlan, plan_corrections
from tailrace.controller.edits.migration import match_checkpoint
from tailrace.controller.edits.plan_graph import PlanGraph
from tailrace.controller.edits.state_matching import Matching, Origin, inherit_fingerprints
from tailrace.dataflow.errors import ConflictError
from tailrace.dataflow.plan.queries import fields_of
from tailrace.dataflow.secrets.sealing import with_secrets_of
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.plan_pb2 import Node, Plan
from tailrace.workflows.definition import lost_outputs


@dataclass(frozen=True)
class Edit:
    """What an edit keeps, starts and drops, as lines for a user."""

    plan: Plan
    """The plan to run."""
    kept: list[str]
    new: list[str]
    dropped: list[str]
    losses: list[str]
    """Those of the above that need --allow-state-loss, a line for each."""


def assess(
    before: Manifest | Plan, plan: Plan, *, keep_state: bool = False, current: Plan | None = None
) -> Edit:
    """From a checkpoint, or from a plan any of whose tables may yet give a row.

    `current` is the plan that was last stored, which may have taken no checkpoint yet. What
    --keep-state allowed for it stays allowed.
    """
    plan = Plan.FromString(plan.SerializeToString())
    before = with_secrets_of(plan, before)
    for earlier in (before.plan if isinstance(before, Manifest) else before, current or Plan()):
        inherit_fingerprints(plan, earlier)
    if isinstance(before, Manifest):
        matching = match_checkpoint(before, plan, keep_state=keep_state)
    else:
        started = {node.source.state_name for node in before.nodes} - {""}
        matching = Matching(before, plan, started, keep_state=keep_state)
    edit = Edit(matching.new.plan, [], [], [], [])
    _tell_dropped(matching, edit)
    _tell_kept_and_new(matching, edit)
    _tell_rows(matching, edit)
    for lost in lost_outputs(before.plan if isinstance(before, Manifest) else before, plan):
        edit.dropped.append(lost)
        edit.losses.append(f"drops {lost}")
    return edit


def refuse_losses(name: str, losses: list[str], advice: str) -> None:
    """Raise ConflictError if an edit of this pipeline has losses. `advice` says how to go on."""
    if listed := "".join(f"  - {loss}\n" for loss in losses):
        raise ConflictError(
            f"The SQL of the pipeline {name} has changed in a way that loses state. It\n{listed}"
            f"Nothing was changed. {advice}"
        )


def _tell_dropped(matching: Matching, edit: Edit) -> None:
    old = matching.old
    kept = {origin.node.id for origin in matching.origins.values()}
    for node in (each for each in (*old.sources, *old.stateful) if each.id not in kept):
        what = _title(old, node)
        routes = old.all_routes(node)
        written = old.sinks_of[node.id] & {each.sink.table.name for each in matching.sinks.values()}
        # What it was made from is either kept, or reported by itself.
        is_derived = node.updating and routes and all(map(matching.can_replay, routes))
        if not matching.has_rows(old, node):
            edit.dropped.append(f"{what}, from which nothing has been read")
        elif is_derived or (
            not written and (node.id in old.keyed_sinks or matching.has_kept_twin(node))
        ):
            edit.dropped.append(f"{what}, which is no longer needed")
        else:
            edit.dropped.append(what)
            retracts = f", and retracts its rows from {_tables(written)}"
            edit.losses.append(
                f"drops {what}{_if_renamed(matching, node)}"
                + retracts * bool(written and node.state.name and node.updating)
            )


def _if_renamed(matching: Matching, earlier: Node) -> str:
    table = earlier.source.table
    for node in (each for each in matching.new.sources if each.id not in matching.origins):
        other = node.source.table
        if (other.connector, other.options) == (table.connector, table.options):
            return (
                f", and reads its data again as {other.name}: to keep them, leave the table's name "
                f"and add CREATE VIEW {other.name} AS SELECT * FROM {table.name}"
            )
    return ""


def _tell_kept_and_new(matching: Matching, edit: Edit) -> None:
    new = matching.new
    for node in (*new.sources, *new.stateful):
        what, sink = _title(new, node), new.keyed_sinks.get(node.id)
        if origin := matching.origins.get(node.id):
            edit.kept.append(what + ", carried across a changed filter" * origin.is_carried)
            edit.dropped.extend(_unused_parts(matching, origin))
            if gaps := ", ".join(column.name for column in matching.gaps(node, origin)):
                edit.new.append(f"{gaps} in {what}, NULL in the rows so far")
                edit.losses.append(f"leaves NULL for {gaps} in the rows so far of {what}")
            if (name := matching.changed_function(node)) and matching.has_rows(new, node):
                edit.losses.append(
                    f"leaves the earlier code's results of {name} in {_sinks(new, node)}, since "
                    "their rows come from a changelog table with no PRIMARY KEY"
                )
        elif not matching.has_rows(new, node):
            edit.new.append(what)
        elif table := node.state.spec.copied_table:
            edit.new.append(f"{what}, filled by another snapshot")
            edit.losses.append(
                f"copies table {table} again: its rows are missing from "
                f"{_sinks(new, node)} until they have been read"
            )
        elif matching.can_rebuild(node):
            edit.new.append(f"{what}, filled from the steps before it")
        else:
            edit.new.append(f"{what}, which starts empty")
            if sink is None or sink.id in matching.sinks:
                edit.losses.append(f"starts {what} empty{_why_not_kept(matching, node)}")


def _unused_parts(matching: Matching, origin: Origin) -> Iterator[str]:
    """Said once, with the first node that starts from this state."""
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
        yield f"what is no longer used ({', '.join(names)}) of {_title(old, earlier)}"


def _why_not_kept(matching: Matching, node: Node) -> str:
    alike = matching.alike(node)
    if any(each.state.fingerprint == node.state.fingerprint for each in alike):
        return ": it needs columns, aggregates or ranks that were not stored"
    if not matching.keep_state:
        return ": a filter before it has changed, which --keep-state may allow" if alike else ""
    if alike:
        return ": no single earlier state differs from it only in a filter"
    return ": more has changed than a filter on append-only input"


def _tell_rows(matching: Matching, edit: Edit) -> None:
    """What happens to the rows that sinks hold."""
    new, corrections = matching.new, list(plan_corrections(matching))
    touched = {
        name
        for each in corrections
        if each.retracted or each.sent
        for name in new.sinks_of[each.node.id]
    }
    for correction in corrections:
        node = correction.node
        edit.losses.extend(_rows_lost(new, correction))
        if not node.HasField("sink"):
            continue
        name = node.sink.table.name
        if node.id not in matching.sinks:
            is_given = node.updating and name in touched
            rows = (
                "the whole result so far, and then its changes" if is_given else "rows from now on"
            )
            edit.new.append(f"table {name}, which gets {rows}")
        elif name in touched and not (correction.is_stale or correction.is_partial):
            edit.kept.append(
                f"table {name}, where any rows that differ from the new SQL's are replaced"
            )
    matched = {each.id for each in matching.sinks.values()}
    for node in (each for each in matching.old.sinks if each.id not in matched):
        edit.dropped.append(f"table {node.sink.table.name}, whose rows are left where they are")


def _rows_lost(graph: PlanGraph, correction: CorrectionPlan) -> Iterator[str]:
    node = correction.node
    holder = _sinks(graph, node) if node.HasField("sink") else _title(graph, node)
    if correction.is_stale:
        why = (
            "its key has changed, or it now takes only new rows"
            if correction.has_new_key
            else "no state says which rows they were"
        )
        yield f"leaves the earlier SQL's rows in {holder}: {why}"
    if correction.is_partial:
        yield f"gives {holder} only the rows that change from now on: the others are not all stored"


def _title(graph: PlanGraph, node: Node) -> str:
    if node.HasField("source"):
        return f"the read positions of {node.source.table.name}"
    if node.id in graph.keyed_sinks:
        return f"the state of the primary key of {_sinks(graph, node)} (each key's row)"
    state = node.state
    return f"the state of the {state.spec.label} for {_sinks(graph, node)} ({state.description})"


def _sinks(graph: PlanGraph, node: Node) -> str:
    return _tables(graph.sinks_of[node.id])


def _tables(names: set[str]) -> str:
    return f"table{'s' * (len(names) > 1)} {', '.join(sorted(names))}"
