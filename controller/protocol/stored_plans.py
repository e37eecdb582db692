"""A stored plan outlives its compiler: an unchanged script goes on with the plan that it has.

A newer compiler may plan the same SQL with other state, which only a backfill could fill.
"""

from tailrace.controller.protocol.records import Settings
from tailrace.dataflow.secrets.sealing import unseal
from tailrace.protos.plan_pb2 import Plan


def has_same_script(stored: Settings, new: Settings) -> bool:
    """Whether two versions were compiled from the same text, variables, files and columns."""
    # The plans of release 0.1.0 say too little of their state, and had faults that are now mended.
    return stored.plan.is_lasting and _inputs(stored) == _inputs(new)


def to_plan_anew(stored: Plan) -> Plan:
    """What a rebuild keeps of a plan: its inferred columns, and none of the optimiser's choices."""
    return Plan(inferred=stored.inferred)


def _inputs(settings: Settings) -> object:
    plan, named = settings.plan, (settings.variables, settings.includes)
    texts = [{name: unseal(text) for name, text in each.items()} for each in named]
    return unseal(settings.query), texts, list(plan.udf_files), plan.base_folder, plan.inferred
