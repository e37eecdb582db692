"""The text of `tailrace explain`: a plan's chains, operators and state."""

import math
import re
from collections.abc import Iterator, Mapping

from tailrace.dataflow.plan.descriptions import (
    describe_duration,
    describe_groups,
    describe_join,
    describe_length,
    describe_windows,
)
from tailrace.dataflow.plan.queries import (
    chains_of,
    feeders_of,
    fields_of,
    is_chained,
    lookup_of,
    python_call_of,
)
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.dataflow.secrets.spans import masked_option
from tailrace.dataflow.times import pane_length
from tailrace.protos import plan_pb2 as pb
from tailrace.protos.udf_pb2 import PythonCall
from tailrace.workflows.definition import CONNECTOR, DEFINITION_OPTION, parse_definition

_BAD_DATA = {
    pb.Source.FAIL: "fails the pipeline",
    pb.Source.REJECT: "is kept as a reject",
    pb.Source.DROP: "is counted and dropped",
}
_READ_OR_TEXT = re.compile(r"""'[^']*'|(?<!\.)"c(\d+)\"""")
# For the operators whose names in a plan would mean nothing to a user.
_ACTIONS = {
    "tally": "rebuild the table's rows from its changes",
    "mirror": "apply the changes to a copy of the table",
    "remember": "store computed values for retractions to repeat",
}


def explain(plan: pb.Plan) -> str:
    """Describe the operators of each chain of a plan, with the state that they keep."""
    lines = []
    described: set[str] = set()
    by_id = {node.id: node for node in plan.nodes}
    for number, chain in enumerate(chains_of(plan).values(), start=1):
        lines.append(f"Chain {number}: {_feed(chain[0])}")
        for previous, node in zip([chain[0], *chain], chain, strict=False):
            inputs = [edge.node for edge in node.inputs]
            follows = node is previous or inputs == [previous.id]
            origin = "" if follows else f" (from {', '.join(inputs)})"
            summary, *details = ["as above"] if node.id in described else describe_node(node, by_id)
            if node.HasField("state") and node.id not in described:
                details += [
                    f"state {node.state.name}: {node.state.description}",
                    node.state.lifetime,
                ]
            if node.updating and not any(by_id[edge.node].updating for edge in node.inputs):
                details.append("from here on, rows may be retracted")
            described.add(node.id)
            lines += [f"  {node.id}{origin}: {summary}", *(f"      {line}" for line in details)]
        lines.append("")
    if unmet := [node.id for node in plan.nodes if node.state.expiry.is_unmet]:
        lines.append(f"A TTL is set, but state still grows without bound in {', '.join(unmet)}.")
    if plan.choices.rules == pb.Plan.Choices.NONE:
        lines.append("The optimiser has not changed this plan: it is off, or awaits a rebuild.")
    if plan.bare_select:
        lines.append("A bare SELECT keeps no state: every run starts from the beginning.")
    return "\n".join(lines).rstrip()


def _feed(head: pb.Node) -> str:
    if not head.inputs:
        return f"reads {head.source.table.name}"
    feeds = []
    for port in sorted({edge.port for edge in head.inputs}):
        edges = [edge for edge in head.inputs if edge.port == port]
        keys = ", ".join(edges[0].keys)
        routing = f"by the hash of {keys}" if keys else "all to one subtask"
        feeds.append(f"from {', '.join(edge.node for edge in edges)}, {routing}")
    return f"shuffle {', and '.join(feeds)}"


def describe_node(node: pb.Node, nodes: Mapping[str, pb.Node]) -> Iterator[str]:
    """Yield a summary of what a node does, and then lines of detail. `nodes` are its plan's."""
    yield from _describe_operator(node)
    join = node.remember.body.join if node.HasField("remember") else node.join
    if node.HasField("join") or lookup_of(node):
        sides = [[each.name for each in fields_of(feeder)] for feeder in feeders_of(node, nodes)]
        other = sides[0] if join.is_shared else list(join.lookup.columns)
        yield from _describe_pairs(join, [*sides, other])
    if is_chained(node):
        keys = ", ".join(node.inputs[0].keys)
        yield f"no shuffle: its rows are already {f'placed by {keys}' if keys else 'together'}"


