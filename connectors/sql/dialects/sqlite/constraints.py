"""Reads the unique indexes and foreign keys of a SQLite table."""

import sqlite3

from tailrace.connectors.sql.catalog import Constraints, Relation

FOREIGN_KEYS = """
    SELECT child.name, k."table", k.id, k.on_delete, k."from",
        coalesce(k."to", (SELECT name FROM pragma_table_info(k."table") WHERE pk = k.seq + 1))
    FROM sqlite_master child, pragma_foreign_key_list(child.name) k
    WHERE child.type = 'table' AND ? COLLATE NOCASE IN (child.name, k."table")
    ORDER BY child.name, k.id, k.seq
"""
_UNIQUE_INDEXES = """
    SELECT list.partial, part.name, coalesce(created.sql, '')
    FROM pragma_index_list(?) list, pragma_index_info(list.name) part
    LEFT JOIN sqlite_master created ON created.name = list.name
    WHERE list."unique"
"""


def constraints(driver: sqlite3.Connection, relation: Relation) -> Constraints:
    """Read which of a table's columns are in unique indexes and foreign keys."""
    table, names = relation.name.name, [column.name for column in relation.columns]
    unique = {name for key in relation.unique_keys for name in key}
    for is_partial, column, statement in driver.execute(_UNIQUE_INDEXES, [table]).fetchall():
        if column is None or is_partial:  # Only its text says what an expression reads.
            text = statement.partition("(")[2].lower()
            unique.update(name for name in names if name.lower() in text)
        elif relation.column(column).is_generated:
            unique.update(names)
        else:
            unique.add(column)
    referring, referenced, refers_to_itself = set[str](), set[str](), False
    for child, parent, _, _, own, theirs in driver.execute(FOREIGN_KEYS, [table]).fetchall():
        is_child, is_parent = child.lower() == table.lower(), parent.lower() == table.lower()
        referring.update([own] * is_child)
        referenced.update(n for n in names if is_parent and n.lower() == (theirs or "").lower())
        refers_to_itself |= is_child and is_parent
    return Constraints(unique, referring, referenced, refers_to_itself)
