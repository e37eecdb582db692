"""Each test removes one rule of the protocol, and the simulation must notice."""

import copy
import math
from dataclasses import replace
from types import SimpleNamespace

import pytest

from simulation.attempt import Attempt
from simulation.cluster import Cluster
from simulation.cluster_store import MemoryClusterStore
from simulation.sink import Sink
from simulation.world import BackfillWorld, ScheduledWorld, SimulationFailure, World, simulate
from tailrace.controller.checkpoints import storage
from tailrace.controller.checkpoints.storage import CheckpointStorage
from tailrace.controller.driver.backfill_effects import BackfillExecutor
from tailrace.controller.driver.effects import EffectExecutor
from tailrace.controller.edits import switching
from tailrace.controller.protocol import (
    backfill,
    commands,
    coordinator,
    events,
    lifecycle,
    ownership,
    reconcile,
    runs,
    schedules,
    startup,
    tables,
)
from tailrace.controller.protocol import pipeline as pipeline_module
from tailrace.controller.protocol.instructions import send_to_all
from tailrace.controller.protocol.pipeline import Pipeline, Saving, drop_attempt, replace_attempt
from tailrace.controller.protocol.records import Intent, Result, RowTotals, Status
from tailrace.controller.scheduling import allocation
from tailrace.controller.scheduling.scheduler import Scheduler
from tailrace.controller.server.cluster.membership import Membership
from tailrace.controller.store.memory import MemoryStore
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


@pytest.fixture(autouse=True)
def only_the_backfill_world_has_backfills(monkeypatch):
    """They would slow the search for other bugs."""
    monkeypatch.setattr(World, "backfill_shares", (0,))


def assert_caught(*rules, kind=None, database=None):
    for seed in range(1000):
        try:
            simulate(seed, kind, database=database)
        except SimulationFailure as failure:
            if failure.rule in rules:  # In some seeds, the bug breaks another rule first.
                print(f"Caught by seed {seed}, as {failure.rule}.")
                return
    pytest.fail(f"No seed caught the bug as {' or '.join(rules)}.")


def test_a_database_that_checks_no_fence(plant, sqlite):
    @plant(PipelineStore, "compare_and_set")
    def _(original, store, expected_attempt, *conditions, **values):
        if not store.database.execute(
            pipelines.update().filter_by(id=store._id).where(*conditions).values(**values)
        ):
            raise FencedError

    assert_caught("fence", "numbers", "owner", database=sqlite)


def test_a_superseded_controller_still_saves(plant):
    @plant(MemoryStore, "save")
    def _(original, store, record):
        store._update(lambda row: True, record=record)

    assert_caught("owner")


@pytest.mark.slow
def test_reports_of_a_stale_attempt_are_believed(plant):
    @plant(lifecycle, "is_current")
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
    @plant(coordinator, "collect")
    def _(original, before, phase, event, now):
        state, instructions = original(before, phase, event, now)
        if isinstance(state.phase, coordinator.Publishing):
            order = Order(attempt=state.attempt, commit=Commit(checkpoint=phase.checkpoint))
            instructions += send_to_all(state.workers, order)
        return state, instructions

    assert_caught("commit point")


def test_a_stop_is_reported_before_its_commit(plant):
    @plant(coordinator, "enter")
    def _(original, state, phase, now):
        is_last = isinstance(phase, coordinator.Committing) and phase.is_final
        return original(state, coordinator.Halted() if is_last else phase, now)

    assert_caught("final checkpoint", "exactly once")


def test_recovery_commits_nothing_again(plant):
    @plant(startup, "order_recommit")
    def _(original, state, latest):
        return original(state, replace(latest, is_committed=True))

    assert_caught("exactly once")


def test_recovery_discards_before_it_commits(plant):
    @plant(Attempt, "recommit")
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


@pytest.mark.slow
def test_clean_up_reads_the_latest_number_last(plant):
    @plant(CheckpointStorage, "clean_up")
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
    @plant(storage, "delete_unnamed")
    def _(original, folder, latest, named):
        original(folder, math.inf, named)

    assert_caught("files")


