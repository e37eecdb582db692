"""Each test removes one rule of the protocol, and the simulation must notice."""

import copy
import math
from dataclasses import replace
from types import SimpleNamespace

import pytest

from simulation.attempt import Attempt
from simulation.metadata import MemoryStore
from simulation.sink import Sink
from simulation.world import SimulationFailure, simulate
from tailrace.controller import archive
from tailrace.controller.archive import Archive
from tailrace.controller.protocol import commands, coordinator, gate, lifecycle, startup
from tailrace.controller.protocol.instructions import send_to_all
from tailrace.controller.protocol.pipeline import Pipeline, Saving
from tailrace.controller.protocol.records import Intent, Status
from tailrace.controller.protocol.transitions import drop_attempt, replace_attempt
from tailrace.controller.recorder import Recorder
from tailrace.controller.scheduling import allocation
from tailrace.controller.scheduling.scheduler import Scheduler
from tailrace.controller.store.pipelines import FencedError, PipelineStore
from tailrace.controller.store.schema import pipelines
from tailrace.protos.control_pb2 import Commit, Order


@pytest.fixture
def plant(monkeypatch):
    """Replace a function with the decorated one, which gets the original first."""

    def replacing(owner, name):
        original = getattr(owner, name)

        def decorate(bug):
            monkeypatch.setattr(owner, name, lambda *args, **named: bug(original, *args, **named))

        return decorate

    return replacing


def assert_caught(*rules, database=None):
    for seed in range(1000):
        try:
            simulate(seed, database=database)
        except SimulationFailure as failure:
            if failure.rule not in rules:
                raise
            print(f"Caught by seed {seed}, as {failure.rule}.")
            return
    pytest.fail("No seed caught the bug.")


def test_a_database_that_checks_no_fence(plant, sqlite):
    @plant(PipelineStore, "_compare_and_set")
    def _(original, store, expected_attempt, *conditions, **values):
        if not store._execute(
            pipelines.update().filter_by(id=store._id).where(*conditions).values(**values)
        ):
            raise FencedError

    assert_caught("fence", "numbers", database=sqlite)


def test_a_superseded_controller_still_saves(plant):
    @plant(MemoryStore, "save")
    def _(original, store, record):
        store._update(lambda row: True, record=record)

    assert_caught("intent", "settles")


def test_reports_of_a_stale_attempt_are_believed(plant):
    @plant(lifecycle, "_is_current")
    def _(original, state, event):
        return hasattr(state.attempt, "attempt")

    assert_caught("needless failure", "exactly once")


def test_a_checkpoint_number_is_used_again_after_a_failure(plant):
    @plant(PipelineStore, "take_number")
    def _(original, store, attempt):
        latest = store.read().latest
        return latest.number + 1 if latest else original(store, attempt)

    assert_caught("numbers")


def test_sinks_commit_before_the_commit_point(plant):
    @plant(coordinator, "_collect")
    def _(original, before, phase, event, now):
        state, instructions = original(before, phase, event, now)
        if isinstance(state.phase, coordinator.Publishing):
            order = Order(attempt=state.attempt, commit=Commit(checkpoint=phase.checkpoint))
            instructions += send_to_all(state.workers, order)
        return state, instructions

    assert_caught("commit point")


def test_a_stop_is_reported_before_its_commit(plant):
    @plant(coordinator, "_enter")
    def _(original, state, phase, now):
        is_last = isinstance(phase, coordinator.Committing) and phase.is_final
        return original(state, coordinator.Halted() if is_last else phase, now)

    assert_caught("final checkpoint", "exactly once")


def test_recovery_commits_nothing_again(plant):
    @plant(startup, "_settle")
    def _(original, state, latest):
        return original(state, replace(latest, is_committed=True))

    assert_caught("exactly once")


def test_recovery_discards_before_it_commits(plant):
    @plant(Attempt, "settle")
    def _(original, attempt, order):
        attempt.pipeline.sink.discard_staged(attempt.number)
        return original(attempt, order)

    assert_caught("fatal error")


