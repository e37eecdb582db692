"""A Kafka pipeline moves between one process and several, and loses no row on the way."""

import sys

import pytest

from support.connectors.kafka import numbered
from support.events import copied, sink

pytestmark = pytest.mark.xdist_group("kafka")

# The command, with a backlog judged at once and a calm spell of two seconds.
IMPATIENT = """
from tailrace.controller.protocol import placement
placement.BEHIND_SECONDS = 0
placement.Placement.__init__.__defaults__ = (*placement.Placement.__init__.__defaults__[:-1], 2)
from tailrace.cli.main import main
main()
"""


@pytest.fixture
def topic(broker, workspace):
    topic = broker.topic(2)
    table = f"CREATE TABLE numbers (v BIGINT) WITH ({topic.sql({'source.offset': 'earliest'})});"
    workspace.write("job.sql", f"{table} {sink()} INSERT INTO out SELECT v FROM numbers;")
    return topic


def send(topic, first):
    for partition in (0, 1):
        topic.send(*numbered(*range(first + partition, first + 100, 2)), partition=partition)


def test_a_stream_that_is_kept_up_with_needs_no_further_process(topic, workspace):
    send(topic, 0)
    process = workspace.start("--parallelism", 2)
    process.wait_until(lambda: len(copied(workspace)) == 100)
    assert process.workers() == []


def test_it_spreads_and_moves_back(topic, workspace):
    send(topic, 0)
    flags = ("--parallelism", 2, "--checkpoint-interval", "100ms")
    process = workspace.spawn(sys.executable, "-c", IMPATIENT, "run", "job.sql", *flags)
    process.wait_until(lambda: len(process.workers()) == 2, "two processes")
    send(topic, 100)
    process.wait_until(lambda: (workspace.recorded("attempt") or 0) >= 3, "the move back")
    send(topic, 200)
    process.wait_until(lambda: len(copied(workspace)) >= 300)
    process.stop()
    assert copied(workspace) == list(range(300))
    assert workspace.recorded("restarts") == 0
