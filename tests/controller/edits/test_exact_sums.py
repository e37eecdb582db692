"""A stored plan whose sums of doubles are exact goes on running, and an edit converts them."""

import itertools

import pytest
from sql.tiny_limits import tiny_limits

from support.harnesses.editing import Pipeline, instalments, plan_of
from tailrace.dataflow.plan.state_specs import spec_of
from tailrace.protos.plan_pb2 import Plan

ROWS = instalments(seed=5, count=4, size=30)


def with_exact_sums(plan):
    stored = Plan.FromString(plan.SerializeToString())
    for feeder, node in itertools.pairwise(stored.nodes):
        if node.HasField("group_aggregate"):
            node.group_aggregate.rounds = False
            node.state.spec.CopyFrom(spec_of(node, [feeder]))
    return stored


@pytest.mark.parametrize("is_edited", [False, True])
def test_sums_go_on_through_full_buffers(pipeline, tmp_path, is_edited):
    query = "SELECT k, sum(x) AS total, count(*) AS n FROM t GROUP BY k"
    with tiny_limits():
        running = Pipeline(with_exact_sums(plan_of(query)), tmp_path / "stored")
        for number, each in enumerate(ROWS):
            if is_edited and number == 3:
                running.checkpoint()
                assert running.edit(plan_of(query), parallelism=2).losses == []
            running.read(each)
        running.checkpoint()
    assert running.table() == pipeline(query, ROWS).table() != {}
