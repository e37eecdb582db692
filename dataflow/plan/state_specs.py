"""What each stateful operator stores, as the `StateSpec` that a plan carries for it.

A new stateful operator needs one function here, listed in `_SPECS` under its field in `Node`. The
function is given the node and a node that feeds its first port. It returns:

- `label`: what messages call the operator.
- `tables`: each table that the operator opens, with its part, its key and where each leading column
  comes from. An edit rearranges stored columns by this, and `tailrace state` names them by it. A
  worker refuses to start an operator whose tables differ. `tailrace state` hides a table unless it
  has a `view`, and reads the spec from the checkpoint.
- `holds_result`, if the operator implements `whole_result`. An edit can then correct its output.
- `awaits_watermark`, if some results wait for the watermark.
- `ordered_ports`, if the result depends on the order in which a port's rows arrive.

plan.proto explains the other fields. `_top_n` is a small example.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.plan.descriptions import describe_duration, describe_join, describe_windows
from tailrace.dataflow.plan.queries import feeders_of, fields_of
from tailrace.protos.plan_pb2 import Accumulator, Node, Over, Plan, StateSpec

Table = StateSpec.Table
Column = StateSpec.Column

TIMES = "last_seen"
"""The part in which a TTL's timer keeps its keys. Any operator may have one."""
EARLIER_TIMES = "seen"
"""The same in release 0.1.0, where each operator timed and forgot its own keys."""
RECONCILED = "reconciled"
"""The part in which the top-N before a keyed sink records that the sink has been reconciled."""

# An edit keeps the state of these only under the same name.
_FOUND_BY_NAME = ("tally", "ledger", "spool")
_INTERNAL = Column(role=Column.INTERNAL)
_AWAITING = "the rows that await the watermark"
_AT_THEIR_END = "emitted when the watermark reaches their end"


def spec_of(node: Node, feeders: Sequence[Node]) -> StateSpec:
    """Describe a node's state, given a node that feeds each of its ports."""
    kind = node.WhichOneof("operator") or ""
    if kind not in _SPECS:
        raise TailraceError(
            f"This version of Tailrace has no state spec for the node {node.id}. "
            "A new operator needs a function in dataflow/plan/state_specs.py."
        )
    if not node.state.fingerprint and kind not in _FOUND_BY_NAME:
        raise TailraceError(
            f"The state of {node.id} has no fingerprint: the plan is from before Tailrace 0.1.0, "
            "or its lowering does not call identified()."
        )
    return _SPECS[kind](node, feeders[0])


def add_missing_specs(plan: Plan) -> Plan:
    """Give each stateful node a spec, in a plan that is new or that release 0.1.0 stored."""
    nodes = {node.id: node for node in plan.nodes}
    for node in plan.nodes:
        if node.HasField("state") and not node.state.HasField("spec"):
            node.state.spec.CopyFrom(spec_of(node, feeders_of(node, nodes)))
    return plan


def timer_table(node: Node, part: str) -> Table:
    """The table of a TTL's timer: the keys by which the node's input is hashed, then a time."""
    return _by_key(part, len(node.inputs[0].keys))


def converted_tables(node: Node) -> list[Table]:
    """Tables that a node may find in an earlier plan's state, and converts as it starts."""
    plan = node.group_aggregate
    totals = node.state.spec.tables[0].columns if plan.rounds else []
    numbers = (each.index for each in totals if each.role == Column.RESULT)
    return [_by_key(str(number), plan.key_count, result=number) for number in numbers]


def _inputs(end: int, start: int = 0) -> list[Column]:
    return [Column(role=Column.INPUT, index=index) for index in range(start, end)]


def _results(indices: Iterable[int]) -> list[Column]:
    return [Column(role=Column.RESULT, index=index) for index in indices]


def _by_key(part: str, key_count: int, *rest: Column, **fields: Any) -> Table:
    """A table that starts with the input's keys."""
    return Table(part=part, key_count=key_count, columns=[*_inputs(key_count), *rest], **fields)


def _rows(node: Node, key_count: int, part: str = "", port: int = 0, **fields: Any) -> Table:
    """A table of the rows of one input, which inspection shows unless `view` says otherwise."""
    columns = _inputs(len(node.state.inputs[port].fingerprints))
    fields.setdefault("view", Table.INPUT_ROWS)
    return Table(part=part, port=port, key_count=key_count, columns=columns, **fields)


