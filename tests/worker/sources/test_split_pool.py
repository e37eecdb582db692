from functools import partial

from tailrace.protos.checkpoint_pb2 import SplitState
from tailrace.worker.sources import splits
from tailrace.worker.sources.linger import Linger, LingerGrid
from tailrace.worker.sources.splits import SplitPool

IDLE_SECONDS = 60


def dormant_pool(**watermarks):
    """Its splits fell silent at the time 0."""
    pool = SplitPool(
        partial(Linger, LingerGrid(5, 0, 0)),
        bounded=False,
        idle_timeout=IDLE_SECONDS,
    )
    for name, watermark_us in watermarks.items():
        pool.add(SplitState(id=name, watermark_us=watermark_us))
        pool.note_caught_up(split := pool.take_busy())
        pool.gave_nothing(split, 0, idle_floor_us=0)
        pool.set_aside(split, watermark_us, finished=False)
    return pool


def stored(pool):
    return [[split.id for split in page.splits] for page in pool.pages.snapshots("t")]


def test_a_dormant_split_holds_the_watermark_until_it_is_idle():
    pool = dormant_pool(a=10, b=90)
    pool.awaken(lambda splits: [], IDLE_SECONDS - 1, idle_floor_us=50)
    progress = pool.progress()
    assert (progress.lowest_unfinished_us, progress.lowest_active_us) == (10, 10)
    pool.awaken(lambda splits: [], IDLE_SECONDS, idle_floor_us=50)
    progress = pool.progress()
    assert progress.lowest_unfinished_us == 50 and not progress.HasField("lowest_active_us")
    assert [(split.id, split.watermark_us) for split in pool.slowest()] == [("a", 50), ("b", 90)]


def test_a_split_with_news_is_not_moved_past_it():
    pool = dormant_pool(a=10, b=20)
    pool.awaken(lambda splits: ["a"], IDLE_SECONDS, idle_floor_us=50)
    assert pool.progress().lowest_unfinished_us == 10 and stored(pool) == [["b"]]
    assert [split.id for split in pool.take_lingered(IDLE_SECONDS)] == ["a"]


def test_a_dropped_split_holds_nothing_back():
    pool = dormant_pool(a=10, b=20)
    pool.add(SplitState(id="c", watermark_us=5))
    pool.add(SplitState(id="d", finished=True))
    pool.drop(["a", "c", "d", "elsewhere"])
    assert pool.progress().lowest_unfinished_us == 5, "its reader may yet find rows to be lost"
    pool.set_aside(pool.take_busy(), 5, finished=False)
    assert pool.progress().lowest_unfinished_us == 20
    assert stored(pool) == [["b"]] and not pool.active


def test_a_page_stays_the_same_while_its_splits_do(monkeypatch):
    monkeypatch.setattr(splits, "PAGE_SPLITS", 2)
    pool = dormant_pool(a=1, b=2, c=3, d=4, e=5)
    before = pool.pages.snapshots("t")
    pool.awaken(lambda splits: ["c"], IDLE_SECONDS, idle_floor_us=50)
    after = pool.pages.snapshots("t")
    assert stored(pool) == [["a", "b"], ["d"], ["e"]] and after[::2] == before[::2]
