"""The schedules that a source must survive. Each takes a rig, and raises AssertionError."""

import contextlib
import random
from collections.abc import Callable, Iterator, Sequence

from tailrace.connectors.testing.backfill_driver import BackfillDriver
from tailrace.connectors.testing.rigs import Guarantee, SourceRig
from tailrace.connectors.testing.source_driver import SourceDriver


@contextlib.contextmanager
def _started(rig: SourceRig, columns: Sequence[str] | None = None) -> Iterator[SourceDriver]:
    """A running pipeline, with input that it has yet to read."""
    with SourceDriver(rig, columns) as pipeline:
        if rig.publish is None:
            with SourceDriver(rig) as clean:
                clean.max_records = 65_536
                clean.start(1)
                clean.read_to_end()
                pipeline.given = clean.rows
            if not pipeline.given:
                raise AssertionError("The table has no rows.")
        elif rig.takes_rows_while_down:
            pipeline.publish(12)
        pipeline.start()
        if not pipeline.given:
            pipeline.publish(12)
        yield pipeline


def _add_rows(pipeline: SourceDriver, count: int) -> None:
    if pipeline.rig.publish:
        pipeline.publish(count)


def reads_every_row(rig: SourceRig) -> None:
    """Check that all rows are read, also those added while the pipeline runs."""
    with _started(rig) as pipeline:
        pipeline.expect_everything()
        _add_rows(pipeline, 5)
        pipeline.expect_everything()


def reads_only_the_columns_asked_for(rig: SourceRig) -> None:
    """Check a read of only the primary key, or of no column at all."""
    with _started(rig, rig.primary_key) as pipeline:
        pipeline.expect_everything()


def goes_on_after_a_reader_is_closed(rig: SourceRig) -> None:
    """Check that a new reader goes on from the position of a closed one."""
    with _started(rig) as pipeline:
        for _ in range(3):
            if rig.guarantee is Guarantee.AT_MOST_ONCE:
                pipeline.expect_everything()
            pipeline.read_some(2)
            pipeline.close_readers()
        _add_rows(pipeline, 3)
        pipeline.expect_everything()


def survives_a_crash_before_any_checkpoint(rig: SourceRig) -> None:
    """Check recovery from the splits' start positions."""
    with _started(rig) as pipeline:
        pipeline.read_some(5)
        pipeline.start()
        _add_rows(pipeline, 3)
        pipeline.expect_everything()


def survives_crashes_while_rescaling(rig: SourceRig) -> None:
    """Check recovery at a new parallelism, whether or not the checkpoint was acknowledged."""
    with _started(rig) as pipeline:
        for parallelism, acknowledge in ((3, True), (1, False), (2, True)):
            _add_rows(pipeline, 6)
            pipeline.read_some(4)
            pipeline.checkpoint(acknowledge=acknowledge)
            pipeline.read_some(4)
            pipeline.start(parallelism)
        _add_rows(pipeline, 3)
        pipeline.expect_everything()


def finds_what_came_while_it_was_stopped(rig: SourceRig) -> None:
    """Check that rows added while the pipeline was down are read."""
    with _started(rig) as pipeline:
        pipeline.expect_everything()
        pipeline.checkpoint()
        pipeline.crash()
        if rig.takes_rows_while_down:
            _add_rows(pipeline, 4)
        pipeline.start(3)
        _add_rows(pipeline, 2)
        pipeline.expect_everything()


def survives_a_random_schedule(rig: SourceRig, seed: int = 0, steps: int = 8) -> None:
    """Check a seeded sequence of reads, checkpoints, crashes and rescales."""
    chance = random.Random(seed)
    with _started(rig) as pipeline:
        for _ in range(steps):
            pipeline.max_records = chance.choice([1, 4, 1000])
            _add_rows(pipeline, chance.randint(1, 5))
            pipeline.read_some(chance.randrange(8))
            if chance.random() < 0.5:
                pipeline.checkpoint(acknowledge=chance.random() < 0.7)
                pipeline.read_some(chance.randrange(3))
            if chance.random() < 0.4:
                pipeline.start(chance.randint(1, 3))
        pipeline.max_records = 1000
        pipeline.expect_everything()


def replays_its_history_to_a_moving_end(rig: SourceRig) -> None:
    """Check a backfill beside a running pipeline, the switch to it, and a second backfill."""
    if not SourceDriver(rig).has_history:
        return
    with _started(rig) as pipeline, BackfillDriver(pipeline) as backfill:
        pipeline.read_some(4)
        backfill.catch_up()
        for interruption in (None, backfill.close_readers, backfill.recover):
            _add_rows(pipeline, 4)
            pipeline.read_some(3)
            backfill.catch_up(interruption)
        _add_rows(pipeline, 3)
        backfill.switch()
        pipeline.expect_everything()
        with BackfillDriver(pipeline) as second:
            second.catch_up()
            second.switch()
        _add_rows(pipeline, 3)
        pipeline.expect_everything()


def is_not_disturbed_by_a_cancelled_backfill(rig: SourceRig) -> None:
    """Check that a pipeline reads on, and recovers, after a backfill and its `forget`."""
    if not SourceDriver(rig).has_history:
        return
    with _started(rig) as pipeline:
        pipeline.read_some(4)
        with BackfillDriver(pipeline) as backfill:
            backfill.catch_up()
        _add_rows(pipeline, 3)
        pipeline.expect_everything()
        pipeline.start()
        pipeline.expect_everything()


def replays_columns_that_were_not_read(rig: SourceRig) -> None:
    """Check a backfill of all columns, after a read of only the primary key or of none."""
    if not SourceDriver(rig).has_history:
        return
    with _started(rig, rig.primary_key) as pipeline, BackfillDriver(pipeline) as backfill:
        pipeline.read_some(7)
        backfill.catch_up()
        backfill.switch()
        pipeline.expect_everything()


SOURCE_CHECKS: tuple[Callable[[SourceRig], None], ...] = (
    reads_every_row,
    reads_only_the_columns_asked_for,
    goes_on_after_a_reader_is_closed,
    survives_a_crash_before_any_checkpoint,
    survives_crashes_while_rescaling,
    finds_what_came_while_it_was_stopped,
    survives_a_random_schedule,
    replays_its_history_to_a_moving_end,
    is_not_disturbed_by_a_cancelled_backfill,
    replays_columns_that_were_not_read,
)
