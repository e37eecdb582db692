"""A plan as people read it."""

import math
from collections.abc import Iterator, Sequence

from tailrace.dataflow.plan.queries import chains_of
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.dataflow.secrets.spans import masked_option
from tailrace.dataflow.times import pane_length
from tailrace.protos import plan_pb2 as pb
from tailrace.protos.udf_pb2 import PythonCall
from tailrace.workflows.definition import CONNECTOR, DEFINITION_OPTION, parse_definition

_UNITS_US = {
    "day": 86_400_000_000,
    "hour": 3_600_000_000,
    "minute": 60_000_000,
    "second": 1_000_000,
    "millisecond": 1_000,
    "microsecond": 1,
}
_BAD_DATA = {
    pb.Source.FAIL: "fails the pipeline",
    pb.Source.REJECT: "is kept as a reject",
    pb.Source.DROP: "is counted and dropped",
}


def explain(plan: pb.Plan) -> str:
    """The operators of each chain, which runs in one thread, with the state that they keep."""
    lines = []
    described: set[str] = set()
    by_id = {node.id: node for node in plan.nodes}
    for number, chain in enumerate(chains_of(plan).values(), start=1):
        lines.append(f"Chain {number}: {_feed(chain[0])}")
        for previous, node in zip([chain[0], *chain], chain, strict=False):
            inputs = [edge.node for edge in node.inputs]
            follows = node is previous or inputs == [previous.id]
            origin = "" if follows else f" (from {', '.join(inputs)})"
            summary, *details = ["as above"] if node.id in described else describe_node(node)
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
    if plan.bare_select:
        lines.append("A bare SELECT keeps no state: every run starts from the beginning.")
    return "\n".join(lines).rstrip()


def describe_groups(keys: Sequence[str], accumulators: Sequence[pb.Accumulator]) -> str:
    """Such as 'count(*), sum(fare) by zone'."""
    calls = ", ".join(
        f"{pb.Accumulator.Function.Name(each.function).lower()}({each.column or '*'})"
        for each in accumulators
    )
    if not calls:
        return f"the distinct values of {', '.join(keys)}" if keys else "whether there are rows"
    return f"{calls} by {', '.join(keys)}" if keys else calls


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


def describe_node(node: pb.Node) -> Iterator[str]:
    """A summary, then details."""
    names = schema_from_bytes(node.schema).names
    names = names[: len(names) - node.updating]
    match node.WhichOneof("operator") or "":
        case "source":
            yield from _describe_source(node.source, names)
        case "sink":
            yield f"write {', '.join(names)} to {_table(node.sink.table)}"
        case "project":
            yield f"select {', '.join(names) or 'no columns'}"
            if node.project.predicate:
                yield f"where {node.project.predicate}"
            for name, column in zip(names, node.project.columns, strict=False):
                passed = "NULL" if column.is_null else ".".join([column.input, *column.members])
                if passed != name:
                    yield f"{name} = {column.sql or passed}"
        case "python_call":
            yield _describe_call(node.python_call)
        case "remember" if node.remember.body.HasField("python_call"):
            yield _describe_call(node.remember.body.python_call)
        case "remember" if node.remember.body.HasField("join"):
            yield f"look up each new row in {_table(node.remember.body.join.lookup.table)}"
        case "limit":
            yield f"stop reading after {node.limit.count:,} rows"
        case "reject_late":
            time = node.reject_late.time_column
            yield f"reject rows whose {time} is NULL or in a window that has closed"
        case "assign_windows":
            assign = node.assign_windows
            yield f"copy each row into its {_windows(assign.window)} on {assign.time_column}"
        case "pane_aggregate":
            panes = node.pane_aggregate
            yield describe_groups(panes.keys, panes.accumulators)
            window = panes.window
            months = math.gcd(window.size_months, window.slide_months) if window.slide_months else 0
            length = describe_length(months, pane_length(window))
            yield f"in panes of {length} on {panes.time_column}, before the shuffle"
        case "window_aggregate":
            window = node.window_aggregate.window
            yield f"{_windows(window)}, emitted when the watermark reaches their end"
        case "session_aggregate":
            gap = describe_duration(node.session_aggregate.gap_us)
            yield f"sessions with a gap of {gap}, emitted when the watermark reaches their end"
        case "partial_aggregate":
            partial = node.partial_aggregate
            yield f"{describe_groups(partial.keys, partial.accumulators)}, before the shuffle"
        case "join":
            join = node.join
            kind = pb.Join.Kind.Name(join.kind).lower()
            yield f"{kind} {'interval ' * join.HasField('interval')}join"
        case "local_top_n":
            yield f"drop rows that are not among their batch's first {node.local_top_n.limit}"
        case "over":
            yield f"window functions, {pb.Over.Mode.Name(node.over.mode).lower().replace('_', ' ')}"
            yield from node.over.calls
        case "unnest":
            yield f"a row for each item of {', '.join(node.unnest.lists)}"
        case "last_seen":
            keys, (ttl_us,) = ", ".join(node.inputs[0].keys), node.last_seen.expiry.ttl_us
            yield f"tell the next steps when a ({keys}) is silent for {describe_duration(ttl_us)}"
        case "final_table":
            yield "hold every row in memory, and emit what is left at the end of input"
        case other:
            yield f"{other}: {', '.join(names)}".replace("_", " ", other.count("_"))


