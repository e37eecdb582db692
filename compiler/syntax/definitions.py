"""Writes out what a statement takes from earlier ones: macros, and the table that it is LIKE."""

from dataclasses import replace

from tailrace.compiler import limits
from tailrace.compiler.errors import SqlError, unknown_name
from tailrace.compiler.syntax import ast
from tailrace.compiler.syntax.like import merged
from tailrace.compiler.syntax.macros import Macros


class Definitions:
    """The macros, tables and views of the statements so far."""

    def __init__(self) -> None:
        self.has_macros = False
        self._macros = Macros()
        self._tables: dict[str, ast.CreateTable] = {}
        self._views: set[str] = set()
        self._inherited = 0

    def written_out(self, statement: ast.Written, *, is_included: bool) -> list[ast.Statement]:
        """Take in the next statement, and return it as the binder needs it. A macro gives none."""
        expanded = self._macros.expanded
        match statement:
            case ast.CreateMacro():
                self._macros.define(statement)
                self.has_macros = True
                return []
            case ast.CreateTable():
                return [self._table(replace(statement, is_shared=is_included))]
            case ast.CreateView():
                self._views.add(statement.name.key)
                return [replace(statement, query=expanded(statement.query), is_shared=is_included)]
            case ast.Insert() | ast.Select():
                return [replace(statement, query=expanded(statement.query))]
        return [statement]

    def _table(self, table: ast.CreateTable) -> ast.CreateTable:
        for column in table.columns:
            column.computed = column.computed and self._macros.expanded(column.computed)
        if (watermark := table.watermark) and watermark.expression:
            expression = self._macros.expanded(watermark.expression)
            table.watermark = replace(watermark, expression=expression)
        if table.like:
            table = merged(table, table.like, self._base(table.like.table))
        self._tables[table.name.key] = table
        return table

    def _base(self, name: ast.Name) -> ast.CreateTable:
        if name.key in self._views:
            advice = "LIKE copies a table. A sink with no columns takes those of its query."
            raise SqlError(f"'{name.text}' is a view.", name.at, advice)
        if (base := self._tables.get(name.key)) is None:
            if not self._tables:
                advice = "Define it first with CREATE TABLE."
                raise SqlError(f"There is no table '{name.text}'.", name.at, advice)
            known = (each.name.text for each in self._tables.values())
            raise unknown_name("table", name.text, name.at, known)
        self._inherited += len(base.columns) + len(base.options)
        if self._inherited > limits.INHERITED_PARTS:
            message = f"LIKE copies more than {limits.INHERITED_PARTS:,} columns and options."
            raise SqlError(message, name.at, "Split the script into several pipelines.")
        base.is_shared = True
        return base
