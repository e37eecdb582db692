"""Lowers calls of Python functions."""

from tailrace.compiler.lower.changes import memoized
from tailrace.compiler.lower.streams import Lowering, Stream, lower_relation
from tailrace.compiler.relations.base import by_fingerprint
from tailrace.compiler.relations.python_calls import CallPython
from tailrace.protos.udf_pb2 import PythonCall


@lower_relation.register
def _call_python(call: CallPython, lowering: Lowering, rows: Stream) -> Stream:
    if rows.updating:
        rows = lowering.pick(rows, by_fingerprint(call.reads(set(call.columns))))
    passed = rows.columns if rows.updating else call.passed
    operator = PythonCall(
        function=call.function,
        arguments=[rows.names[each] for each in call.arguments],
        guard=rows.names[call.guard] if call.guard else "",
        passed=[rows.names[each] for each in passed],
    )
    if not rows.updating:
        return lowering.follow(rows, call.columns, python_call=operator)
    # The function's code may change while its results are downstream, however pure it is.
    what = f"the result of {call.function} for"
    return memoized(lowering, rows, call, [call.result], what, python_call=operator)