def _describe_pairs(join: pb.Join, sides: list[list[str]]) -> Iterator[str]:
    """Say which rows of a join match, given the names of each side's columns."""

    def named(port: int, place: int) -> str:
        return f"{('left', 'right')[port]}.{sides[port][place]}"

    def column_or_text(found: re.Match[str]) -> str:
        read = join.reads[int(found[1])] if found[1] else None
        return named(read.port, read.place) if read else found[0]

    keys = [
        f"{named(0, place)} {'IS NOT DISTINCT FROM' if nulls_match else '='} {named(1, place)}"
        for place, nulls_match in enumerate(join.nulls_match)
    ]
    among = " in its range of time" * join.HasField("interval")
    no_key = f"no key: one subtask compares each row with every row of the other side{among}"
    yield f"key: {' AND '.join(keys)}" if keys else no_key
    if join.HasField("interval"):
        bounds = (join.interval.lower_us, join.interval.upper_us)
        lower, upper = ("-" * (us < 0) + describe_duration(abs(us)) if us else "0" for us in bounds)
        yield f"time: {named(1, len(keys))} - {named(0, len(keys))} is from {lower} to {upper}"
    elif join.HasField("as_of"):
        before = "<" if join.as_of.excludes_equal_time else "<="
        yield f"time: the latest {named(1, len(keys))} {before} {named(0, len(keys))}"
    if join.condition:
        yield f"condition: {_READ_OR_TEXT.sub(column_or_text, join.condition)}"


def _describe_operator(node: pb.Node) -> Iterator[str]:
    names = [field.name for field in fields_of(node)]
    match node.WhichOneof("operator") or "":
        case "join" if node.join.HasField("as_of"):
            yield f"temporal {describe_join(node.join)}"
        case _ if node.state.spec.summary:
            yield from node.state.spec.summary
        case _ if call := python_call_of(node):
            yield _describe_call(call)
        case _ if node.HasField("state") and (lookup := lookup_of(node)):
            yield f"look up each new row in {_table(lookup.table)}"
        case "source":
            yield from _describe_source(node.source, names)
        case "sink":
            yield f"write {', '.join(names)} to {_table(node.sink.table)}"
            if node.sink.table.reconcile:
                yield "once caught up, delete its rows that the query does not give"
        case "project":
            yield f"select {', '.join(names) or 'no columns'}"
            if node.project.predicate:
                yield f"where {node.project.predicate}"
            for name, column in zip(names, node.project.columns, strict=False):
                passed = "NULL" if column.is_null else ".".join([column.input, *column.members])
                if passed != name:
                    yield f"{name} = {column.sql or passed}"
        case "limit":
            yield f"stop reading after {node.limit.count:,} rows"
        case "reject_late":
            time = node.reject_late.time_column
            yield f"reject rows whose {time} is late or NULL"
        case "assign_windows":
            windows = describe_windows(node.assign_windows.window)
            yield f"copy each row into its {windows} on {node.assign_windows.time_column}"
        case "pane_aggregate":
            panes = node.pane_aggregate
            yield describe_groups(panes.keys, panes.accumulators)
            window = panes.window
            months = math.gcd(window.size_months, window.slide_months) if window.slide_months else 0
            length = describe_length(months, pane_length(window))
            yield f"in panes of {length} on {panes.time_column}, before the shuffle"
        case "partial_aggregate":
            partial = node.partial_aggregate
            yield f"{describe_groups(partial.keys, partial.accumulators)}, before the shuffle"
        case "join":
            yield f"lookup {describe_join(node.join)} with {_table(node.join.lookup.table)}"
        case "local_top_n":
            yield f"keep each batch's first {node.local_top_n.limit:,} rows of each key"
        case "unnest":
            yield f"unnest: a row for each item of {', '.join(node.unnest.lists)}"
        case "last_seen":
            keys, (ttl_us,) = ", ".join(node.inputs[0].keys), node.last_seen.expiry.ttl_us
            yield f"expire a ({keys}) downstream once it is silent for {describe_duration(ttl_us)}"
        case "final_table":
            yield "hold every row in memory, and emit what is left at the end of input"
        case other:
            yield f"{_ACTIONS.get(other, other.replace('_', ' '))}: {', '.join(names)}"


