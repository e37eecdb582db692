"""Builds the operators that evaluate expressions or call functions."""

from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Context, Operator
from tailrace.worker.operators.fallible import Fallible, Rejecting
from tailrace.worker.operators.lookup_join import LookupMatches
from tailrace.worker.operators.project import Project
from tailrace.worker.operators.python_call import PythonCall
from tailrace.worker.operators.remember import Remember
from tailrace.worker.operators.second_chance import SecondChance


def build_computing(node: Node, context: Context) -> Operator:
    if node.HasField("remember"):
        return Remember(node, context, _fallible(node.remember.body, context))
    inner = _fallible(node, context)
    if context.inputs[0].updating:
        return SecondChance(inner, context)
    return Rejecting(inner, context) if context.plan.rejects_failed_rows else inner


def _fallible(node: Node, context: Context) -> Fallible:
    if node.HasField("join"):
        return LookupMatches(node, context)
    return PythonCall(node, context.plan) if node.HasField("python_call") else Project(node)
