import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from simulation.cluster import Cluster
from simulation.world import BackfillWorld, ScheduledWorld, World, simulate
from support.soak import soak_all_but

SEED_COUNT, CHUNK_SIZE = 1000, 200

COMMON_BACKFILL_SITUATIONS = [
    f"backfill {news}" for news in ("switched", "cancelled", "failed", "recovers", "released")
]
BACKFILL_SITUATIONS = [
    *COMMON_BACKFILL_SITUATIONS,
    *(f"stop in {stage}" for stage in ("catching_up", "halting")),
    *(f"cancelbackfill in {stage}" for stage in ("catching_up", "halting")),
    "backfill stays paused",
    "backfill taken over",
    "old version yields",
    "switch taken over",
    "switch finds a later checkpoint",
    "switch with a pending commit",
]
RARE_BACKFILL_SITUATIONS = ["stop in switching", "yielding is no use", "backfill meets a rewind"]

SITUATIONS = [
    *COMMON_BACKFILL_SITUATIONS,
    *(f"controller {fault}" for fault in ("crashes", "freezes", "shuts down")),
    *(f"worker {fault}" for fault in ("crashes", "freezes", "leaves", "joins")),
    *(f"late {operation}" for operation in ("query", "statement", "read", "write", "delete")),
    "failed operation",
    "lost answer",
    "lost message",
    "repeated message",
    "gave up waiting",
    "tickets of an aborted checkpoint carried on",
    "recovery commits tickets",
    "ticket committed again",
    "commit by a fenced attempt",
    "staged rows discarded",
    "file deleted",
    "savepoint",
    "rewind",
    "drained",
    "Failed",
    "pipelines share a worker",
    "waits for capacity",
    *(f"final checkpoint while {s}" for s in ("Rescaling", "Restarting", "Stopping", "Finishing")),
    *(
        f"{command} while {status}"
        for command in ("force restart", "stop at once", "reconfigure")
        for status in ("Scheduling", "Running", "Rescaling", "Restarting", "Recovering", "Stopping")
    ),
]

RUN_SITUATIONS = [
    *COMMON_BACKFILL_SITUATIONS,
    *(
        f"run for {cause}"
        for cause in ("schedule", "trigger", "recovery", "rewind", "drain", "update")
    ),
    *(f"run {result}" for result in ("Succeeded", "Failed", "Stopped", "Interrupted")),
    *(f"schedule {change}" for change in ("added", "changed", "removed")),
    *(f"trigger while {status}" for status in ("Waiting", "Running")),
    "clock jumps",
    "missed firings",
    "lost answer",
]
OWNERSHIP_SITUATIONS = [
    "backfill switched",
    "backfill taken over",
    *(f"member {fault}" for fault in ("joins", "crashes", "restarts", "freezes", "is cut off")),
    "member all are cut off",
    "own taken back",
    "orphan taken",
    "waiting one shared",
    "placed",
    "owner finds itself shut out",
    "run Interrupted",
]


def check_seeds(kind, seeds, situations):
    reached = sum((simulate(seed, kind).reached for seed in seeds), Counter())
    assert [situation for situation in situations if not reached[situation]] == []


@pytest.mark.slow
@pytest.mark.parametrize("first", soak_all_but(range(0, SEED_COUNT, CHUNK_SIZE), 0))
def test_every_check_holds(first):
    check_seeds(World, range(first, first + CHUNK_SIZE), SITUATIONS)


@pytest.mark.slow
@pytest.mark.parametrize("first", soak_all_but(range(0, 2000, 100), 0))
def test_every_check_holds_with_schedules(first):
    check_seeds(ScheduledWorld, range(first, first + 100), RUN_SITUATIONS)


@pytest.mark.slow
@pytest.mark.parametrize("first", soak_all_but(range(0, 600, 25), 0))
def test_every_check_holds_with_several_controllers(first):
    check_seeds(Cluster, range(first, first + 25), OWNERSHIP_SITUATIONS)


@pytest.mark.slow
def test_every_check_holds_with_many_backfills():
    check_seeds(BackfillWorld, range(50), BACKFILL_SITUATIONS)


@pytest.mark.soak
@pytest.mark.parametrize("first", range(50, 1050, 500))
def test_every_check_holds_in_a_backfills_rare_situations(first):
    check_seeds(BackfillWorld, range(first, first + 500), RARE_BACKFILL_SITUATIONS)


@pytest.mark.quick_sample(3)
@pytest.mark.parametrize(("kind", "count"), [(World, 10), (ScheduledWorld, 5), (Cluster, 2)])
def test_every_check_holds_for_a_few_more_seeds(kind, count):
    check_seeds(kind, range(5000, 5000 + count), situations=[])


@pytest.mark.parametrize("seed", soak_all_but(range(20), 0))
@pytest.mark.parametrize("kind", [ScheduledWorld, Cluster])
def test_runs_and_leases_in_memory_behave_as_the_real_sql_does(sqlite, kind, seed):
    assert simulate(seed, kind, database=sqlite).lines() == simulate(seed, kind).lines()


@pytest.mark.slow
def test_the_store_in_memory_gives_the_same_runs_as_the_real_one(sqlite):
    for seed in range(10):
        assert simulate(seed, database=sqlite).lines() == simulate(seed).lines()


@pytest.mark.slow
def test_backfills_in_memory_behave_as_the_real_sql_does(sqlite):
    for seed in range(3):
        real = simulate(seed, BackfillWorld, database=sqlite)
        assert real.lines() == simulate(seed, BackfillWorld).lines()


@pytest.mark.slow
def test_another_process_replays_the_same_runs():
    command = [sys.executable, "-m", "simulation", "--trace", "0", "15"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONHASHSEED": "1"}
    printed = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    lines = [line for seed in range(15) for line in simulate(seed).lines()]
    assert printed.stdout.splitlines() == [*lines, "0 of 15 seeds failed."]
