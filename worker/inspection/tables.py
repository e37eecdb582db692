"""Each operator's state as the tables that a user would expect."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.errors import TailraceError
from tailrace.protos.plan_pb2 import Accumulator, Node, Over
from tailrace.worker.inspection.stored import Stored, fields_of
from tailrace.worker.operators.aggregate.group_aggregate import GroupAggregate
from tailrace.worker.operators.base import MAX_BATCH_ROWS
from tailrace.worker.operators.catalog import build_operator
from tailrace.worker.state.expiry import EARLIER_TIMES, TIMES
from tailrace.worker.state.layout import Layout, by_place

# DuckDB has no table without a column, and a query may need to know only that there are rows.
_PRESENT = pa.schema([("present", pa.bool_())])


@dataclass(frozen=True)
class Table:
    node: Node
    suffix: str
    holds: str
    size_bytes: int
    types: Sequence[pa.DataType]
    scan: Callable[[], Iterator[Sequence[pa.Array]]]
    """Batches of columns with those types."""
    columns: Sequence[str]
    sql: str = "FROM {scan}"
    """From the scan's `column_0`, `column_1` and so on, to as many columns as have names."""
    key_count: int | None = None
    """Set if the node emits these columns: those after the keys are then its results."""

    @property
    def name(self) -> str:
        return f"{self.node.id}_{self.suffix}" if self.suffix else self.node.id


def tables_of(stored: Stored) -> Iterator[Table]:
    for node in stored.plan.nodes:
        if node.HasField("state"):
            yield from _Tables(stored, node).all()


def distinct_names(names: Iterable[str]) -> list[str]:
    taken: dict[str, str] = {}
    for name in names:
        free, number = name, 0
        while free.lower() in taken:
            number += 1
            free = f"{name}_{number}"
        taken[free.lower()] = free
    return list(taken.values())


