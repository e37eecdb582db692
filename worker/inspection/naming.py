"""An aggregate's columns as its query has them: `total`, where the operator keeps `sum_v`."""

import re
from collections.abc import Callable, Iterable

from tailrace.dataflow.kernels.duck import quote_name
from tailrace.dataflow.plan.queries import ARRIVAL, fields_of
from tailrace.protos.plan_pb2 import Node, Plan
from tailrace.worker.inspection.tables import Table, distinct_names
from tailrace.worker.operators.expressions import catchable

# Columns that the compiler makes for its next step.
_INTERNAL = re.compile(r"(\w+_argument|window_last|slide_start)(_\d+)?")


def shown_columns(plan: Plan, table: Table, binds: Callable[[str], bool]) -> list[tuple[str, str]]:
    """Each one's name, and its SQL over the table's own columns.

    They are those of the SELECT that follows, less its filter, and any that it leaves out.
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
