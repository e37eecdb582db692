import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from tailrace.dataflow.errors import RetryableError
from tailrace.dataflow.network.rpc import Endpoint
from tailrace.worker.exchange.flight import FlightService, Subscription
from tailrace.worker.exchange.inbox import (
    CREDIT_BYTES,
    Barrier,
    CancelledError,
    Channel,
    Inbox,
    Watermark,
)

MEBIBYTE = pa.record_batch({"v": pa.arange(0, 1 << 17)})


@pytest.fixture
def service():
    with FlightService("right", Endpoint()) as opened:
        yield opened


@pytest.fixture
def link(service):
    outbox, inbox = Inbox(), Inbox()
    service.offer("channel", outbox, MEBIBYTE.schema)
    subscription = service.subscribe(service.url, "channel", Channel(inbox, 0))
    with ThreadPoolExecutor(2) as pool:
        pool.submit(subscription.run)
        yield outbox, inbox, pool
        for each in (outbox, inbox, subscription):
            each.cancel()


@pytest.mark.slow
def test_a_slow_receiver_stops_the_sender_and_then_gets_everything_in_order(link):
    outbox, inbox, pool = link
    sent = []

    def send():
        for _ in range(100):
            outbox.put(0, MEBIBYTE)
            sent.append(MEBIBYTE.nbytes)
        outbox.put(0, Watermark(-5))
        outbox.put(0, Barrier(3))

    with pytest.raises(TimeoutError):
        pool.submit(send).result(0.5)
    # The queues at both ends, what each pump holds, and the credit between them.
    assert sum(sent) <= 5 * CREDIT_BYTES
    received = []
    while Barrier(3) not in received[-1:]:
        received += inbox.take()
    assert received[-2:] == [Watermark(-5), Barrier(3)]
    assert sum(rows.batch.num_rows for rows in received[:-2]) == 100 * MEBIBYTE.num_rows


def test_a_wrong_token_is_refused(service):
    service.offer("channel", Inbox(), MEBIBYTE.schema)
    with pytest.raises(RetryableError, match="token"):
        Subscription(service.url, "wrong", "channel", Channel(Inbox(), 0), None).run()


def test_a_channel_of_another_attempt_is_refused(service):
    service.offer("job/2/channel", Inbox(), MEBIBYTE.schema)
    with pytest.raises(RetryableError, match="No such channel"):
        service.subscribe(service.url, "job/1/channel", Channel(Inbox(), 0)).run()


PEER = """
import sys, threading, pyarrow as pa
from tailrace.dataflow.network.rpc import Endpoint
from tailrace.worker.exchange.flight import FlightService
from tailrace.worker.exchange.inbox import Barrier, Channel, Inbox

service, outbox, inbox = FlightService("right", Endpoint()), Inbox(), Inbox()
service.offer("back", outbox, pa.schema([]))
outbox.put(0, Barrier(1))
threading.Thread(target=service.subscribe(sys.argv[1], "out", Channel(inbox, 0)).run).start()
inbox.take()
print(service.url, flush=True)
threading.Event().wait()
"""


def test_a_cancel_frees_the_writers_and_readers_of_a_frozen_peer(service, workspace):
    outbox, inbox = Inbox(), Inbox()
    service.offer("out", outbox, MEBIBYTE.schema)
    outbox.put(0, MEBIBYTE)
    peer = workspace.spawn(sys.executable, "-c", PEER, service.url)
    url = peer.wait_until(lambda: peer.stdout).strip()
    subscription = service.subscribe(url, "back", Channel(inbox, 0))
    with ThreadPoolExecutor(2) as pool:
        try:
            reading = pool.submit(subscription.run)
            assert inbox.take(60) == [Barrier(1)]
            peer.popen.send_signal(signal.SIGSTOP)
            writing = pool.submit(lambda: [outbox.put(0, MEBIBYTE) for _ in range(100)])
            with pytest.raises(TimeoutError):
                writing.result(0.2)
            outbox.cancel()
            subscription.cancel()
            assert isinstance(writing.exception(10), CancelledError)
            assert isinstance(reading.exception(10), RetryableError)
        finally:
            outbox.cancel()
            peer.kill()