def _emitted_rows(node: Node, key_count: int, holds: str = "") -> Table:
    """A table of input rows, each followed by the results that were emitted for it."""
    table = _rows(node, key_count, view=Table.EMITTED_ROWS, holds=holds)
    table.columns.extend(_results(range(len(node.state.results))))
    return table


def _window_aggregate(node: Node, feeder: Node) -> StateSpec:
    plan, results = node.window_aggregate, _results(range(len(node.state.results)))
    holds = node.state.description.replace("for each pane", "for each open window")
    return StateSpec(
        label="window aggregate",
        summary=[f"{describe_windows(plan.window)}, {_AT_THEIR_END}"],
        tables=[_by_key("", plan.key_count, _INTERNAL, *results)],
        first_input=1,
        groups=StateSpec.Groups(key_count=2 + plan.key_count, holds=holds),
        awaits_watermark=True,
    )


def _session_aggregate(node: Node, feeder: Node) -> StateSpec:
    plan, results = node.session_aggregate, _results(range(len(node.state.results)))
    count, others = plan.partition_count, _inputs(plan.key_count, start=plan.partition_count)
    return StateSpec(
        label="session window",
        summary=[f"sessions with a gap of {describe_duration(plan.gap_us)}, {_AT_THEIR_END}"],
        tables=[
            _by_key("", count, _INTERNAL, _INTERNAL, *others, *results),
            _by_key("open", count),
            _by_key("members", count, _INTERNAL, *others, _INTERNAL, *results),
        ],
        first_input=1,
        groups=StateSpec.Groups(key_count=2 + plan.key_count),
        awaits_watermark=True,
    )


def _group_aggregate(node: Node, feeder: Node) -> StateSpec:
    import pyarrow as pa  # A server that only reads new plans never loads Arrow.

    def needs_own_table(function: Accumulator.Function, kind: pa.DataType) -> bool:
        """Whether one value for each group would not survive rounding or retractions."""
        if function in (Accumulator.SUM, Accumulator.MOMENTS):
            return not (node.group_aggregate.rounds or pa.types.is_decimal(kind))
        return function == Accumulator.LIST or (feeder.updating and function != Accumulator.COUNT)

    plan, count = node.group_aggregate, node.group_aggregate.key_count
    results = enumerate(zip(plan.accumulators, fields_of(node)[count:], strict=True))
    own = [n for n, (each, field) in results if needs_own_table(each.function, field.type)]
    totalled = _results(n for n in range(len(plan.accumulators)) if n not in own)
    return StateSpec(
        label="aggregate",
        tables=[
            _by_key("", count, _INTERNAL, *totalled),
            *(_by_key(str(n), count, result=n) for n in own),
        ],
        groups=StateSpec.Groups(key_count=count),
        holds_result=True,
    )


def _join(node: Node, feeder: Node) -> StateSpec:
    timing, key_count = node.join.WhichOneof("timing"), len(node.join.nulls_match)
    waits = timing is not None and not node.updating
    left, right = "the rows of the join's left side", "the rows of the join's right side"
    if timing == "as_of" and waits:
        left, right = _AWAITING, "the versions that a row may still meet"
    sides = {"left": left, "right": right}
    if node.join.is_shared:
        sides = {"left": "the rows of both sides of the join"}
    return StateSpec(
        label="join",
        summary=[describe_join(node.join)],
        tables=[
            _rows(node, key_count, part, port, holds=holds)
            for port, (part, holds) in enumerate(sides.items())
        ],
        holds_result=not waits,
        awaits_watermark=waits,
        ordered_ports=[1] if timing == "as_of" else [],
        column_edits=StateSpec.ADD_IF_APPEND_ONLY,
    )


def _top_n(node: Node, feeder: Node) -> StateSpec:
    return StateSpec(
        label="ranking",
        tables=[_rows(node, node.top_n.key_count)],
        holds_result=True,
        rows_per_key=node.top_n.limit,
        ordered_ports=[0] if node.top_n.HasField("arrival") else [],
        column_edits=StateSpec.ADD_IF_APPEND_ONLY,
    )


