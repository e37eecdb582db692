"""The schedules that a sink must survive. Each takes a rig, and raises AssertionError."""

import contextlib
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tailrace.connectors.api.sink import Sink, SupportsReconcile, commit
from tailrace.connectors.testing.rigs import Guarantee, SinkRig
from tailrace.connectors.testing.sink_driver import Checkpoint, SinkDriver
from tailrace.dataflow.errors import RetryableError, TailraceError


def shows_rows_when_promised(rig: SinkRig) -> None:
    """Check that rows appear by their commit, and for exactly once not before their checkpoint."""
    with SinkDriver(rig) as pipeline:
        pipeline.start()
        pipeline.checkpoint()
        pipeline.write(10)
        pipeline.prepare()  # It is aborted, so its tickets go into the next.
        pipeline.expect_nothing_early()
        pipeline.write(5)
        if not pipeline.checkpoint().deferred:
            pipeline.expect_answer()
        pipeline.stop()
        pipeline.expect_answer()


def survives_crashes_before_the_commit_point(rig: SinkRig) -> None:
    """Check recovery from crashes before a checkpoint is complete, with and without tickets."""
    with SinkDriver(rig) as pipeline:
        pipeline.start()
        pipeline.write(6)
        pipeline.checkpoint()
        pipeline.write(5)
        pipeline.start()
        pipeline.write(7)
        pipeline.prepare()
        pipeline.start()
        pipeline.expect_nothing_early()
        pipeline.write(8)
        pipeline.stop()
        pipeline.expect_answer()


def survives_crashes_around_commits_while_rescaling(rig: SinkRig) -> None:
    """Check recovery at a new parallelism after none, one or all of the tickets were committed."""
    with SinkDriver(rig) as pipeline:
        for parallelism, committed in ((2, 0), (3, 1), (1, 99)):
            pipeline.start(parallelism)
            pipeline.write(9)
            pipeline.complete()
            pipeline.commit(committed)
        pipeline.start(2)
        pipeline.expect_answer()
        pipeline.write(3)
        pipeline.stop()
        pipeline.expect_answer()


def commits_once_however_often_asked(rig: SinkRig) -> None:
    """Check that concurrent and repeated commits of the same tickets are harmless."""
    with SinkDriver(rig) as pipeline, ThreadPoolExecutor() as threads:
        pipeline.start()
        pipeline.write(10)
        latest = pipeline.complete()
        tickets = latest.tickets + latest.deferred
        racers = [pipeline.new_sink() for _ in range(3)]

        def commit_all(sink: Sink[Any]) -> None:
            with contextlib.suppress(RetryableError):  # The loser of a race may have to recover.
                for ticket in tickets:
                    commit(sink, ticket)

        list(threads.map(commit_all, racers))
        pipeline.start()
        pipeline.expect_answer()


def ignores_a_process_that_wakes_late(rig: SinkRig) -> None:
    """Check that the writers and the committer of a replaced attempt do no harm."""
    with SinkDriver(rig) as pipeline:
        pipeline.start()
        frozen = pipeline.new_sink()
        pipeline.write(9)
        tickets, writers = pipeline.complete().tickets, pipeline.writers
        pipeline.write(2)
        pipeline.start(3)
        pipeline.write(6)
        pipeline.checkpoint()
        for writer in writers:
            with contextlib.suppress(TailraceError):
                writer.prepare(99)
        with contextlib.suppress(TailraceError):
            for ticket in tickets:
                commit(frozen, ticket)
        pipeline.stop()
        pipeline.expect_answer()


