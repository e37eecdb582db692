"""The compiler's stages, in order."""

import os
import sys
from collections.abc import Mapping

from tailrace.compiler import limits
from tailrace.compiler.errors import Mistake
from tailrace.protos.plan_pb2 import Plan


def compile_sql(
    text: str,
    *,
    filename: str,
    base_folder: str,
    variables: Mapping[str, str],
    output: str = "json",
) -> Plan:
    """Compile a script, or raise CompileError. `output` is the format of a bare SELECT's rows."""
    # Imported here so that whoever only explains a stored plan does not wait for sqlglot.
    from tailrace.compiler.bind.script import bind_script
    from tailrace.compiler.lower import lower
    from tailrace.compiler.rules import rewrite
    from tailrace.compiler.syntax.statements import Select, parse_script

    # Never lowered again: another thread may be compiling.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), limits.PYTHON_FRAMES))
    base_folder = os.path.abspath(base_folder)
    try:
        statements = parse_script(text, variables)
        writes, _settings = bind_script(statements, text, base_folder, output)
        return Plan(
            nodes=lower(rewrite(writes)),
            base_folder=base_folder,
            bare_select=isinstance(statements[-1], Select),
        )
    except Mistake as mistake:
        raise mistake.located(text, filename) from None
    except RecursionError:
        too_deep = Mistake("The script is nested too deeply. Move inner parts into views.", 0)
        raise too_deep.located(text, filename) from None
