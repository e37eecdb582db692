"""SQL text to plan.

`syntax` parses a script, `bind` turns it into relations, `rules` rewrite those, and `lower` writes
them out as a plan.
"""

from tailrace.compiler.compile import compile_sql
from tailrace.compiler.errors import CompileError
from tailrace.compiler.explain import explain

__all__ = ["CompileError", "compile_sql", "explain"]