def never_passes_over_a_lost_ticket(rig: SinkRig) -> None:
    """Check that committing a discarded ticket either raises or publishes its rows."""
    with SinkDriver(rig) as pipeline:
        pipeline.start(1)
        pipeline.write(5)
        lost = pipeline.prepare()
        pipeline.start(1)  # It discards what those tickets name.
        try:
            for ticket in lost.tickets + lost.deferred:
                commit(pipeline.new_sink(), ticket)
        except TailraceError:
            return
        if not lost.tickets + lost.deferred or rig.guarantee is Guarantee.AT_LEAST_ONCE:
            pipeline.write(5)
            pipeline.stop()
        pipeline.latest = lost
        pipeline.expect_answer()


def starts_over_with_low_numbers(rig: SinkRig) -> None:
    """Check that no row is skipped when attempt and checkpoint numbers start again from 1."""
    with SinkDriver(rig) as pipeline:
        for _ in range(2):
            pipeline.start(1)
            pipeline.write(3)
            pipeline.stop()
        pipeline.forget_history()
        pipeline.start(1)
        pipeline.write(3)
        pipeline.stop()
        pipeline.expect_answer()


def shares_its_destination(rig: SinkRig) -> None:
    """Check that a second pipeline in the same destination leaves the first one's rows alone."""
    with SinkDriver(rig) as one, SinkDriver(rig, first_id=10**6) as other:
        one.start(1)
        one.write(5)
        one.complete()
        for _ in range(2):
            other.start(1)
            other.write(3)
            other.stop()
        one.start(1)
        one.expect_answer()
        other.expect_answer()


def lists_its_keys_to_be_reconciled(rig: SinkRig) -> None:
    """Check that a keyed sink with `list_keys` lists just its rows, and deletes by key alone."""
    kind = rig.loaded.sink
    if not (rig.keyed and kind and issubclass(kind, SupportsReconcile)):
        return
    with SinkDriver(rig, first_id=10**6) as deleted, SinkDriver(rig) as pipeline:
        deleted.start()
        for count in (9, 1):  # The second deletes a key.
            deleted.write(count)
            deleted.checkpoint()
        deleted.stop()
        deleted.expect_answer()
        sink = deleted.new_sink()
        assert isinstance(sink, SupportsReconcile)
        listed = {key for keys in sink.list_keys() for key in keys["id"].to_pylist()}
        held = {row["id"] for row in deleted.seen()}
        assert listed == held, f"list_keys gave {listed}, but the destination holds {held}"
        pipeline.start()
        pipeline.write(9)
        pipeline.prepare()  # These rows are staged, and need not be listed.
        pipeline.reconcile()
        pipeline.complete()
        pipeline.start(3)
        deleted.latest = Checkpoint(0)
        deleted.expect_answer()
        pipeline.expect_answer()


def survives_a_random_schedule(rig: SinkRig, seed: int = 0, steps: int = 10) -> None:
    """Check a seeded sequence of writes, checkpoints, aborts, crashes and rescales."""
    chance = random.Random(seed)
    with SinkDriver(rig) as pipeline:
        pipeline.start()
        for _ in range(steps):
            pipeline.write(chance.randrange(6))
            match chance.choice(["checkpoint", "checkpoint", "abort", "crash", "crash in commit"]):
                case "checkpoint":
                    pipeline.checkpoint()
                case "abort":
                    pipeline.prepare()
                case "crash":
                    pipeline.start(chance.randint(1, 3))
                case _:
                    pipeline.complete()
                    pipeline.commit(chance.randrange(3))
                    pipeline.start(chance.randint(1, 3))
        pipeline.expect_nothing_early()
        pipeline.write(6 * steps)
        pipeline.stop()
        pipeline.expect_answer()


SINK_CHECKS: tuple[Callable[[SinkRig], None], ...] = (
    shows_rows_when_promised,
    survives_crashes_before_the_commit_point,
    survives_crashes_around_commits_while_rescaling,
    commits_once_however_often_asked,
    ignores_a_process_that_wakes_late,
    never_passes_over_a_lost_ticket,
    starts_over_with_low_numbers,
    shares_its_destination,
    lists_its_keys_to_be_reconciled,
    survives_a_random_schedule,
)
