"""Runs a plan as a batch, node by node, in the plainest way that its contract allows."""

import pyarrow as pa

from tailrace.dataflow import duck
from tailrace.dataflow.duck import quote_name as quote
from tailrace.dataflow.schemas import batch_of, schema_from_bytes
from tailrace.dataflow.times import pane_length
from tailrace.protos import plan_pb2 as pb

FUNCTIONS = {number: name.lower() for name, number in pb.Accumulator.Function.items()}


def run_plan(plan, tables):
    """What each sink receives, by its name. `tables` has the rows of each NAME.parquet."""
    outputs, written = {}, {}
    for node in plan.nodes:
        schema = schema_from_bytes(node.schema)
        assert node.id not in outputs
        assert len({name.lower() for name in schema.names}) == len(schema)
        assert len({edge.routing for edge in node.inputs}) <= 1
        kind = node.WhichOneof("operator")
        if kind == "source":
            rows = tables[node.source.table.options["path"].removesuffix(".parquet")]
        else:
            rows = pa.Table.from_batches([outputs[edge.node] for edge in node.inputs])
        rows = duck.one_batch(rows)
        columns, count = OPERATORS[kind](getattr(node, kind), rows, schema)
        assert [column.type for column in columns] == schema.types, node.id
        outputs[node.id] = batch_of(columns, schema, count)
        if kind == "sink":
            written[node.sink.table.name] = outputs[node.id]
    return written


def _select(items, rows, rest=""):
    result = duck.query(f"SELECT {', '.join(items)} FROM input {rest}", rows)
    return result.columns, result.num_rows


def _source(source, rows, schema):
    columns = [rows[name] for name in source.columns]
    columns += [rows[metadata.key] for metadata in source.metadata]
    if source.computed:
        read = batch_of(columns, pa.schema(list(schema)[: len(columns)]), rows.num_rows)
        columns += _select(source.computed, read)[0]
    return columns, rows.num_rows


def _sink(sink, rows, schema):
    assert rows.schema == schema == schema_from_bytes(sink.table.schema)
    return rows.columns, rows.num_rows


def _project(project, rows, schema):
    numbered = rows.select(project.reads).append_column("#", pa.arange(0, rows.num_rows))
    sql = [column.sql for column in project.columns if column.sql]
    (kept, *computed), count = _select(['"#"', *sql], numbered, f"WHERE {project.predicate or 1}")
    return [
        computed.pop(0) if column.sql else rows[column.input].take(kept)
        for column in project.columns
    ], count


def _reject_late(reject, rows, schema):
    assert reject.state_names
    assert rows[reject.time_column].type.unit == "us"
    return _select(["*"], rows, f"WHERE {quote(reject.time_column)} IS NOT NULL")


def _in_each_window(rows, time, window):
    """The rows once for each of their windows, and the start and end of that window."""
    picks, starts = [], []
    for row, time_us in enumerate(time.cast(pa.int64()).to_pylist()):
        start = time_us - (time_us - window.offset_us) % window.slide_us
        while start + window.size_us > time_us:
            picks.append(row)
            starts.append(start)
            start -= window.slide_us
    ends = [start + window.size_us for start in starts]
    bounds = [pa.array(values, pa.timestamp("us")) for values in (starts, ends)]
    return rows.take(pa.array(picks, pa.int64())), bounds


def _assign_windows(assign, rows, schema):
    copies, bounds = _in_each_window(rows, rows[assign.time_column], assign.window)
    return [*copies.columns, *bounds], copies.num_rows


def _group(keys, calls):
    """`calls` pairs a function with its argument."""
    columns = [*keys, *(argument for _, argument in calls)]
    names = [f"c{number}" for number in range(len(columns))]
    items = names[: len(keys)]
    for (function, _), name in zip(calls, names[len(keys) :], strict=True):
        is_total = function == "total"
        items.append(f"sum({name})::BIGINT" if is_total else f"{function}({name})")
    return _select(items, pa.record_batch(columns, names=names), "GROUP BY ALL")


def _pane_aggregate(panes, rows, schema):
    length = pane_length(panes.window)
    pane = pb.Window(size_us=length, slide_us=length, offset_us=panes.window.offset_us)
    rows, (start, _) = _in_each_window(rows, rows[panes.time_column], pane)
    calls = [
        (FUNCTIONS[each.function], rows[each.column] if each.column else start)
        for each in panes.accumulators
    ]
    return _group([start, *(rows[key] for key in panes.keys)], calls)


def _window_aggregate(aggregate, rows, schema):
    rows, bounds = _in_each_window(rows, rows.column(0), aggregate.window)
    first_partial = 1 + aggregate.key_count
    keys, partials = rows.columns[1:first_partial], rows.columns[first_partial:]
    merges = [FUNCTIONS[function].replace("count", "total") for function in aggregate.functions]
    return _group([*bounds, *keys], list(zip(merges, partials, strict=True)))


OPERATORS = {
    "source": _source,
    "sink": _sink,
    "project": _project,
    "reject_late": _reject_late,
    "assign_windows": _assign_windows,
    "pane_aggregate": _pane_aggregate,
    "window_aggregate": _window_aggregate,
}
