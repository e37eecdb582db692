"""Give each call of a Python function a step of its own, since DuckDB runs none."""

from collections.abc import Sequence
from dataclasses import replace

from tailrace.compiler import udfs
from tailrace.compiler.relations import Project, Relation, Scan, pass_through, transform, where
from tailrace.compiler.relations.joins import Join
from tailrace.compiler.rules.python_calls.guards import Lifted, Lifter
from tailrace.compiler.templates import CALL_MARK


def lift_python_calls(sinks: Sequence[Relation]) -> list[Relation]:
    # For a Project, the same with the results of the calls so far: SELECT reuses those of WHERE.
    with_results: dict[Relation, tuple[Relation, list[Lifted]]] = {}

    def lift(relation: Relation, _: Relation) -> Relation:
        if isinstance(relation, Scan):
            relation = _computed_after(relation)
        elif isinstance(relation, Join):
            relation = _tested_after(relation)
        if not isinstance(relation, Project):
            return relation
        lifter = Lifter(*with_results.get(relation.input, (relation.input, [])))
        if predicate := relation.predicate:
            predicate = lifter.without_calls(predicate, is_tested=True)
        if predicate and any(CALL_MARK in each.template for each in relation.outputs.values()):
            lifter.relation, predicate = where(lifter.relation, predicate), None
        outputs = {c: lifter.without_calls(value) for c, value in relation.outputs.items()}
        if not lifter.lifted:
            return relation
        results = pass_through(each.result for each in lifter.lifted)
        wide = Project((lifter.relation,), outputs | results, predicate)
        narrow = Project((wide,), pass_through(outputs))
        with_results[narrow] = wide, lifter.lifted
        return narrow

    return transform(sinks, lift) if udfs.by_name() else list(sinks)


def _computed_after(scan: Scan) -> Relation:
    later = {column: v for column, v in scan.computed.items() if CALL_MARK in v.template}
    for column, value in later.items():
        if scan.updating:
            place = "in a column of a changelog table"
            udfs.refuse_calls(value.template, place, "Call it in a view.")
        if column == scan.event_time:
            udfs.refuse_calls(value.template, "for a table's event time", "Compute that in SQL.")
    if not later:
        return scan
    rows = replace(scan, computed={c: v for c, v in scan.computed.items() if c not in later})
    return Project((rows,), pass_through(scan.columns) | later)


def _tested_after(join: Join) -> Relation:
    if not (join.condition and CALL_MARK in join.condition.template):
        return join
    if join.kind != "inner":
        udfs.refuse_calls(
            join.condition.template,
            "in this condition: outside an inner join, only in a key or a filter of one side",
            "Write f(a.x) = b.y, call it in a subquery, or test it in WHERE.",
        )
    outputs = tuple(dict.fromkeys([*join.outputs, *join.condition.reads]))
    pairs = replace(join, condition=None, outputs=outputs)
    return Project((pairs,), pass_through(join.columns), join.condition)
