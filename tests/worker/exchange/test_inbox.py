from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from tailrace.dataflow.times import END
from tailrace.worker.exchange.inbox import (
    CREDIT_BYTES,
    Barrier,
    CancelledError,
    Inbox,
    Watermark,
    WatermarkPacer,
)
from tailrace.worker.operators.base import Rows


def rows(*values):
    return pa.record_batch({"v": pa.array(values, pa.int64())})


OVERSIZED = pa.record_batch({"v": pa.arange(0, CREDIT_BYTES // 4)})


def taken(inbox):
    return [getattr(item, "batch", item) for item in inbox.take()]


@pytest.mark.parametrize("item", [Barrier(1), Watermark(END), OVERSIZED])
def test_a_receiver_lingers_only_until_something_cannot_wait(item):
    inbox = Inbox()
    with ThreadPoolExecutor() as threads:
        inbox.put(0, rows(1))
        lingering = threads.submit(inbox.linger, 3600)
        with pytest.raises(TimeoutError):
            lingering.result(0.02)
        threads.submit(inbox.put, 0, item)
        lingering.result()
        inbox.cancel()


def test_each_port_gets_its_own_rows():
    inbox = Inbox([0, 1, 1])
    for sender in range(3):
        inbox.put(sender, rows(sender))
    by_port = {item.port: sorted(item.batch["v"].to_pylist()) for item in inbox.take()}
    assert by_port == {0: [0], 1: [1, 2]}
    assert inbox.take(timeout=0) == []


def test_rows_behind_a_barrier_wait_until_every_sender_has_passed_it():
    inbox = Inbox([0, 0])
    for item in (rows(1), Barrier(7), rows(2)):
        inbox.put(0, item)
    assert taken(inbox) == [rows(1)]
    inbox.put(1, rows(3))
    assert taken(inbox) == [rows(3)]
    inbox.put(1, Barrier(7))
    assert taken(inbox) == [Barrier(7)]
    assert taken(inbox) == [rows(2)]


def test_the_watermark_is_the_slowest_senders_and_follows_the_rows_before_it():
    inbox = Inbox([0, 0])
    for item in (rows(1), Watermark(50), rows(2), Watermark(90)):
        inbox.put(0, item)
    assert taken(inbox) == [rows(1, 2)]
    inbox.put(1, rows(3))
    inbox.put(1, Watermark(70))
    assert taken(inbox) == [rows(3), Watermark(70)]


def test_a_sender_without_credit_waits_but_its_barriers_and_other_senders_do_not():
    inbox = Inbox([0, 0])
    inbox.put(0, OVERSIZED)
    inbox.put(0, Watermark(1))
    inbox.put(0, Barrier(1))
    inbox.put(1, Barrier(1))
    inbox.put(1, OVERSIZED)
    with ThreadPoolExecutor(1) as pool:
        blocked = pool.submit(inbox.put, 0, rows(1))
        with pytest.raises(TimeoutError):
            blocked.result(0.1)
        assert taken(inbox) == [OVERSIZED, Barrier(1)]
        blocked.result(30)


def test_cancelling_frees_a_waiting_sender_and_a_waiting_receiver():
    full, empty = Inbox(), Inbox()
    full.put(0, OVERSIZED)
    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(full.put, 0, OVERSIZED), pool.submit(empty.take)]
        full.cancel()
        empty.cancel()
        assert all(isinstance(each.exception(30), CancelledError) for each in waiting)


def test_a_backlog_holds_watermarks_back_until_it_is_large_or_over_or_a_barrier_comes():
    many, few = (Rows(pa.record_batch({"n": pa.arange(0, count)})) for count in (10_000, 1))
    pacer = WatermarkPacer(200_000)

    def signals(*items):
        return [each for each in pacer.paced(list(items)) if not isinstance(each, Rows)]

    assert signals(few, Watermark(1)) == [Watermark(1)]
    assert signals(many, Watermark(2)) == signals(many, Watermark(3)) == []
    assert signals(many) == [Watermark(3)]
    assert signals(many, Watermark(4)) == []
    assert signals(Barrier(1)) == [Watermark(4), Barrier(1)]
    assert signals(many, Watermark(5)) == []
    assert [each for _ in range(4) for each in signals(few)] == [Watermark(5)]
    assert signals(many, Watermark(END)) == [Watermark(END)]
