"""Commits under quotas, refusals and access rules, and what they leave in the brokers."""

from datetime import datetime, timedelta

import pyarrow as pa
import pytest
from confluent_kafka import Producer

from support.connectors.kafka import numbered, sink, stage, write
from support.processes.crashes import after, run_until_crash
from support.servers.kafka import Topic
from support.servers.kafka_admin import allow_only, lags, with_quota
from support.soak import in_soak
from tailrace.connectors import Scope, TailraceError
from tailrace.connectors.kafka.sink import producing, transactions
from tailrace.connectors.kafka.sink.transactions import Pace, Publisher

pytestmark = pytest.mark.xdist_group("kafka")

ROWS = pa.schema({"v": pa.int64(), "k": pa.string(), "at": pa.timestamp("us"), "text": pa.string()})
FIELDS = {"sink.key_field": "k", "sink.timestamp_field": "at"}
MODES = pytest.mark.parametrize("mode", ["exactly_once", "at_least_once"])


class Crash(BaseException):
    pass


def padded(count, size):
    return [{"v": n, "k": str(n), "text": "x" * size} for n in range(count)]


def values(topic, isolation="read_committed"):
    return [row["v"] for row in topic.rows(isolation)]


def crash_in_transaction(monkeypatch, number, *, after):
    """Each parcel's first transaction has no rows."""
    seen = []

    class Crashing(Producer):
        def commit_transaction(self, timeout):
            seen.append(None)
            if len(seen) != number or after:
                super().commit_transaction(timeout)
            if len(seen) == number:
                raise Crash

    monkeypatch.setattr(producing, "Producer", Crashing)


@pytest.mark.parametrize("mode", ["exactly_once", in_soak("at_least_once")])
def test_a_quota_that_no_parcel_fits_within_the_timeout(broker, tmp_path, mode):
    topic, options = broker.topic(), with_quota(broker, 150_000)
    options |= {"timeout": "2s", "sink.commit_mode": mode, "properties.batch.size": "100000"}
    with sink(topic, tmp_path, options, schema=ROWS) as table:
        write(table, padded(700, 1000))
    assert values(topic) == list(range(700))
    assert len(values(topic, "read_uncommitted")) < 900


def test_the_pace_follows_the_time_that_transactions_take():
    pace = Pace(30)
    pace.committed(60_000, 0.1)
    assert pace.bytes == 128 << 10
    pace.committed(100, 0.1)
    assert pace.bytes == 128 << 10
    pace.committed(120_000, 10)
    assert pace.bytes == 60_000
    assert not pace.failed(60_000, 1)
    assert pace.failed(60_000, 30)
    assert pace.bytes == 15_000
    assert not pace.failed(1000, 30)


def test_the_transaction_timeout_follows_as_far_as_brokers_allow(broker, tmp_path, monkeypatch):
    asked = []

    def recording(properties):
        asked.append(properties["transaction.timeout.ms"])
        return Producer(properties)

    monkeypatch.setattr(producing, "Producer", recording)
    with sink(topic := broker.topic(), tmp_path, {"timeout": "5m"}) as table:
        write(table, numbered(1))
    assert (asked, values(topic)) == ([600_000, 300_000], [1])


@pytest.mark.parametrize(("number", "after"), [(1, True), (3, False), (3, True)])
def test_a_crash_within_a_parcel(broker, tmp_path, monkeypatch, number, after):
    topic = broker.topic()
    crash_in_transaction(monkeypatch, number, after=after)
    with sink(topic, tmp_path, schema=ROWS) as table:
        [ticket] = stage(table, padded(300, 1000))
        with pytest.raises(Crash):
            table.commit(ticket)
    assert (0 < len(values(topic)) < 300) == (number > 1)
    [lag] = lags(topic).values()
    assert lag <= 0
    for _ in range(2):
        with sink(topic, tmp_path, schema=ROWS) as table:
            table.commit(ticket)
    assert (values(topic), lags(topic)) == (list(range(300)), {})


