import time
from collections import Counter

import pyarrow as pa
import pytest

from support.engine import Engine
from support.sql_cases import compile_script

DAY_US = 86_400_000_000
TABLES = """
CREATE TABLE t (k INT, v INT) WITH (connector = 'filesystem', path = 't.json');
CREATE TABLE other (k INT, v INT) WITH (connector = 'filesystem', path = 'other.json');
CREATE TABLE changes (k INT, v INT)
WITH (connector = 'filesystem', path = 'c.json', format = 'debezium_json');
CREATE TABLE out WITH (connector = 'blackhole');
"""


class Job:
    def __init__(self, folder, monkeypatch):
        self._folder, self.day = folder, 0
        monkeypatch.setattr(time, "time_ns", lambda: 10**18 + int(self.day * DAY_US) * 1000)

    def start(self, query, ttl_days):
        plan = compile_script(f"{TABLES} INSERT INTO out {query}")
        plan.state_ttl_us = ttl_days * DAY_US
        self.engine = Engine(plan, self._folder, 2)

    def feed(self, day, *rows, table="t"):
        """Returns what the sink got for them, with weights."""
        self.day = day
        columns = [
            pa.array(each, kind)
            for each, kind in zip(zip(*rows, strict=True), ("i4", "i4", "i8"), strict=False)
        ]
        self.engine.feed(table, pa.record_batch(columns, ["k", "v", "__weight"][: len(columns)]))
        self.engine.checkpoint()
        batches = self.engine.committed.pop("out", [])
        return Counter(tuple(row.values()) for batch in batches for row in batch.to_pylist())


@pytest.fixture
def job(tmp_path, monkeypatch):
    return Job(tmp_path, monkeypatch)


def test_a_key_expires_only_after_a_silence_that_a_restart_does_not_reset(job):
    job.start("SELECT k, count(*) AS n, median(v) AS m FROM t GROUP BY k", ttl_days=7)
    job.feed(0, (1, 10), (2, 10))
    job.feed(5, (2, 10))
    job.engine.restart(3)
    assert job.feed(10, (1, 4), (2, 10)) == Counter([(1, 1, 4, 1), (2, 2, 10, -1), (2, 3, 10, 1)])
    job.day = 30
    job.engine.checkpoint()
    assert job.engine.state_bytes == 0


def test_nothing_expires_unless_asked_and_asking_later_keeps_the_state_for_one_ttl(job):
    job.start("SELECT DISTINCT k FROM t", ttl_days=0)
    job.feed(0, (1, 0), (2, 0))
    assert not job.feed(1000, (1, 0))
    job.engine.plan.state_ttl_us = 7 * DAY_US
    job.engine.restart(1)
    assert not job.feed(1001, (1, 0))
    assert not job.feed(1006, (1, 0))
    assert job.feed(1012, (1, 0), (2, 0)) == Counter([(2,)])


def test_both_sides_of_a_join_expire(job):
    job.start("SELECT k, t.v, other.v AS w FROM t JOIN other USING (k)", ttl_days=7)
    job.feed(0, (1, 10), (2, 20))
    assert job.feed(6, (1, 1), table="other") == Counter([(1, 10, 1)])
    assert job.feed(9, (1, 2), (2, 2), table="other") == Counter([(1, 10, 2)])


def test_the_retraction_of_an_expired_row_is_ignored(job):
    job.start("SELECT k, min(v) AS least FROM changes GROUP BY k", ttl_days=7)
    job.feed(0, (1, 10, 1), table="changes")
    assert job.feed(20, (1, 10, -1), (1, 30, 1), table="changes") == Counter([(1, 30, 1)])


def test_a_join_ignores_the_retraction_of_an_expired_row_whose_key_is_back(job):
    job.start("SELECT k, changes.v, t.v AS w FROM changes JOIN t USING (k)", ttl_days=7)
    job.feed(0, (1, 10, 1), table="changes")
    job.feed(20, (1, 5))
    assert not job.feed(21, (1, 10, -1), table="changes")
    assert not job.feed(22, (1, 6))
