"""Generated queries and change streams. `make soak` runs more seeds."""

import pytest

from sql import backfill_seeds
from sql.comparison import Difference
from sql.seeds import run_seed
from tailrace.controller.edits.state_matching import Matching
from tailrace.worker.operators.join.regular import JoinSide
from tailrace.worker.state.store import StateStore

SEEDS, BACKFILL_SEEDS, SEEDS_PER_TEST = 300, 200, 10


@pytest.mark.parametrize("first", range(0, SEEDS, SEEDS_PER_TEST))
def test_generated_queries_give_the_batch_answer(first):
    for seed in range(first, first + SEEDS_PER_TEST):
        run_seed(seed)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, BACKFILL_SEEDS, SEEDS_PER_TEST))
def test_queries_that_are_edited_with_a_backfill_give_the_batch_answer(first):
    for seed in range(first, first + SEEDS_PER_TEST):
        backfill_seeds.run_seed(seed)


@pytest.mark.slow
def test_an_updating_sink_that_is_still_empty_gets_an_append_only_querys_history():
    backfill_seeds.run_seed(2194)


@pytest.mark.slow
def test_the_backfill_seeds_catch_a_switch_that_ignores_spools(monkeypatch):
    monkeypatch.setattr(backfill_seeds, "migrate_state", without_spools(monkeypatch))
    with pytest.raises(Difference, match="rows too few"):
        for seed in range(BACKFILL_SEEDS):
            backfill_seeds.run_seed(seed)


def without_spools(monkeypatch, migrate=backfill_seeds.migrate_state):
    def planted(manifest, plan):
        with monkeypatch.context() as patch:
            patch.setattr(Matching, "spools_of", lambda matching, node: {})
            return migrate(manifest, plan)

    return planted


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