def _describe_call(call: PythonCall) -> str:
    guard = f", for the rows where {call.guard}" if call.guard else ""
    return f"call the Python function {call.function}({', '.join(call.arguments)}){guard}"


def _describe_source(source: pb.Source, names: list[str]) -> Iterator[str]:
    yield f"{_table(source.table)}, {'bounded' if source.bounded else 'unbounded'}"
    stored = len(schema_from_bytes(source.table.schema))
    decoded = f"decodes {len(source.columns)} of {stored} columns"
    yield f"{decoded}: {', '.join(source.columns)}" if source.columns else decoded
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


def _describe_watermark(time: pb.Source.EventTime) -> Iterator[str]:
    yield f"watermark: {time.column}" + (
        f" - {describe_duration(time.delay_us)}" if time.delay_us else ""
    )
    held = (
        f"for {describe_duration(time.idle_timeout_us)}"
        if time.HasField("idle_timeout_us")
        else None
    )
    advance = "; it follows the clock while all are silent" if time.idle_advance else ""
    if time.joined_to:
        advance = ", and then follows the rows that are joined to it"
        advance += ", unless the table is still empty" * time.awaits_first_record
    if time.is_unordered:
        yield "it moves only when a split has been read, so rows may come in any order"
    else:
        yield f"a silent split holds it back {held or 'for ever'}{advance}"
    yield f"a time more than {describe_duration(time.max_future_us)} ahead of the clock is bad data"


def _table(table: pb.ConnectorTable) -> str:
    if table.connector == CONNECTOR:
        definition = table.options.get(DEFINITION_OPTION)
        stages = parse_definition(definition).describe_stages() if definition else None
        return f"{table.name} (workflow: {stages or 'its completed instances'})"
    # Other options may hold a password.
    path = f" {masked_option('path', table.options['path'])}" if "path" in table.options else ""
    return f"{table.name} ({table.connector}{path})"


def _windows(window: pb.Window) -> str:
    size = describe_length(window.size_months, window.size_us)
    slide = describe_length(window.slide_months, window.slide_us)
    placing = f" in {window.time_zone}" if window.time_zone else ""
    if window.offset_months or window.offset_us:
        placing += f", offset by {describe_length(window.offset_months, window.offset_us)}"
    if window.cumulates:
        return f"cumulating windows of up to {size} in steps of {slide}{placing}"
    if size == slide:
        return f"tumbling windows of {size}{placing}"
    return f"hopping windows of {size} every {slide}{placing}"


def describe_length(months: int, length_us: int) -> str:
    parts = [f"{months} month" + "s" * (months != 1)] if months else []
    return " and ".join([*parts, describe_duration(length_us)] if length_us else parts)


def describe_duration(length_us: int) -> str:
    unit, unit_us = next(pair for pair in _UNITS_US.items() if length_us % pair[1] == 0)
    count = length_us // unit_us
    return f"{count} {unit}" + "s" * (count != 1)
