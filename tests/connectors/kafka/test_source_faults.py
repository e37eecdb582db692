import pytest

from support.connectors.kafka import drain, numbered, read, rows_of, source
from support.workspace import wait_until
from tailrace.connectors import Chunk, NoRows, RetryableError, TailraceError
from tailrace.connectors.kafka.source import end_offsets, fetcher

pytestmark = pytest.mark.xdist_group("kafka")


def test_records_that_retention_removed_are_named_or_skipped(broker, caplog):
    topic = broker.topic()
    topic.send(*numbered(0, 1, 2))
    with source(topic) as table:
        _, splits = read(table)
    topic.send(*numbered(*range(3, 10)))
    topic.remove_below(7)
    loss = f"Offsets 3 to 6 of partition 0 of topic {topic.name} were removed"
    with source(topic) as table, pytest.raises(TailraceError, match=loss) as failure:
        read(table, splits)
    assert not isinstance(failure.value, RetryableError)
    with source(topic, {"source.on_data_loss": "skip"}) as table:
        assert read(table, splits)[0] == numbered(7, 8, 9)
    assert loss in caplog.text


def test_a_partition_behind_an_open_transaction_is_not_caught_up(broker):
    topic, producer = broker.topic(), broker.transactional_producer()
    producer.begin_transaction()
    topic.send({"v": 1}, producer=producer)
    with source(topic) as table:
        reader = table.open(table.splits(None)[0], ["v"], [])
        # A NoRows has no `caught_up`, and an empty chunk has it once the fetch is back.
        wait_until(lambda: reader.poll(9).caught_up, "the reader to rest")
        producer.commit_transaction(60)
        assert rows_of(drain(reader)[0]) == numbered(1)


def test_a_topic_that_was_created_again_is_refused(broker):
    topic = broker.topic()
    topic.send({"v": 1})
    with source(topic) as table:
        _, [split] = read(table)
        topic.delete()
        broker.topic(name=topic.name).send(*numbered(7, 8, 9))
        reader = table.open(split, ["v"], [])
        with pytest.raises(TailraceError, match=r"created again|no topic"):
            wait_until(lambda: not reader.poll(9), "the failure")
    with source(topic) as table, pytest.raises(TailraceError, match="deleted and created again"):
        table.splits([split])


def test_a_missing_topic_is_named_and_not_created(broker):
    topic = broker.topic()
    with source(topic, {"topic": f"{topic.name}x"}) as table:
        table._cluster.missing_seconds = 0.3
        with pytest.raises(TailraceError) as error:
            table.splits(None)
    assert str(error.value) == (
        f"There is no topic {topic.name}x at {broker.address}. Did you mean '{topic.name}'?"
    )


def test_a_silent_broker_is_no_sign_of_being_caught_up(broker, monkeypatch):
    topic = broker.topic()
    with source(topic) as table:
        reader = table.open(table.splits(None)[0], ["v"], [])
        assert drain(reader) == ([], NoRows.CAUGHT_UP)
        monkeypatch.setattr(end_offsets, "SLOWEST_ANSWER_SECONDS", 0.5)
        with broker.frozen():
            wait_until(lambda: isinstance(reader.poll(9), Chunk), "the reader to doubt")
            table._cluster.timeout_seconds = table._cluster.patience_seconds = 0.5
            with pytest.raises(RetryableError, match=broker.address):
                wait_until(lambda: reader.poll(9) is NoRows.CAUGHT_UP, "the failure")


def test_partitions_that_are_not_read_stop_being_fetched_and_lose_nothing(broker, monkeypatch):
    monkeypatch.setattr(fetcher, "HELD_BYTES", 20_000)
    monkeypatch.setattr(fetcher, "LEAST_SHARE_BYTES", 0)
    topic, count = broker.topic(8), 3000
    for partition in range(8):
        for start in range(0, count, 250):
            topic.send(*numbered(*range(start, start + 250)), partition=partition)
    small = {"properties.max.partition.fetch.bytes": "4000", "source.end_offset": "latest"}
    with source(topic, small) as table:
        readers = [table.open(split, ["v"], []) for split in table.splits(None)]
        firsts = [reader.poll(1) for reader in readers]
        for first, reader in zip(firsts, readers, strict=True):
            assert rows_of([first, *drain(reader, 700)[0]]) == numbered(*range(count))
            assert sum(each._buffer.row_count for each in readers) < 4 * count
