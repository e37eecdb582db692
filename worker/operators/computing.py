"""Builds the operators that evaluate expressions or call functions."""

from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context, Operator
from tailrace.worker.operators.fallible import Fallible, Rejecting
from tailrace.worker.operators.join.lookup import LookupMatches
from tailrace.worker.operators.scalar.deferred_errors import DeferredErrors
from tailrace.worker.operators.scalar.memoize import Memoize
from tailrace.worker.operators.scalar.project import Project
from tailrace.worker.operators.scalar.python_call import PythonCall


def build_computing(node: Node, context: Context) -> Operator:
    if node.HasField("remember"):
        return Memoize(node, context, _fallible(node.remember.body, context))
    inner = _fallible(node, context)
    if context.inputs[0].updating:
        return DeferredErrors(inner, context)
    return Rejecting(inner, context) if context.plan.rejects_failed_rows else inner


def _fallible(node: Node, context: Context) -> Fallible:
    if node.HasField("join"):
        return LookupMatches(node, context)
    return PythonCall(node, context.plan) if node.HasField("python_call") else Project(node)