def test_the_tickets_of_an_aborted_checkpoint_are_forgotten(plant):
    @plant(Attempt, "tickets_up_to")
    def _(original, attempt, checkpoint):
        return [ticket for ticket in attempt.unconfirmed if ticket.checkpoint == checkpoint]

    assert_caught("exactly once")


def test_a_commit_is_not_safe_to_repeat(plant):
    @plant(Sink, "commit")
    def _(original, sink, ticket):
        staged = dict(sink.staged)
        sink.published.discard(ticket)
        original(sink, ticket)
        sink.staged = staged

    assert_caught("exactly once")


def test_clean_up_reads_the_latest_number_last(plant):
    @plant(Archive, "clean_up")
    def _(original, real, keep):
        store, listed, hasty = real._store, real._store.checkpoints(), copy.copy(real)
        hasty._store = SimpleNamespace(
            read=store.read,
            checkpoints=lambda: listed,
            forget_unless_pinned=store.forget_unless_pinned,
        )
        original(hasty, keep)

    assert_caught("files")


def test_clean_up_deletes_files_newer_than_the_latest_checkpoint(plant):
    @plant(archive, "_delete_unnamed")
    def _(original, folder, latest, named):
        original(folder, math.inf, named)

    assert_caught("files")


def test_clean_up_forgets_that_checkpoints_share_files(plant):
    @plant(Archive, "_state_files")
    def _(original, real, checkpoint):
        files = original(real, checkpoint)
        return {name for name in files if int(name.partition("-")[0]) == checkpoint.number}

    assert_caught("files")


def test_an_attempt_begins_before_its_intent_is_stored(monkeypatch):
    def begin(before):
        state, instructions = gate.begin(replace(before, saving=Saving(before.record)))
        return replace(state, saving=before.saving), instructions

    stages = [begin if stage is gate.begin else stage for stage in gate.STAGES]
    monkeypatch.setattr(gate, "STAGES", stages)
    assert_caught("intent")


def test_a_new_controller_runs_what_was_stopped(plant):
    @plant(Pipeline, "loaded")
    def _(original, record, **named):
        if record.status is Status.STOPPED:
            record = replace(record, status=Status.CREATED, intent=Intent.RUN)
        return original(record, **named)

    assert_caught("stopped")


def test_a_rewind_happens_again_at_each_attempt(plant):
    @plant(Recorder, "_begin")
    def _(original, recorder, serial, stored, settings):
        if branch := settings.branch:
            settings = replace(settings, branch=replace(branch, lineage=stored.latest.lineage))
        return original(recorder, serial, stored, settings)

    assert_caught("exactly once")


def test_an_abandoned_start_fences_off_its_successor(plant):
    @plant(PipelineStore, "begin_attempt")
    def _(original, store, is_wanted):
        return original(store)

    assert_caught("needless failure")


def test_a_rescale_takes_no_final_checkpoint(monkeypatch):
    monkeypatch.setattr(gate, "replace_attempt", lambda state, passing: drop_attempt(state))
    assert_caught("final checkpoint")


def test_a_force_restart_waits_for_a_checkpoint(monkeypatch):
    monkeypatch.setattr(commands, "drop_attempt", lambda s: replace_attempt(s, Status.RESTARTING))
    assert_caught("gets through")


def test_slots_in_use_are_given_to_another_pipeline(plant):
    @plant(allocation, "free_room")
    def _(original, fleet, claims, grants):
        return original(fleet, {p: replace(c, occupied=()) for p, c in claims.items()}, grants)

    assert_caught("capacity")


def test_a_pipeline_at_rest_keeps_its_slots(plant):
    @plant(Scheduler, "claim")
    def _(original, scheduler, pipeline, claim):
        if claim.slot_count:
            original(scheduler, pipeline, claim)

    assert_caught("capacity", "settles")
