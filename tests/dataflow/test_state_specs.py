"""State specs: added to plans that lack them, and checked against the worker's tables."""

import pytest

from support.engine import Engine
from support.harnesses.editing import plan_of
from tailrace.controller.checkpoints.manifests import read_manifest, write_manifest
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.plan.state_specs import add_missing_specs
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.checkpoint_pb2 import Manifest
from tailrace.protos.plan_pb2 import Plan

TOTALS = "SELECT k, sum(x) AS s, count(*) AS n FROM t GROUP BY k"


def copy_of(query):
    return Plan.FromString(plan_of(query).SerializeToString())


def test_each_plan_of_a_stored_manifest_gets_the_specs_that_it_lacks(tmp_path):
    def manifest_of(plan):
        manifest = Manifest(checkpoint=1, attempt=1, plan=plan, earlier_plan=plan)
        manifest.earlier_plan.superseded.CopyFrom(plan)
        return manifest

    bare = copy_of(TOTALS)
    for node in (each for each in bare.nodes if each.HasField("state")):
        node.state.ClearField("spec")
    write_manifest(Folder(str(tmp_path)), manifest_of(bare))
    assert read_manifest(Folder(str(tmp_path)), 1, 1) == manifest_of(plan_of(TOTALS))


def test_a_stateful_operator_without_a_spec_is_an_error():
    plan = copy_of(TOTALS)
    next(node for node in plan.nodes if node.HasField("partial_aggregate")).state.name = "new"
    with pytest.raises(TailraceError, match="no state spec for the node partial_aggregate_1"):
        add_missing_specs(plan)


def test_a_state_without_a_fingerprint_is_an_error():
    plan = copy_of(TOTALS)
    state = next(node.state for node in plan.nodes if node.HasField("state"))
    state.ClearField("spec")
    state.ClearField("fingerprint")
    with pytest.raises(TailraceError, match="group_aggregate_1 has no fingerprint"):
        add_missing_specs(plan)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda tables: tables.add(part="other"),
        lambda tables: tables[0].ClearField("key_count"),
        lambda tables: tables[0].columns.reverse(),
        lambda tables: tables[0].columns.add(),
    ],
    ids=["another table", "another key", "another order", "another column"],
)
def test_a_worker_refuses_a_spec_that_is_not_that_of_its_tables(spoil, tmp_path):
    plan = copy_of(TOTALS)
    spoil(next(node for node in plan.nodes if node.HasField("state")).state.spec.tables)
    with pytest.raises(TailraceError, match="group_aggregate_1 and its state spec differ"):
        Engine(plan, tmp_path, 1)