def test_a_marker_that_expired_within_a_parcel_has_two_ways_on(broker, tmp_path, monkeypatch):
    topic = broker.topic()
    for row, way in ((1, "send"), (2, "leave out")):
        crash_in_transaction(monkeypatch, 2, after=False)
        with sink(topic, tmp_path) as table:
            [ticket] = stage(table, numbered(row))
            with pytest.raises(Crash):
                table.commit(ticket)
            broker.forget_group(*lags(topic))
            with pytest.raises(TailraceError, match="has expired") as failure:
                table.commit(ticket)
        if way == "leave out":
            (tmp_path / str(failure.value).rpartition(" ")[2].rstrip(".")).touch()
        options = {"sink.commit_mode": "at_least_once"} if way == "send" else {}
        with sink(topic, tmp_path, options) as table:
            table.commit(ticket)
        assert values(topic) == [1]


def test_markers_that_may_not_be_deleted_do_not_multiply_or_lag(broker, tmp_path):
    topic = broker.topic()
    options = allow_only(broker, "GROUP", topic.name, "READ")
    options["sink.transactional-id-prefix"] = topic.name
    for attempt in (1, 2, 3):
        with sink(topic, tmp_path, options) as table:
            writer = table.open(Scope("0a", "1b", attempt), 0)
            table.commit(*stage(table, numbered(attempt), writer))
    assert (values(topic), list(lags(topic).values())) == ([1, 2, 3], [0])
    assert len(list((tmp_path / "staged/receipts").iterdir())) == 1
    with sink(topic, tmp_path, {"sink.transactional-id-prefix": topic.name}) as table:
        table.forget()
    assert lags(topic) == {}


@MODES
def test_records_that_only_the_broker_knows_to_refuse_are_rejected(broker, tmp_path, mode):
    topic = broker.topic(max_message_bytes="20000", cleanup_policy="compact")
    options = allow_only(broker, "TOPIC", topic.name, "READ", "WRITE") | FIELDS
    rows, future = padded(40, 10), datetime.now() + timedelta(days=5000)
    bad = {3: {"text": "x" * 30_000}, 4: {"k": None}, 20: {"at": future}, 39: {"k": None}}
    bad |= {n: {"at": future + timedelta(days=n)} for n in range(25, 35)}
    bad |= {n: {"k": None} for n in range(35, 39)}
    for place, change in bad.items():
        rows[place] |= change
    with sink(topic, tmp_path, options | {"sink.commit_mode": mode}, schema=ROWS) as table:
        write(table, rows)
    reasons = {int(row["value"][5:].partition(",")[0]): why for row, why in table.rejected}
    assert (len(table.rejected), reasons.keys()) == (len(bad), bad.keys())
    assert ("too large" in reasons[3], "no key" in reasons[4]) == (True, True)
    assert "timestamp" in reasons[20] and "DescribeConfigs" in reasons[20]
    assert sorted(values(topic)) == [n for n in range(40) if n not in bad]


@pytest.mark.parametrize("after", [False, in_soak(True)])
def test_a_repeated_commit_repeats_its_rejections_exactly(broker, tmp_path, monkeypatch, after):
    """The engine keeps a rejection once if it comes again with the same rows."""
    topic, rows, calls = broker.topic(), padded(12, 10), []
    for place in (1, 10):
        rows[place]["text"] = "x" * 3000
    with sink(topic, tmp_path, schema=ROWS) as table:
        [ticket] = stage(table, rows)
    lowered = {"properties.message.max.bytes": "2000"}
    crash_in_transaction(monkeypatch, 2, after=after)
    with sink(topic, tmp_path, lowered, schema=ROWS) as table, pytest.raises(Crash):
        table.reject = lambda refused, _: calls.append(refused)
        table.commit(ticket)
    monkeypatch.setattr(transactions, "FIRST_BYTES", 4000)
    with sink(topic, tmp_path, lowered, schema=ROWS) as table:
        table.reject = lambda refused, _: calls.append(refused)
        table.commit(ticket)
    assert list(map(len, calls)) == [2, 2] and calls[0] == calls[1]
    assert values(topic) == [n for n in range(12) if n not in (1, 10)]
    assert [each.name for each in (tmp_path / "staged").iterdir()] == ["receipts"]