def test_clean_up_forgets_that_checkpoints_share_files(plant):
    @plant(CheckpointStorage, "state_files")
    def _(original, real, checkpoint):
        files = original(real, checkpoint)
        return {name for name in files if int(name.partition("-")[0]) == checkpoint.number}

    assert_caught("files")


def test_an_attempt_begins_before_its_intent_is_stored(monkeypatch):
    def begin(before):
        state, instructions = reconcile.begin(replace(before, saving=Saving(before.record)))
        return replace(state, saving=before.saving), instructions

    stages = [begin if stage is reconcile.begin else stage for stage in reconcile.STAGES]
    monkeypatch.setattr(reconcile, "STAGES", stages)
    assert_caught("intent")


@pytest.mark.slow
def test_a_new_controller_runs_what_was_stopped(plant):
    @plant(Pipeline, "loaded")
    def _(original, record, **named):
        if record.status is Status.STOPPED:
            record = replace(record, status=Status.CREATED, intent=Intent.RUN)
        return original(record, **named)

    assert_caught("stopped")


def test_a_rewind_happens_again_at_each_attempt(plant):
    @plant(EffectExecutor, "begin_attempt")
    def _(original, recorder, serial, stored, settings):
        if branch := settings.branch:
            settings = replace(settings, branch=replace(branch, lineage=stored.latest.lineage))
        return original(recorder, serial, stored, settings)

    assert_caught("exactly once")


@pytest.mark.slow
def test_an_abandoned_start_fences_off_its_successor(plant):
    @plant(PipelineStore, "begin_attempt")
    def _(original, store, is_wanted):
        return original(store)

    assert_caught("needless failure")


@pytest.mark.slow
def test_a_rescale_takes_no_final_checkpoint(monkeypatch):
    monkeypatch.setattr(reconcile, "replace_attempt", lambda state, status: drop_attempt(state))
    assert_caught("final checkpoint")


def test_a_force_restart_waits_for_a_checkpoint(monkeypatch):
    monkeypatch.setattr(commands, "drop_attempt", lambda s: replace_attempt(s, Status.RESTARTING))
    assert_caught("gets through")


@pytest.mark.slow
def test_slots_in_use_are_given_to_another_pipeline(plant):
    @plant(allocation, "free_resources")
    def _(original, fleet, claims, grants):
        return original(fleet, {p: replace(c, occupied=()) for p, c in claims.items()}, grants)

    assert_caught("capacity")


def test_a_stopped_pipeline_keeps_its_slots(plant):
    @plant(Scheduler, "claim")
    def _(original, scheduler, pipeline, claim):
        if claim.slot_count:
            original(scheduler, pipeline, claim)

    assert_caught("capacity", "converges")


@pytest.mark.slow
def test_a_switch_does_not_check_that_it_is_at_the_latest_checkpoint(plant):
    @plant(BackfillExecutor, "switch")
    def _(original, executor, switch):
        latest = executor._pipeline_store.read().latest
        return original(executor, replace(switch, checkpoint=latest.number))

    assert_caught("switch", kind=BackfillWorld)


@pytest.mark.slow
def test_a_new_controller_runs_the_old_version_after_the_switchs_checkpoint(plant):
    @plant(Pipeline, "loaded")
    def _(original, record, **named):
        return original(record, **named | {"switched_by": None})

    assert_caught("switch", kind=BackfillWorld)


def test_a_backfills_watermark_passes_its_target(monkeypatch):
    monkeypatch.setattr(tables, "_within_target", lambda table, target, watermark_us: watermark_us)
    assert_caught("target", kind=BackfillWorld)


@pytest.mark.slow
def test_adopted_files_are_named_so_that_clean_up_takes_them(plant):
    @plant(BackfillExecutor, "_adopt_files")
    def _(original, executor, backfilled, own, latest, prefix):
        original(executor, backfilled, own, latest, f"0-{prefix}")

    assert_caught("files", kind=BackfillWorld)


