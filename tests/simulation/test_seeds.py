import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from simulation.world import simulate

SEED_COUNT, CHUNK_SIZE = 1000, 125

SITUATIONS = [
    *(f"controller {mishap}" for mishap in ("crashes", "freezes", "shuts down")),
    *(f"worker {mishap}" for mishap in ("crashes", "freezes", "leaves", "joins")),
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
        for command in ("force restart", "stop immediate", "reconfigure")
        for status in ("Scheduling", "Running", "Rescaling", "Restarting", "Recovering", "Stopping")
    ),
]


@pytest.mark.parametrize("first", range(0, SEED_COUNT, CHUNK_SIZE))
def test_every_check_holds(first):
    reached = Counter()
    for seed in range(first, first + CHUNK_SIZE):
        reached += simulate(seed).reached
    assert [situation for situation in SITUATIONS if not reached[situation]] == []


def test_the_store_in_memory_gives_the_same_runs_as_the_real_one(sqlite):
    for seed in range(15):
        assert simulate(seed, database=sqlite).lines() == simulate(seed).lines()


def test_another_process_replays_the_same_runs():
    command = [sys.executable, "-m", "simulation", "--trace", "0", "15"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONHASHSEED": "1"}
    printed = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    lines = [line for seed in range(15) for line in simulate(seed).lines()]
    assert printed.stdout.splitlines() == [*lines, "0 of 15 seeds failed."]
