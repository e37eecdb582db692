"""Opens a checkpoint's state, and presents each operator's as the tables that a user expects."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import pyarrow as pa

from tailrace.dataflow import times
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.kernels.duck import quote_name
from tailrace.dataflow.kernels.hashing import ALL_HASHES, HashRange
from tailrace.dataflow.plan.queries import ARRIVAL, feeders_of, fields_of, plan_of_state
from tailrace.dataflow.plan.state_specs import EARLIER_TIMES, TIMES, Column
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import Manifest, StateSnapshot
from tailrace.protos.plan_pb2 import Accumulator, Node, Plan, StateSpec
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Context
from tailrace.worker.operators.catalog import build_reader
from tailrace.worker.operators.scalar.expressions import catchable
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.limits import Budget, Limits
from tailrace.worker.state.run import read_run
from tailrace.worker.state.store import StateStore, restored_times

RESIDENT_BYTES = 256 << 20

# DuckDB has no table without a column, and a query may need to know only that there are rows.
_PRESENT = pa.schema([("present", pa.bool_())])

# Columns that the compiler makes for its next step.
_INTERNAL = re.compile(r"(\w+_argument|window_last|slide_start)(_\d+)?")


class Copies(Folder):
    """State files, read from where they lie in one open file, and named as their originals."""

    def __init__(self, url: str, descriptor: int, places: Mapping[str, tuple[int, int]]) -> None:
        self.url = url
        self._descriptor, self._places = descriptor, places

    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        if name not in self._places:
            raise UsageError("Write each table's name in the query as it is listed.")
        first, last = self._places[name]
        start, end = first + (start or 0), last if end is None else min(last, first + end)
        return os.pread(self._descriptor, max(end - start, 0), start)


class Stored:
    """The state in one checkpoint, opened for reading."""

    def __init__(self, manifest: Manifest, folder: Folder) -> None:
        self.manifest = manifest
        self.plan = plan_of_state(manifest)
        self._folder = folder
        self._nodes = {node.id: node for node in self.plan.nodes}
        self._limits = Limits(budget=Budget(RESIDENT_BYTES))

    def inputs(self, node: Node) -> list[Node]:
        return feeders_of(node, self._nodes)

    def snapshots(self, node: Node, part: str | None = None) -> list[StateSnapshot]:
        return [
            each
            for each in self.manifest.snapshot.states
            if each.state_name == node.state.name and part in (None, each.part)
        ]

    def context(self, node: Node) -> Context:
        """The context of a subtask that owns every key. Its changes are never written back."""
        return self._context(node, self.snapshots(node))

    def layouts(self, node: Node) -> dict[str, Layout]:
        """The layout of each table that the node's operator opens, by its part."""
        build_reader(node, context := self._context(node, []))
        return {part: t.layout for part, t in context.store.tables_of(node.state.name).items()}

    def runs(self, node: Node, part: str, layout: Layout) -> Iterator[pa.RecordBatch]:
        """The live rows of one run after another, with nothing added up."""
        snapshots = self.snapshots(node, part)
        _, live_from_us = restored_times(snapshots)
        for claim in (claim for snapshot in snapshots for claim in snapshot.runs):
            run = read_run(self._folder, claim, layout)
            run = run.slice(claim.first_row, len(run))
            run = run.within(HashRange(claim.first_hash, claim.last_hash))
            yield run.during(live_from_us, times.END).rows

    def _context(self, node: Node, restored: list[StateSnapshot]) -> Context:
        store = StateStore(self._folder, "", ALL_HASHES, restored, self._limits)
        return Context(self.plan, self.inputs(node), store, [], _never, _never)


def _never(*arguments: object) -> NoReturn:
    raise AssertionError("An operator that is only read takes no rows.")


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
    """The tables to show for all the stateful nodes of a checkpoint."""
    for node in stored.plan.nodes:
        if node.HasField("state"):
            yield from _Tables(stored, node).all()


def distinct_names(names: Iterable[str]) -> list[str]:
    """Make names unique in any letter case, by adding numbers."""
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


def shown_columns(plan: Plan, table: Table, binds: Callable[[str], bool]) -> list[tuple[str, str]]:
    """Name an aggregate's columns as its query does: `total`, where the state has `sum_v`.

    Returns each name with its SQL over the table's own columns. They are the columns of the SELECT
    that follows, without its filter, and any that it leaves out.
    """
    if table.key_count is None:
        return [(name, quote_name(name)) for name in table.columns if name != ARRIVAL]
    keys, results = table.columns[: table.key_count], table.columns[table.key_count :]
    selected: dict[str, str] = {}
    used: set[str] = set()
    for name, sql in _selected(plan, table.node):
        reads = {each for each in table.columns if quote_name(each) in sql}
        is_copy = any(re.fullmatch(rf"{re.escape(each)}_\d+", name) for each in reads)
        is_passed = any(sql == quote_name(each) for each in reads)
        # Without the filter, or in a window that is not complete, an expression may fail.
        if not is_passed:
            sql = f"TRY({catchable(sql)})"
        if reads and not (is_passed and is_copy) and not _INTERNAL.fullmatch(name) and binds(sql):
            selected.setdefault(sql, name)
            used |= reads if is_passed else reads.difference(keys)

    def left_out(names: Iterable[str]) -> list[tuple[str, str]]:
        return [(n, quote_name(n)) for n in names if n not in {*used, "slide_start", ARRIVAL}]

    chosen = [(name, sql) for sql, name in selected.items()]
    before, after = left_out(keys), left_out(results)
    # The query's own names come first in any clash.
    names = distinct_names(name for name, _ in [*chosen, *before, *after])
    named = list(zip(names, (sql for _, sql in [*chosen, *before, *after]), strict=True))
    middle, end = len(chosen), len(chosen) + len(before)
    return [*named[middle:end], *named[:middle], *named[end:]]


def _selected(plan: Plan, node: Node) -> Iterable[tuple[str, str]]:
    for reader in plan.nodes:
        if all(edge.node != node.id for edge in reader.inputs):
            continue
        for field, column in zip(fields_of(reader), reader.project.columns, strict=False):
            members = "".join(f".{quote_name(member)}" for member in column.members)
            passed = f"({quote_name(column.input)}){members}" if members else None
            if not column.is_null:
                yield field.name, column.sql or passed or quote_name(column.input)