class _Tables:
    def __init__(self, stored: Stored, node: Node) -> None:
        self._stored, self._node = stored, node
        self._layouts = stored.layouts(node)
        self._inputs = [fields_of(each).names for each in stored.inputs(node)]
        self._outputs = fields_of(node)

    def all(self) -> Iterator[Table]:
        node, holds = self._node, self._node.state.description
        match node.WhichOneof("operator"):
            case "group_aggregate":
                yield self._results(holds, self._groups, node.group_aggregate.key_count)
            case "window_aggregate":
                holds = holds.replace("for each pane", "for each open window")
                yield self._results(holds, self._open_windows, 2 + node.window_aggregate.key_count)
            case "session_aggregate":
                yield self._results(holds, self._open_windows, 2 + node.session_aggregate.key_count)
            case "join":
                yield from self._sides()
            case "over":
                yield from self._over()
            case "upsert":
                yield self._rows("", holds, self._outputs.names)
            case "tally":  # With no key, each row has its id first.
                yield self._rows("", holds, self._outputs.names, int(not node.tally.key_count))
            case "top_n" | "ledger":
                yield self._rows("", holds, self._inputs[0])
            case "remember":
                yield self._rows("", holds, self._outputs.names, key_count=len(self._inputs[0]))
            case "mirror":  # Each row has its id and generation first.
                yield self._rows("", holds, self._outputs.names, first=2)
            case _:
                raise TailraceError(f"This version of Tailrace cannot show the state of {node.id}.")
        if part := next((p for p in (TIMES, EARLIER_TIMES) if self._stored.snapshots(node, p)), ""):
            yield replace(self._last_seen(part), suffix="seen")

    def _sides(self) -> Iterator[Table]:
        holds = ["the rows of the join's left side", "the rows of the join's right side"]
        if self._node.join.HasField("as_of") and not self._node.updating:
            holds = ["the rows that await the watermark", "the versions that a row may still meet"]
        for part, what, names in zip(("left", "right"), holds, self._inputs, strict=True):
            yield self._rows(part, what, names)

    def _over(self) -> Iterator[Table]:
        plan, names = self._node.over, self._inputs[0]
        if plan.mode == Over.UPDATING:
            holds = "every row, with the results of its functions with OVER"
            yield self._rows("", holds, self._outputs.names, key_count=len(names))
        elif plan.mode != Over.BY_ARRIVAL:
            yield self._rows("", "the rows that await the watermark", names)
        if plan.mode == Over.BY_TIME and plan.calls:
            yield self._rows("history", "the emitted rows that a frame may still reach", names)
        if plan.mode in (Over.BY_TIME, Over.BY_ARRIVAL) and plan.running:
            yield self._combined(
                "totals",
                "each partition's running values, over the rows emitted",
                self._layouts["totals"],
                [*names[: plan.key_count], *self._outputs.names[-len(plan.running) :]],
                key_count=plan.key_count,
            )

    def _last_seen(self, part: str) -> Table:
        expiring = next(each for each in self._layouts.values() if each.time_column is None)
        count = expiring.key_count
        schema = by_place([*expiring.schema.types[:count], pa.int64()])
        keys = "".join(f"column_{place}, " for place in range(count))
        return self._combined(
            part,
            "when a row of each key last came, for state_ttl",
            Layout(schema, count, (), (Accumulator.MAX,)),
            distinct_names([*self._inputs[0][:count], "last_seen"]),
            sql=f"SELECT {keys} make_timestamp(column_{count}) FROM {{scan}}",
        )

    def _groups(self) -> Iterator[Sequence[pa.Array]]:
        operator = GroupAggregate(self._node, self._stored.context(self._node))
        for columns in operator.current_rows():
            yield columns or [pa.array([True])]

    def _open_windows(self) -> Iterator[Sequence[pa.Array]]:
        """What they would give if the input ended now."""
        operator = build_operator(self._node, self._stored.context(self._node))
        for rows in operator.on_watermark(times.END):
            yield rows.batch.columns

    def _results(
        self, holds: str, scan: Callable[[], Iterator[Sequence[pa.Array]]], key_count: int
    ) -> Table:
        fields = self._outputs or _PRESENT
        types, names = fields.types, fields.names
        size = self._size(*self._layouts)
        return Table(self._node, "", holds, size, types, scan, names, key_count=key_count)

    def _combined(
        self,
        part: str,
        holds: str,
        layout: Layout,
        names: list[str],
        sql: str = Table.sql,
        key_count: int | None = None,
    ) -> Table:
        """A part with one row for each key."""

        def scan() -> Iterator[Sequence[pa.Array]]:
            store = self._stored.context(self._node).store
            for rows in store.table(self._node.state.name, layout, part).in_parts(MAX_BATCH_ROWS):
                yield rows.columns

        types = layout.schema.types
        return Table(self._node, part, holds, self._size(part), types, scan, names, sql, key_count)

    def _rows(
        self, part: str, holds: str, names: list[str], first: int = 0, key_count: int | None = None
    ) -> Table:
        """A part that holds whole rows, then perhaps their weight.

        One key may have them all, so they are netted by DuckDB, which can spill.
        """
        layout, end = self._layouts[part], first + len(names)

        def scan() -> Iterator[Sequence[pa.Array]]:
            return (rows.columns for rows in self._stored.runs(self._node, part, layout))

        shown = ", ".join(f"column_{place}" for place in range(first, end))
        shown, names = shown or "present", names or _PRESENT.names
        rows = "(SELECT *, true AS present FROM {scan})"
        sql = f"SELECT {shown} FROM {rows}"
        if len(layout.schema) > end:
            netted = f"SELECT {shown}, sum(column_{end})::BIGINT AS n FROM {rows} GROUP BY ALL"
            sql = f"SELECT {shown} FROM (SELECT {shown}, unnest(range(n)) FROM ({netted}))"
        types = layout.schema.types
        return Table(self._node, part, holds, self._size(part), types, scan, names, sql, key_count)

    def _size(self, *parts: str) -> int:
        snapshots = (each for part in parts for each in self._stored.snapshots(self._node, part))
        return sum({(r.file, r.offset): r.length for s in snapshots for r in s.runs}.values())