def test_a_switch_keeps_the_state_that_a_rebuild_replaces(plant):
    @plant(switching, "with_backfill")
    def _(original, *arguments):
        return original(*arguments)[0], {}

    assert_caught("state", kind=BackfillWorld)


def test_a_backfill_is_released_before_its_end_is_stored(plant):
    @plant(backfill, "drive")
    def _(original, before, *more):
        hasty = replace(before, saving=replace(before.saving, stored=before.record))
        state, instructions = original(before if before.active_backfill else hasty, *more)
        return replace(state, saving=before.saving), instructions

    assert_caught("released", "files", kind=BackfillWorld)


def test_a_backfill_runs_on_when_its_pipeline_stops(plant):
    @plant(commands, "_with_backfill_told")
    def _(original, state, command):
        return state if isinstance(command, events.Stop) else original(state, command)

    assert_caught("stopped", kind=BackfillWorld)


def test_a_trigger_opens_a_run_beside_the_open_one(plant):
    @plant(runs, "ask")
    def _(original, state, cause):
        if state.runs.open_run and state.is_stored:
            return runs.start_run(state, schedules.parse(state.settings.schedule), cause)[0]
        return original(state, cause)

    assert_caught("overlap", kind=ScheduledWorld)


def test_a_new_controller_numbers_runs_from_one(plant):
    @plant(Pipeline, "loaded")
    def _(original, record, **named):
        return original(replace(record, runs=replace(record.runs, run=None)), **named)

    assert_caught("run ids", "claimed", kind=ScheduledWorld)


def test_a_trigger_is_answered_before_it_is_stored(monkeypatch):
    def is_stored(state):
        stored = state.saving.stored
        wanted = (state.settings, state.intent, state.rescale_to, state.runs.run)
        return (
            stored
            and (stored.settings, stored.intent, stored.rescale_to, stored.runs.run) == wanted
        )

    monkeypatch.setattr(Pipeline, "is_stored", property(is_stored))
    assert_caught("trigger", kind=ScheduledWorld)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [schedules.Cron, schedules.Interval])
def test_missed_firings_are_made_up(monkeypatch, kind):
    def following(schedule, due, now):
        return schedule.first(due) if kind is schedules.Cron else due + schedule.seconds

    monkeypatch.setattr(kind, "following", following)
    assert_caught("firings", kind=ScheduledWorld)


def test_a_waiting_pipeline_keeps_its_slots(monkeypatch):
    def claim(state):
        return (state, []) if state.status is Status.WAITING else reconcile.claim(state)

    stages = [claim if stage is reconcile.claim else stage for stage in reconcile.STAGES]
    monkeypatch.setattr(reconcile, "STAGES", stages)
    assert_caught("waiting", kind=ScheduledWorld)


def test_the_end_of_a_runs_input_closes_windows(plant):
    @plant(tables, "restore")
    def _(original, *arguments, **named):
        return original(*arguments, **named | {"keep_open": False})

    assert_caught("windows open", kind=ScheduledWorld)


def test_a_run_ends_before_its_sources_have_read(monkeypatch):
    monkeypatch.setattr(tables.Table, "has_caught_up", True)
    monkeypatch.setattr(Attempt, "read_source", lambda attempt: None)
    assert_caught("reads all", kind=ScheduledWorld)


def test_every_run_counts_the_rows_of_those_before(plant):
    @plant(runs, "start_run")
    def _(original, state, *more):
        return original(replace(state, runs=replace(state.runs, counted=RowTotals())), *more)

    assert_caught("runs add up", kind=ScheduledWorld)


@pytest.mark.soak
def test_a_checkpoint_that_completes_after_its_run_is_counted_for_none(plant):
    @plant(runs, "start_run")
    def _(original, state, *more):
        return original(replace(state, runs=replace(state.runs, counted=None)), *more)

    assert_caught("runs add up", kind=ScheduledWorld)