def _over(node: Node, feeder: Node) -> StateSpec:
    plan, count, tables = node.over, node.over.key_count, []
    if plan.mode == Over.UPDATING:
        holds = "every row, with the results of its functions with OVER"
        tables.append(_emitted_rows(node, count, holds))
    elif plan.mode != Over.BY_ARRIVAL:
        tables.append(_rows(node, count, holds=_AWAITING))
    if plan.mode == Over.BY_TIME:
        holds = "the emitted rows that a frame may still reach"
        view = Table.INPUT_ROWS if plan.calls else Table.HIDDEN
        tables.append(_rows(node, count, "history", holds=holds, view=view))
    if plan.mode in (Over.BY_TIME, Over.BY_ARRIVAL) and plan.running:
        holds = "each partition's running values, over the rows emitted"
        running = _results(range(len(plan.calls), len(node.state.results)))
        tables.append(_by_key("totals", count, *running, holds=holds, view=Table.TOTALS))
    mode = Over.Mode.Name(plan.mode).lower().replace("_", " ")
    return StateSpec(
        label="OVER",
        summary=[f"window functions, {mode}", *plan.calls],
        tables=tables,
        holds_result=plan.mode == Over.UPDATING,
        awaits_watermark=plan.mode in (Over.CLOSING, Over.BY_TIME),
        ordered_ports=[0] if plan.HasField("arrival") else [],
        column_edits=StateSpec.ADD_IF_APPEND_ONLY,
    )


def _upsert(node: Node, feeder: Node) -> StateSpec:
    plan = node.upsert
    is_log = plan.HasField("revising")
    return StateSpec(
        label="keyed changelog table",
        tables=_keyed_log(node, plan.key_count) if is_log else [_rows(node, plan.key_count)],
        holds_result=True,
        retracts_by_key=True,
        column_edits=StateSpec.ADD,
    )


def _keyed_log(node: Node, key_count: int) -> list[Table]:
    """The tables that apply a keyed changelog whose changes come with revisions."""
    row = _inputs(len(fields_of(node)))
    return [
        Table(key_count=key_count, columns=row, view=Table.INPUT_ROWS),
        Table(part="waiting", key_count=key_count, columns=row),
        Table(part="deleted", key_count=1, columns=[_INTERNAL, _INTERNAL, *row]),
        Table(part="truncates"),
        _by_key("order", key_count),
        _by_key("crossings", key_count),
    ]


def _keyless_materializer(node: Node, feeder: Node) -> StateSpec:
    row = _inputs(len(fields_of(node)))
    keyless = [
        Table(key_count=1 + len(row), columns=[_INTERNAL, *row], view=Table.INPUT_ROWS),
        Table(part="waiting", columns=row),
        Table(part="events", key_count=1),
        *(Table(part=part) for part in ("truncates", "newest", "furthest", "snapshots")),
    ]
    tables = _keyed_log(node, node.tally.key_count) if node.tally.key_count else keyless
    return StateSpec(
        label="changelog table",
        tables=tables,
        passes_through=True,
        holds_result=not node.tally.key_count,
    )


def _cdc_materializer(node: Node, feeder: Node) -> StateSpec:
    columns = [_INTERNAL, _INTERNAL, *_inputs(len(fields_of(node)))]  # After an id and generation.
    return StateSpec(
        label="copied table",
        tables=[Table(key_count=1, columns=columns, view=Table.INPUT_ROWS)],
        holds_result=not node.mirror.HasField("history_time"),
        retracts_by_key=True,
        copied_table=node.mirror.table,
    )


def _memoize(node: Node, feeder: Node) -> StateSpec:
    return StateSpec(
        label="function call",
        tables=[_emitted_rows(node, len(node.state.inputs[0].fingerprints))],
        holds_result=True,
        column_edits=StateSpec.KEEP_ALL,
    )


def _retraction_filter(node: Node, feeder: Node) -> StateSpec:
    table = _by_key("", len(fields_of(node)), view=Table.INPUT_ROWS)
    return StateSpec(label="retraction filter", tables=[table], holds_result=True)


def _spool(node: Node, feeder: Node) -> StateSpec:
    table = Table(key_count=len(node.inputs[0].keys))
    return StateSpec(label="spool", tables=[table], holds_result=True)


_SPECS: dict[str, Callable[[Node, Node], StateSpec]] = {
    "window_aggregate": _window_aggregate,
    "session_aggregate": _session_aggregate,
    "group_aggregate": _group_aggregate,
    "join": _join,
    "top_n": _top_n,
    "over": _over,
    "upsert": _upsert,
    "tally": _keyless_materializer,
    "mirror": _cdc_materializer,
    "remember": _memoize,
    "ledger": _retraction_filter,
    "spool": _spool,
}
