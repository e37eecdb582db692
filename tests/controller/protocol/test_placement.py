"""A pipeline whose source runs Python has one process, and one for each slot on a backlog."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from tailrace.controller.protocol import placement
from tailrace.controller.protocol.placement import Placement
from tailrace.dataflow.process.machine import MAX_PARALLELISM
from tailrace.protos.control_pb2 import SourceProgress
from tailrace.protos.plan_pb2 import Input, Plan

KAFKA = {"source": {"runs_python": True, "can_replay": True}}


@pytest.mark.parametrize(
    ("plan", "calm", "behind"),
    [
        (Plan(nodes=[KAFKA, {"source": {"bounded": True}}]), MAX_PARALLELISM, 1),
        (Plan(nodes=[{"source": {"runs_python": True, "bounded": True}}]), 1, 1),
        (Plan(nodes=[KAFKA], udf_files=[{}]), 1, 1),
        (Plan(nodes=[KAFKA, {"source": {}}]), 1, 1),
        (Plan(nodes=[{"source": {"runs_python": True}}]), 1, 1),
        (Plan(nodes=[{"source": {"can_replay": True}}]), 2, 2),
        (Plan(nodes=[KAFKA], bare_select=True), 2, 2),
        (Plan(nodes=[KAFKA, {"sink": {}, "inputs": [{"routing": Input.HASH}]}]), 2, 2),
    ],
)
def test_only_a_pipeline_that_a_restart_cannot_harm_moves(plan, calm, behind):
    assert placement.slots_per_process(plan, Placement()) == calm
    assert placement.slots_per_process(plan, Placement(is_spread=True)) == behind


def moves(is_behind, seconds):
    """The seconds at which it moves, given whether it has a backlog at each."""
    plan, spread, found = Plan(nodes=[KAFKA]), Placement(), []
    for now in range(seconds):
        report = SourceProgress(lowest_busy_us=0 if is_behind(now, spread.is_spread) else None)
        table = SimpleNamespace(spec=plan.nodes[0].source, reports=[report, report])
        start = SimpleNamespace(start=SimpleNamespace(plan=plan))
        running = SimpleNamespace(ending=None, checkpoints=start, tables={"t": table})
        if (spread := placement.follow(spread, running, now)).is_moving:
            found.append(now)
            spread = placement.follow(replace(spread, is_moving=False), None, now)
    return found


def test_a_burst_moves_nothing():
    assert moves(lambda now, _: now % 10 < 3, 100) == []


def test_it_spreads_for_a_backlog_and_moves_back_once_calm():
    assert moves(lambda now, _: now <= 100, 1000) == [3, 160]


def test_one_that_always_needs_its_processes_tries_ever_more_seldom():
    assert moves(lambda _, is_spread: not is_spread, 2000) == [3, 63, 67, 307, 311, 1271, 1275]
