"""Generated queries and change streams. `make soak` runs more seeds."""

import pytest

from sql.comparison import Difference
from sql.seeds import run_seed
from tailrace.worker.operators.join.regular import JoinSide
from tailrace.worker.state.store import StateStore

SEEDS, SEEDS_PER_TEST = 300, 10


@pytest.mark.parametrize("first", range(0, SEEDS, SEEDS_PER_TEST))
def test_generated_queries_give_the_batch_answer(first):
    for seed in range(first, first + SEEDS_PER_TEST):
        run_seed(seed)


def forget_matches(monkeypatch):
    monkeypatch.setattr(JoinSide, "add_pairs", lambda side, rows, pairs: None)


def restore_from_one_subtask(monkeypatch):
    restore = StateStore.restore
    monkeypatch.setattr(
        StateStore, "restore", lambda store, saved, layout: restore(store, saved[:1], layout)
    )


@pytest.mark.parametrize("plant", [forget_matches, restore_from_one_subtask])
def test_the_seeds_catch_a_planted_bug(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(Difference):
        for seed in range(SEEDS):
            run_seed(seed)
