"""Finds the shared definitions that a script does not use, which are then not bound.

So a template for LIKE may be incomplete, and a pipeline needs neither the secrets, the servers nor
the Python functions of all that an included file defines.
"""

from collections.abc import Sequence

from sqlglot import exp

from tailrace.compiler.syntax import ast


def unused_names(statements: Sequence[ast.Statement]) -> set[str]:
    """The shared tables and views that no other statement leads to, by their keys."""
    unused: dict[str, ast.Statement] = {}
    used: list[ast.Statement] = []
    for each in statements:
        if isinstance(each, ast.CreateTable | ast.CreateView) and each.is_shared:
            unused[each.name.key] = each
        else:
            used.append(each)
    for each in used if unused else ():
        used += [unused.pop(name) for name in _names_in(each) if name in unused]
    return set(unused)


def _names_in(statement: ast.Statement) -> set[str]:
    names = set()
    if isinstance(statement, ast.Insert | ast.CreateWorkflow):
        names.add(statement.table.key)
    if isinstance(statement, ast.Insert | ast.Select | ast.CreateView):
        names |= {table.name.lower() for table in statement.query.find_all(exp.Table)}
    return names
