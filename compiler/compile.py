"""The compiler's stages, in order."""

import operator
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tailrace.compiler import limits
from tailrace.compiler.errors import SqlError
from tailrace.dataflow.plan.state_specs import add_missing_specs
from tailrace.protos.plan_pb2 import Plan
from tailrace.protos.udf_pb2 import UdfFile


def compile_sql(
    text: str,
    *,
    filename: str,
    base_folder: str,
    variables: Mapping[str, str],
    includes: Mapping[str, str] | None = None,
    output: str = "json",
    udf_files: Mapping[str, str] | None = None,
    earlier: Callable[[], Plan] = Plan,
    given_tables: Mapping[str, Mapping[str, str]] | None = None,
    build_connector: Callable[[Any, dict[str, str]], Any] = operator.call,
) -> Plan:
    """Compile a script, or raise CompileError. `output` is the format of a bare SELECT's rows.

    `includes` holds each included file by its path from the script's folder: none is read here.
    `udf_files` holds the source of each Python file by its name. A fault in one is a UsageError.
    `earlier` gives the plan that this one replaces, if need be, for its `inferred` and `choices`.
    `given_tables` holds the options of tables that the script may use without defining them.
    `build_connector` calls the function that builds a table's source or sink, with its options.
    """
    # Imported here so that whoever only explains a stored plan does not wait for sqlglot.
    from tailrace.compiler.bind.script import bind_script
    from tailrace.compiler.bind.tables.inference import Inferences
    from tailrace.compiler.bind.tables.script_tables import with_given_tables
    from tailrace.compiler.bind.tables.settings import table_ttls
    from tailrace.compiler.lower import lower
    from tailrace.compiler.rules import rewrite
    from tailrace.compiler.scalars import udfs
    from tailrace.compiler.syntax.ast import Select
    from tailrace.compiler.syntax.diagnostics import located
    from tailrace.compiler.syntax.sources import Sources
    from tailrace.compiler.syntax.statements import parse_sources
    from tailrace.dataflow.udfs import inspection

    # Never lowered again: another thread may be compiling.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), limits.PYTHON_FRAMES))
    base_folder = os.path.abspath(base_folder)
    sources = Sources(text, includes or {}, filename)
    try:
        statements = with_given_tables(parse_sources(sources, variables), given_tables or {})
        is_bare_select = bool(statements) and isinstance(statements[-1], Select)
        earlier = Plan if is_bare_select else earlier
        inferences = Inferences(lambda: earlier().inferred)
        files = [UdfFile(name=name, source=source) for name, source in (udf_files or {}).items()]
        with udfs.declared(inspection.inspect_files(files)):
            writes, settings = bind_script(
                statements, sources.text, base_folder, output, inferences, build_connector
            )
            ttls = settings.state_ttl_us, table_ttls(statements)
            followed = earlier if settings.optimiser else None
            sinks, choices = rewrite(writes, *ttls, followed, keeps_state=not is_bare_select)
            nodes = lower(sinks)
        expiries = (each for n in nodes for each in (n.state.expiry, n.last_seen.expiry))
        ttls_us = [ttl_us for expiry in expiries for ttl_us in expiry.ttl_us if ttl_us]
        plan = Plan(
            nodes=nodes,
            base_folder=base_folder,
            bare_select=is_bare_select,
            shortest_ttl_us=min(ttls_us, default=0),
            rejects_failed_rows=settings.on_error == "reject",
            udf_files=files,
            inferred=inferences.made,
            is_lasting=True,
            choices=choices,
        )
        return add_missing_specs(plan)
    except SqlError as error:
        raise located(error, sources) from None
    except RecursionError:
        too_deep = SqlError("The script is nested too deeply. Move inner parts into views.", 0)
        raise located(too_deep, sources) from None
