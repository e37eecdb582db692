"""The process in which a server compiles and describes plans. `compiler.py` starts it."""

import os
import signal
from collections.abc import Callable, Mapping
from typing import Any

from tailrace.compiler import CompileError, compile_sql, explain
from tailrace.compiler.explain import describe_node
from tailrace.dataflow.errors import UsageError
from tailrace.dataflow.failures import failure_of
from tailrace.dataflow.process.children import connect_to_parent
from tailrace.dataflow.process.logs import log_to_stderr
from tailrace.dataflow.process.start_up import begin_start_up
from tailrace.dataflow.secrets import references
from tailrace.protos.plan_pb2 import Plan


def main() -> None:
    """Answer each request with its result or its error, until the parent closes the connection."""
    begin_start_up()
    log_to_stderr()
    parent = connect_to_parent()
    try:
        while True:
            name, arguments, seconds = parent.recv()
            signal.alarm(seconds)  # A call that hangs must not outlive a killed server.
            outcome = _outcome(_FUNCTIONS[name], arguments)
            signal.alarm(0)
            parent.send((outcome, references.substitutions()))
    except (EOFError, ConnectionError):
        os._exit(0)  # An orderly exit would wait for a plugin's threads.


def _outcome(function: Callable[..., object], arguments: Mapping[str, Any]) -> object:
    try:
        return function(**arguments)
    except CompileError as error:
        return error
    except UsageError as error:  # The server may not be able to unpickle a subclass.
        return UsageError(str(error))
    except Exception as error:  # A plugin or a storage library may raise anything.
        return UsageError(f"Cannot compile the script: {failure_of(error).message}")


def _compile(query: str, earlier: Plan, **options: Any) -> Plan:
    return compile_sql(query, earlier=lambda: earlier, **options)


def _seal(**script: Any) -> dict[str, Any]:
    from tailrace.compiler.syntax.script_secrets import sealed_script  # With sqlglot.

    return sealed_script(**script)._asdict()


def _describe_nodes(plan: Plan) -> dict[str, list[str]]:
    by_id = {node.id: node for node in plan.nodes}
    return {node.id: list(describe_node(node, by_id)) for node in plan.nodes}


_FUNCTIONS: dict[str, Callable[..., object]] = {
    "compile": _compile,
    "seal": _seal,
    "explain": explain,
    "describe_nodes": _describe_nodes,
}

if __name__ == "__main__":
    main()