def _describe_call(call: PythonCall) -> str:
    guard = f", for the rows where {call.guard}" if call.guard else ""
    return f"call the Python function {call.function}({', '.join(call.arguments)}){guard}"


def _describe_source(source: pb.Source, names: list[str]) -> Iterator[str]:
    yield f"{_table(source.table)}, {'bounded' if source.bounded else 'unbounded'}"
    stored = len(schema_from_bytes(source.table.schema))
    decoded = f"decodes {len(source.columns)} of {stored} columns"
    yield f"{decoded}: {', '.join(source.columns)}" if source.columns else decoded
    if source.HasField("wanted"):
        yield f"may skip what has no row with {_describe_filter(source.wanted)}"
    for metadata in source.metadata:
        yield f"{metadata.name} = metadata '{metadata.key}'"
    for name, sql in zip(names[len(names) - len(source.computed) :], source.computed, strict=True):
        yield f"{name} = {sql}"
    if source.event_time.follows_clock:
        yield "watermark: the processing time, which moves with the clock; no row is late"
    elif source.HasField("event_time"):
        yield from _describe_watermark(source.event_time)
    elif source.bounded:
        yield "no watermark: any windows stay open, and keep their state, until the end of input"
    else:
        yield "no watermark"
    yield f"bad data {_BAD_DATA[source.bad_data]}"
    if source.rate_limit:
        yield f"at most {source.rate_limit:g} rows a second"
    yield f"state {source.state_name}: a position for each split, kept as long as the pipeline"


def _describe_filter(wanted: pb.RowFilter, *, is_part: bool = False) -> str:
    if wanted.column:
        return f"{wanted.column} {wanted.operator} {wanted.value!r}"
    parts = (_describe_filter(each, is_part=True) for each in wanted.all_of or wanted.any_of)
    text = (" AND " if wanted.all_of else " OR ").join(parts)
    return f"({text})" if is_part else text


def _describe_watermark(time: pb.Source.EventTime) -> Iterator[str]:
    delay = f" - {describe_duration(time.delay_us)}" if time.delay_us else ""
    yield f"watermark: {time.column}{delay}"
    held = describe_duration(time.idle_timeout_us) if time.HasField("idle_timeout_us") else "ever"
    advance = "; it follows the clock while all splits are idle" if time.idle_advance else ""
    if time.joined_to:
        advance = ", and the watermark then follows the other side of the temporal join"
        advance += ", unless the table is still empty" * time.awaits_first_record
    if time.is_unordered:
        yield "the watermark moves only at the end of a split, so rows may come in any order"
    else:
        yield f"an idle split holds the watermark back for {held}{advance}"
    yield f"a time more than {describe_duration(time.max_future_us)} ahead of the clock is bad data"


def _table(table: pb.ConnectorTable) -> str:
    if table.connector == CONNECTOR:
        definition = table.options.get(DEFINITION_OPTION)
        stages = parse_definition(definition).describe_stages() if definition else None
        return f"{table.name} (workflow: {stages or 'its completed instances'})"
    # Other options may hold a password.
    path = f" {masked_option('path', table.options['path'])}" if "path" in table.options else ""
    return f"{table.name} ({table.connector}{path})"
