"""The store in memory against the real one, also on calls that no sound controller makes."""

from operator import methodcaller
from random import Random

import pytest

from simulation.metadata import directly
from tailrace.controller.protocol.records import Record, Settings
from tailrace.controller.store.memory import MemoryStore, Rows
from tailrace.controller.store.pipelines import FencedError, PipelineStore
from tailrace.controller.store.rows import Checkpoint
from tailrace.protos.plan_pb2 import Plan

SETTINGS = Settings(Plan())


def random_call(random, stored):
    attempt = stored.attempt - random.choice([0, 0, 1])
    number = max(stored.next_checkpoint - random.choice([1, 1, 2, 3]), 0)
    checkpoint = stored.latest
    if checkpoint is None or checkpoint.number != number:
        checkpoint = Checkpoint(number, None, "lineage", attempt)
    return random.choice(
        [
            methodcaller("save", Record(SETTINGS, restarts=number)),
            methodcaller("begin_attempt"),
            methodcaller("take_number", attempt),
            methodcaller("mark_complete", checkpoint),
            methodcaller("mark_committed", attempt, number),
            methodcaller("pin", number, is_pinned=random.random() < 0.5),
            methodcaller("forget_unless_pinned", number),
            methodcaller("_list", checkpoint),
        ]
    )


def outcome(call, store):
    try:
        result = call(store)
    except FencedError:
        result = FencedError
    return result, store.read(), [(each, each.is_pinned) for each in store.checkpoints()]


@pytest.mark.parametrize("seed", range(3))
def test_both_stores_answer_random_calls_alike(sqlite, seed):
    real, fake = PipelineStore(sqlite, "id"), MemoryStore(Rows(), "id", directly)
    for store in (real, fake):
        store.create("name", Record(SETTINGS), is_served=True)
    random = Random(seed)
    for _ in range(300):
        call = random_call(random, real.read())
        assert outcome(call, fake) == outcome(call, real), call


def test_a_late_listing_brings_no_forgotten_checkpoint_back(sqlite):
    store = PipelineStore(sqlite, "id")
    store.create("name", Record(SETTINGS), is_served=True)
    attempt = store.begin_attempt().attempt
    old, new = (Checkpoint(number, None, "lineage", attempt) for number in (0, 1))
    store.mark_complete(old)
    store.mark_complete(new)
    store.forget_unless_pinned(old.number)
    store._list(old)
    assert store.checkpoints() == [new]