def test_each_transaction_of_a_parcel_is_a_sign_of_life(broker, tmp_path):
    signs = []
    with sink(broker.topic(), tmp_path, schema=ROWS) as table:
        table.keep_alive = lambda: signs.append(None)
        write(table, padded(300, 1000))
    assert len(signs) >= 3


@pytest.mark.soak
def test_a_half_sent_parcel_keeps_its_prefix(broker, workspace):
    topic = broker.topic()
    script = """CREATE TABLE n WITH (connector = 'impulse', message_count = '9');
        CREATE TABLE t WITH ({}); INSERT INTO t SELECT counter AS v FROM n""".format
    workspace.write("job.sql", script(topic.sql()))
    run_until_crash(workspace, after(Publisher.send_records), 1)
    workspace.write("job.sql", script(topic.sql({"sink.transactional-id-prefix": "other"})))
    workspace.run()
    assert (sorted(values(topic)), lags(topic)) == (list(range(9)), {})


@pytest.mark.parametrize("mode", ["exactly_once", in_soak("at_least_once")])
def test_small_records_pass_a_hidden_limit_on_batches(broker, tmp_path, mode):
    topic = broker.topic(max_message_bytes="100000")
    options = allow_only(broker, "TOPIC", topic.name, "READ", "WRITE")
    with sink(topic, tmp_path, options | {"sink.commit_mode": mode}, schema=ROWS) as table:
        write(table, padded(5000, 200))
    assert (sorted(values(topic)), table.rejected) == (list(range(5000)), [])


@pytest.mark.soak
def test_a_refused_record_is_named_until_it_may_be_rejected(broker, workspace):
    topic = broker.topic()
    options = allow_only(broker, "TOPIC", topic.name, "READ", "WRITE")
    options |= {"sink.timestamp_field": "ts"}
    rows = "(1, NULL), (2, TIMESTAMP '2140-01-01'), (3, NULL)"
    for policy, status in (("fail", 1), ("reject", 0)):
        workspace.write(
            "job.sql",
            f"""CREATE TABLE t (v INT, ts TIMESTAMP)
            WITH ({topic.sql(options | {"bad_data": policy})});
            INSERT INTO t VALUES {rows}""",
        )
        printed = workspace.run("--parallelism", 1, expect=status).stderr
        assert ("the timestamp 2140-01-01" if status else "refused 1 row") in printed
    assert values(topic, "read_uncommitted") == values(topic) == [1, 3]


@MODES
def test_earlier_output_is_found_while_the_topic_holds_it(broker, tmp_path, mode):
    topic, fresh = broker.topic(), Scope("0a", "2c", 2)
    with sink(topic, tmp_path, {"sink.commit_mode": mode}) as table:
        topic.send({"v": 0})
        assert table.earlier_output(fresh) is None
        write(table, numbered(1))
        assert table.earlier_output(table.runtime.scope) is None
        assert topic.name in table.earlier_output(fresh)
        table.remove_earlier_output(fresh)
        assert table.earlier_output(fresh) is None


def test_a_check_names_what_would_stop_the_sink_and_changes_nothing(broker, tmp_path):
    def check(topic, options=()):
        with sink(topic, tmp_path, options) as table:
            table.check()

    topic, missing = broker.topic(), Topic(broker, f"absent-{broker.topic().name}")
    check(topic)
    check(missing)
    assert missing.name not in broker.admin.list_topics(timeout=60).topics
    assert (topic.ends(), lags(topic)) == ([0], {})

    login = allow_only(broker, "TOPIC", (only_read := broker.topic()).name, "READ")
    allow_only(broker, "TRANSACTIONAL_ID", "no-id")
    allow_only(broker, "GROUP", "no-group")
    for target, options, message in (
        (topic, login | {"auth.password": "wrong"}, "Authentication failed"),
        (only_read, login, "lacks the right Write"),
        (topic, login | {"sink.transactional-id-prefix": "no-id"}, "(?i)transactional.?id auth"),
        (topic, login | {"sink.transactional-id-prefix": "no-group"}, "Group authorization"),
        (broker.topic(cleanup_policy="compact"), {}, "need keys"),
        (missing, {"properties.allow.auto.create.topics": "false"}, "would not create it"),
    ):
        with pytest.raises(TailraceError, match=message):
            check(target, options)
