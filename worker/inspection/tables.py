"""Each operator's state as the tables that a user would expect."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from tailrace.dataflow.plan.queries import fields_of
from tailrace.dataflow.plan.state_specs import EARLIER_TIMES, TIMES, Column
from tailrace.protos.plan_pb2 import Accumulator, Node, StateSpec
from tailrace.worker.inspection.stored import Stored
from tailrace.worker.operators.base import MAX_BATCH_ROWS
from tailrace.worker.operators.catalog import build_reader
from tailrace.worker.state.layout import Layout, by_place

# DuckDB has no table without a column, and a query may need to know only that there are rows.
_PRESENT = pa.schema([("present", pa.bool_())])


@dataclass(frozen=True)
class Table:
    """One table that `tailrace state` lists and a query can read."""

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


def _listed(places: Iterable[int]) -> str:
    return ", ".join(f"column_{place}" for place in places)


class _Tables:
    def __init__(self, stored: Stored, node: Node) -> None:
        self._stored, self._node = stored, node
        self._layouts = stored.layouts(node)
        self._inputs = [pa.schema(fields_of(each)).names for each in stored.inputs(node)]
        self._outputs = pa.schema(fields_of(node))

    def all(self) -> Iterator[Table]:
        node, spec = self._node, self._node.state.spec
        if spec.HasField("groups"):
            yield self._groups(spec.groups)
        yield from (self._shown(each) for each in spec.tables if each.view != each.HIDDEN)
        if part := next((p for p in (TIMES, EARLIER_TIMES) if self._stored.snapshots(node, p)), ""):
            yield replace(self._last_seen(part), suffix="seen")

    def _shown(self, table: StateSpec.Table) -> Table:
        state, outputs = self._node.state, self._outputs.names
        inputs = outputs if table.view == table.EMITTED_ROWS else self._inputs[table.port]
        by_role = {Column.INPUT: inputs, Column.RESULT: outputs[-len(state.results) :]}
        names = {
            place: by_role[column.role][column.index]
            for place, column in enumerate(table.columns)
            if column.role != Column.INTERNAL
        }
        holds, layout = table.holds or state.description, self._layouts[table.part]
        input_count = sum(column.role == Column.INPUT for column in table.columns)
        key_count = None if table.view == table.INPUT_ROWS else input_count
        if table.view == table.TOTALS:
            sql = f"SELECT {_listed(names)} FROM {{scan}}"
            return self._combined(table.part, holds, layout, [*names.values()], sql, key_count)
        return self._rows(table, holds, names, key_count)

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

    def _groups(self, groups: StateSpec.Groups) -> Table:
        """An aggregate's results, which only its operator can work out from its tables."""
        node, fields = self._node, self._outputs or _PRESENT

        def scan() -> Iterator[Sequence[pa.Array]]:
            for columns in build_reader(node, self._stored.context(node)).current_rows():
                yield columns or [pa.array([True])]

        holds, size = groups.holds or node.state.description, self._size(*self._layouts)
        return Table(
            node, "", holds, size, fields.types, scan, fields.names, key_count=groups.key_count
        )

    def _combined(
        self,
        part: str,
        holds: str,
        layout: Layout,
        names: list[str],
        sql: str,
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
        self, table: StateSpec.Table, holds: str, columns: dict[int, str], key_count: int | None
    ) -> Table:
        """A part that holds whole rows, then perhaps their weight.

        One key may have them all, so they are netted by DuckDB, which can spill.
        """
        part, layout, end = table.part, self._layouts[table.part], len(table.columns)

        def scan() -> Iterator[Sequence[pa.Array]]:
            return (rows.columns for rows in self._stored.runs(self._node, part, layout))

        shown, names = _listed(columns) or "present", [*columns.values()] or _PRESENT.names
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
