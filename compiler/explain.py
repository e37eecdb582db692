"""A plan as people read it."""

from collections.abc import Iterator, Sequence

from tailrace.dataflow.plans import chains_of
from tailrace.dataflow.schemas import schema_from_bytes
from tailrace.dataflow.times import pane_length
from tailrace.protos import plan_pb2 as pb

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
    for number, chain in enumerate(chains_of(plan).values(), start=1):
        lines.append(f"Chain {number}: {_feed(chain[0])}")
        for previous, node in zip([chain[0], *chain], chain, strict=False):
            inputs = [edge.node for edge in node.inputs]
            follows = node is previous or inputs == [previous.id]
            origin = "" if follows else f" (from {', '.join(inputs)})"
            summary, *details = ["as above"] if node.id in described else _describe(node)
            described.add(node.id)
            lines += [f"  {node.id}{origin}: {summary}", *(f"      {line}" for line in details)]
        lines.append("")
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
        return f"the distinct values of {', '.join(keys)}" if keys else "which windows have rows"
    return f"{calls} by {', '.join(keys)}" if keys else calls


def _feed(head: pb.Node) -> str:
    if not head.inputs:
        return f"reads {head.source.table.name}"
    senders = ", ".join(edge.node for edge in head.inputs)
    if keys := head.inputs[0].keys:
        return f"shuffle from {senders}, by the hash of {', '.join(keys)}"
    return f"shuffle from {senders}, all to one subtask"


def _describe(node: pb.Node) -> Iterator[str]:
    """A summary, then details."""
    names = schema_from_bytes(node.schema).names
    match node.WhichOneof("operator"):
        case "source":
            yield from _describe_source(node.source, names)
        case "sink":
            yield f"write {', '.join(names)} to {_table(node.sink.table)}"
        case "project":
            yield f"select {', '.join(names) or 'no columns'}"
            if node.project.predicate:
                yield f"where {node.project.predicate}"
            for name, column in zip(names, node.project.columns, strict=True):
                if column.input != name:
                    yield f"{name} = {column.sql or column.input}"
        case "reject_late":
            time = node.reject_late.time_column
            yield f"reject rows whose {time} is NULL or in a window that has closed"
        case "assign_windows":
            assign = node.assign_windows
            yield f"copy each row into its {_windows(assign.window)} on {assign.time_column}"
        case "pane_aggregate":
            panes = node.pane_aggregate
            yield describe_groups(panes.keys, panes.accumulators)
            length = _duration(pane_length(panes.window))
            yield f"in panes of {length} on {panes.time_column}, before the shuffle"
        case "window_aggregate":
            aggregate = node.window_aggregate
            yield f"{_windows(aggregate.window)}, emitted when the watermark reaches their end"
            yield f"state {aggregate.state_name}: {aggregate.description}, for each pane"
            yield (
                "kept until the pane's last window closes: "
                f"{_duration(aggregate.window.size_us)} of event time, plus the watermark's delay"
            )


def _describe_source(source: pb.Source, names: list[str]) -> Iterator[str]:
    yield f"{_table(source.table)}, {'bounded' if source.bounded else 'unbounded'}"
    stored = len(schema_from_bytes(source.table.schema))
    decoded = f"decodes {len(source.columns)} of {stored} columns"
    yield f"{decoded}: {', '.join(source.columns)}" if source.columns else decoded
    for metadata in source.metadata:
        yield f"{metadata.name} = metadata '{metadata.key}'"
    for name, sql in zip(names[len(names) - len(source.computed) :], source.computed, strict=True):
        yield f"{name} = {sql}"
    if source.HasField("event_time"):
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
    yield f"watermark: {time.column}" + (f" - {_duration(time.delay_us)}" if time.delay_us else "")
    held = f"for {_duration(time.idle_timeout_us)}" if time.HasField("idle_timeout_us") else None
    advance = "; it follows the clock while all are silent" if time.idle_advance else ""
    yield f"a silent split holds it back {held or 'for ever'}{advance}"
    yield f"a time more than {_duration(time.max_future_us)} ahead of the clock is bad data"


def _table(table: pb.ConnectorTable) -> str:
    # Other options may hold a password.
    path = f" {table.options['path']}" if "path" in table.options else ""
    return f"{table.name} ({table.connector}{path})"


def _windows(window: pb.Window) -> str:
    size = _duration(window.size_us)
    offset = f", offset by {_duration(window.offset_us)}" if window.offset_us else ""
    if window.size_us == window.slide_us:
        return f"tumbling windows of {size}{offset}"
    return f"hopping windows of {size} every {_duration(window.slide_us)}{offset}"


def _duration(length_us: int) -> str:
    unit, unit_us = next(pair for pair in _UNITS_US.items() if length_us % pair[1] == 0)
    count = length_us // unit_us
    return f"{count} {unit}" + "s" * (count != 1)
