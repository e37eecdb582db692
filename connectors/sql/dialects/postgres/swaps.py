"""Statements that free the unique values of rows which are about to be updated.

PostgreSQL checks a unique index row by row, so no order of updates can swap two values. In these
statements `t` is the stored row, and `s` the staged one, whose columns are c0, c1 and so on.
"""

from tailrace.connectors.sql.catalog import Column, Constraints, Family
from tailrace.connectors.sql.database import Change

_RANDOM = "md5(random()::text)"
_PLACE = "row_number() OVER ()"
_STEPS = {Family.TIMESTAMP: "interval '1 second'", Family.TIME: "interval '1 second'"}


def vacating_statements(change: Change, constraints: Constraints, stage: str) -> list[str]:
    """Statements that free unique values, best first: spare values, NULLs, delete and insert."""
    staged = {each.column: f"s.c{place}" for place, each in enumerate(change.bindings)}
    same_key = " AND ".join(f"t.{column.sql} = {staged[column]}" for column in change.key)
    table, spares, nulls = change.relation.name.sql, {}, {}
    for column in (each.column for each in change.non_key_bindings(constraints.unique)):
        spare = _spare(column, table, f"(SELECT max({staged[column]}) FROM {stage} s)")
        if spare and column.name not in constraints.referring:
            spares[column] = spare
        # A cascade would pass the NULL on, and cut the other row loose.
        if not column.refuses_null and column.name not in constraints.referenced:
            nulls[column] = "NULL"

    def parking(values: dict[Column, str]) -> str:
        chosen = ", ".join(
            f"CASE WHEN t.{column.sql}::text IS NOT DISTINCT FROM {staged[column]}::text "
            f"THEN t.{column.sql} ELSE ({value})::{column.type.sql} END AS {column.sql}"
            for column, value in values.items()
        )
        keys = ", ".join(f"t.{column.sql}" for column in change.key)
        changes = ", ".join(f"{column.sql} = parked.{column.sql}" for column in values)
        equal = " AND ".join(f"t.{column.sql} = parked.{column.sql}" for column in change.key)
        rows = f"SELECT {keys}, {chosen} FROM {table} t JOIN {stage} s ON {same_key}"
        return f"UPDATE {table} t SET {changes} FROM ({rows}) parked WHERE {equal}"

    choices = [nulls | spares, spares | nulls]
    statements = list(dict.fromkeys(parking(values) for values in choices if values))
    is_quiet = constraints.deletes_quietly and change.relation.is_plain
    # A row that refers to a swapped value would end up pointing at another row.
    if is_quiet and not (
        change.relation.has_child_tables or change.non_key_bindings(constraints.referenced)
    ):
        # Foreign keys are checked at the statement's end. The count makes all deletions come first.
        kept = [column for column in change.relation.columns if not column.is_computed]
        statements.append(f"""
            WITH gone AS (DELETE FROM {table} t USING {stage} s WHERE {same_key} RETURNING t.*)
            INSERT INTO {table} ({", ".join(column.sql for column in kept)}) OVERRIDING SYSTEM VALUE
            SELECT {", ".join(staged.get(column, f"t.{column.sql}") for column in kept)}
            FROM gone t JOIN {stage} s ON {same_key} WHERE (SELECT count(*) FROM gone) > 0
        """)
    return statements


def _spare(column: Column, table: str, highest_staged: str) -> str | None:
    """SQL for a value that no row has or is about to get, and that a CHECK is likely to allow."""
    family = column.type.family
    highest = f"greatest((SELECT max({column.sql}) FROM {table}), {highest_staged})"
    if family is Family.TEXT:  # The cast to the column's type cuts it to length.
        return f"translate(left({_RANDOM}, 12), '0123456789', 'ghijklmnop') || t.{column.sql}"
    if family in (Family.INTEGER, Family.DECIMAL, Family.FLOAT, Family.DATE):
        return f"{highest} + ({_PLACE})::int"
    if family in _STEPS:
        return f"{highest} + {_PLACE} * {_STEPS[family]}"
    return _RANDOM if family is Family.BYTES or column.type.base == "uuid" else None
