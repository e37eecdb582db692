from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from support.workspace import wait_until
from tailrace.worker.exchange.inbox import CREDIT_BYTES, Inbox
from tailrace.worker.tasks.meter import Meter


def seconds(meter):
    read = meter.read()
    return read.elapsed_seconds, read.busy_seconds, read.blocked_seconds, read.behind_seconds


def test_each_second_is_counted_once_and_before_its_activity_ends():
    now = 100.0
    meter = Meter(lambda: now)
    now += 1
    with meter.busy():
        now += 2
        meter.set_behind(True)
        with meter.blocked():
            now += 4
            assert seconds(meter) == (7, 2, 4, 4)
        now += 8
        meter.was_busy_since(now - 8)
    meter.set_behind(False)
    now += 16
    assert seconds(meter) == (31, 10, 4, 12)
    meter.was_busy_since(now - 5)
    assert seconds(meter) == (31, 15, 4, 12)


def test_a_sender_is_blocked_only_while_it_has_no_credit():
    inbox, meter = Inbox(), Meter()
    batch = pa.record_batch({"v": pa.arange(0, CREDIT_BYTES // 8)})
    inbox.put(0, batch, meter.blocked)
    assert meter.read().blocked_seconds == 0
    with ThreadPoolExecutor() as threads:
        sending = threads.submit(inbox.put, 0, batch, meter.blocked)
        wait_until(lambda: meter.read().blocked_seconds > 0)
        inbox.take()
        sending.result()
    earlier, later = meter.read(), meter.read()
    assert later.elapsed_seconds > earlier.elapsed_seconds
    assert later.blocked_seconds == earlier.blocked_seconds