def test_a_run_cut_short_is_not_listed(plant):
    @plant(MemoryStore, "_list_run")
    def _(original, store, run):
        if run.result is not Result.INTERRUPTED:
            original(store, run)

    assert_caught("runs listed", kind=ScheduledWorld)


@pytest.mark.slow
def test_a_firing_wakes_a_failed_pipeline(plant):
    @plant(lifecycle, "react")
    def _(original, state, event):
        if (
            state.terminal_status is Status.FAILED
            and (state.runs.next_at or math.inf) <= state.wall_time
        ):
            state = commands.wake(state, None)
        return original(state, event)

    assert_caught("stays failed", kind=ScheduledWorld)


def test_the_next_firing_is_polled_for(monkeypatch):
    monkeypatch.setattr(pipeline_module, "CLOCK_CHECK_SECONDS", 0.01)
    assert_caught("busy loop", kind=ScheduledWorld)


def test_a_run_reads_before_it_is_claimed(monkeypatch):
    def save(state):
        if state.runs.open_run and not state.saving.in_flight:
            return replace(state, saving=Saving(state.record)), []
        return reconcile.save(state)

    stages = [save if stage is reconcile.save else stage for stage in reconcile.STAGES]
    monkeypatch.setattr(reconcile, "STAGES", stages)
    assert_caught("claimed", kind=Cluster)


def test_an_owner_that_wakes_still_claims_runs(plant):
    @plant(MemoryStore, "save")
    def _(original, store, record):
        if record.runs.open_run:
            store._update(lambda row: True, record=record)
        else:
            original(store, record)

    assert_caught("owner", kind=Cluster)


@pytest.mark.slow
def test_a_late_heartbeat_is_taken_for_a_death(plant):
    @plant(MemoryClusterStore, "controllers")
    def _(original, cluster_store):
        return [replace(each, is_live=each.is_fresh) for each in original(cluster_store)]

    @plant(MemoryClusterStore, "take")
    def _(original, cluster_store, takeover):
        return original(cluster_store, replace(takeover, reason=ownership.Reason.GIVEN))

    assert_caught("undisturbed", "cooling", kind=Cluster)


@pytest.mark.slow
def test_the_first_one_back_from_an_outage_judges_the_others(monkeypatch):
    monkeypatch.setattr(Membership, "is_steady", lambda membership: True)
    assert_caught("undisturbed", kind=Cluster)


def test_a_joiner_takes_running_pipelines(plant):
    @plant(ownership, "share_out")
    def _(original, assignments, *more):
        moves = original([replace(each, status=Status.WAITING) for each in assignments], *more)
        return [
            (replace(takeover, reason=ownership.Reason.GIVEN), receiver)
            for takeover, receiver in moves
        ]

    assert_caught("undisturbed", kind=Cluster)


def test_a_joiner_does_not_wait_for_the_cooling(plant):
    @plant(ownership, "decide")
    def _(original, *arguments, **named):
        return original(*arguments, **named | {"cooling_seconds": 0})

    assert_caught("cooling", kind=Cluster)


def test_a_joiner_balances_for_ever(plant):
    @plant(ownership, "decide")
    def _(original, *arguments, **named):
        return replace(original(*arguments, **named), ends_balancing=False)

    assert_caught("cooling", kind=Cluster)


def test_a_stopped_orphan_is_left(plant):
    @plant(ownership, "inherit")
    def _(original, assignments, *more):
        return original([each for each in assignments if each.status is not Status.STOPPED], *more)

    assert_caught("orphans", "converges", kind=Cluster)


def test_a_restarted_controller_does_not_take_its_own_back(plant):
    @plant(MemoryClusterStore, "take")
    def _(original, cluster_store, takeover):
        is_own = takeover.assignment.owner and takeover.assignment.controller == cluster_store.id
        return None if is_own else original(cluster_store, takeover)

    assert_caught("orphans", "converges", kind=Cluster)


def test_a_new_pipeline_goes_to_the_first_controller(plant):
    @plant(ownership, "least_loaded")
    def _(original, controllers, assignments):
        return original(controllers, [])

    assert_caught("least loaded", kind=Cluster)
