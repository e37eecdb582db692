import zlib

from tailrace.controller.protocol import tables
from tailrace.controller.protocol.targets import TableTarget
from tailrace.dataflow.times import BEGINNING, END
from tailrace.protos.checkpoint_pb2 import SourceSnapshot, SplitState
from tailrace.protos.control_pb2 import SourceProgress
from tailrace.protos.plan_pb2 import Source


def restored(splits, promised=None, keep_open=False, **spec):
    saved = [SourceSnapshot(state_name="t", splits=splits, watermark_us=promised)]
    spec = Source(state_name="t", **spec)
    return tables.restore(spec, saved, parallelism=2, first_subtask=0, keep_open=keep_open)


def two_splits(**options):
    return restored([SplitState(id="a"), SplitState(id="b")], **options)[0]


def after(table, *reports, now=0.0):
    for subtask, fields in enumerate(reports):
        report = SourceProgress(**{"subtask": subtask, "split_count": 1} | fields)
        table = tables.advance(tables.record(table, report), now)
    return table


def active(time):
    return {"lowest_unfinished_us": time, "lowest_active_us": time, "highest_us": time}


def idle(time):
    return {"lowest_unfinished_us": time, "highest_us": time, "quiet": True}


def test_the_watermark_waits_for_every_subtask_and_is_the_lowest():
    assert after(two_splits(), active(50)).progress.watermark_us == BEGINNING
    assert after(two_splits(), active(50), active(20)).progress.watermark_us == 20


def test_a_split_on_its_way_to_a_subtask_holds_the_watermark_that_it_starts_at():
    table = after(two_splits(), active(50), active(20))
    table, (hand,) = tables.assign(table, [SplitState(id="c")])
    assert hand.splits[0].watermark_us == 20
    assert after(table, active(90), active(90)).progress.watermark_us == 20


def test_an_idle_split_is_told_to_move_and_holds_the_watermark_until_it_has():
    progress = after(two_splits(), active(50), idle(20)).progress
    assert (progress.idle_floor_us, progress.watermark_us) == (50, 20)
    assert after(two_splits(), idle(50), idle(70)).progress.idle_floor_us == 70


def test_idle_advance_follows_the_clock_only_while_all_is_quiet():
    table = after(two_splits(event_time={"idle_advance": True}), idle(50), idle(70), now=10.0)
    table = tables.advance(table, now=12.0)
    assert table.progress.idle_floor_us == 70 + 2_000_000
    table = tables.advance(after(table, active(80), now=12.0), now=20.0)
    assert table.progress.idle_floor_us == 70 + 2_000_000


def test_only_a_bounded_table_ends_and_keep_open_stops_short_of_the_end():
    done = ({"highest_us": 5}, {"highest_us": 9})
    outcomes = [
        after(two_splits(**options), *done)
        for options in ({"bounded": True}, {"bounded": True, "keep_open": True}, {})
    ]
    assert [(table.ended, table.progress.watermark_us) for table in outcomes] == [
        (True, END),
        (True, 9),
        (False, 9),
    ]


def test_a_new_split_never_starts_before_what_was_promised_downstream():
    old = SplitState(id="old", watermark_us=10, finished=True)
    for promised, start in ((5, 10), (30, 30)):
        _, hands = restored([old, SplitState(id="new")], promised)
        assert {split.id: split.watermark_us for hand in hands for split in hand.splits} == {
            "old": 10,
            "new": start,
        }


def test_a_split_that_lay_dormant_is_restored_at_the_watermark_that_carried_it_along():
    splits = [SplitState(id="a", watermark_us=10), SplitState(id="b", watermark_us=70)]
    _, hands = restored(splits, promised=50)
    assert [split.watermark_us for hand in hands for split in hand.splits] == [50, 70]


def test_a_split_that_replaces_a_finished_one_keeps_the_tables_watermark():
    ended = [SplitState(id=n, finished=True, watermark_us=us) for n, us in (("a", 20), ("b", 50))]
    found = SourceSnapshot(state_name="t", splits=[SplitState(id="a"), SplitState(id="b")])
    heirs = tables.with_inherited_watermarks(found, [SourceSnapshot(state_name="t", splits=ended)])
    assert restored(heirs.splits)[0].progress.watermark_us == 50


def test_a_backfill_reads_on_in_a_finished_split_that_a_later_run_has_continued():
    def target(position, finished):
        end = SplitState(id="a", position=position, finished=finished)
        return TableTarget(1, {"a": end}, None, False)

    own = SplitState(id="a", position=b"own", finished=True, end_checksum=zlib.crc32(b"5"))
    saved, first = [SourceSnapshot(state_name="t", splits=[own])], target(b"5", True)
    for later in (first, target(b"9", True), target(b"5", False)):
        settings = {"parallelism": 1, "first_subtask": 0, "keep_open": False, "target": later}
        _, [order] = tables.restore(Source(state_name="t"), saved, **settings)
        assert (order.splits[0].position, order.splits[0].finished) == (b"own", later is first)
        assert later.reopens(first) is (later is not first)
