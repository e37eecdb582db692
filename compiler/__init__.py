"""Compiles a SQL script into a plan.

`syntax` parses a script, `bind` turns it into relations, `rules` rewrite those, and `lower` writes
them out as a plan.
"""

from tailrace.compiler.compile import compile_sql
from tailrace.compiler.explain import explain
from tailrace.dataflow.errors import CompileError

__all__ = ["CompileError", "compile_sql", "explain"]
