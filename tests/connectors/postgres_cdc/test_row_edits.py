"""The engine's side of edits, with no server."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from support.connectors.postgres_cdc import Edited, plan_of
from tailrace.compiler.explain import explain
from tailrace.connectors import Chunk, Edits, TailraceError
from tailrace.connectors.testing.comparing import edited_table, with_edits
from tailrace.dataflow.errors import CompileError

OPTIONS = {"url": "postgresql://", "table": "t"}
KEPT = object()
VERSIONED = """id INT PRIMARY KEY, a TEXT, loud AS upper(a),
    changed TIMESTAMP METADATA FROM 'commit_time', WATERMARK FOR changed AS changed"""
ORDERS = """CREATE TABLE orders (id INT, ts TIMESTAMP, WATERMARK FOR ts AS ts)
    WITH (connector = 'filesystem', path = 'orders.json');"""
AS_OF = """SELECT second(o.ts), t.loud
    FROM orders o LEFT JOIN t FOR SYSTEM_TIME AS OF o.ts ON t.id = o.id"""


def feed(engine, records, generation=0):
    """Each record is (before, after, values). Returns them as the model takes them."""
    (source,) = (n.source for n in engine.plan.nodes if n.source.table.name == "t")
    kinds = {"id": pa.int32(), "commit_time": pa.timestamp("us", "UTC")}
    columns, kept = {}, {}
    for name in [*source.columns, *(each.key for each in source.metadata)]:
        values = [record[2].get(name) for record in records]
        kept[name] = np.array([value is KEPT for value in values])
        columns[name] = pa.array(
            [None if v is KEPT else v for v in values], kinds.get(name, "utf8")
        )
    before, after = (pa.array([record[side] for record in records], pa.binary()) for side in (0, 1))
    batch, edits = pa.record_batch(columns), Edits(before, after, kept, generation)
    engine.feed_chunk("t", Chunk(batch, None, edits=edits))
    return with_edits(batch.to_pylist(), edits)


def random_edit(chance, live, copies):
    """Numbers are ids of one row each. Letters are shared by equal rows."""
    if chance.random() < 0.2:
        name = chance.choice("xy")
        adds = not copies[name] or chance.random() < 0.6
        copies[name] += 1 if adds else -1
        return (None, name, {"a": name, "b": name}) if adds else (name, None, {})
    before = chance.choice([*sorted(live), None])
    live.discard(before)
    after = chance.choice([*sorted(set("0123456") - live), before or "", None]) or None
    if not (before or after):
        return random_edit(chance, live, copies)
    live.update(after or "")
    values = [str(chance.random()), *[KEPT] * 3 * bool(before and after)]
    return before, after, {"a": chance.choice(values), "b": chance.choice([*values, None])}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_batches_checkpoints_and_rescales_give_the_models_table(tmp_path, seed):
    chance = random.Random(seed)
    plan = plan_of(
        "a TEXT NOT NULL, b TEXT, unread TEXT, ab AS a || b", "SELECT a, ab FROM t", OPTIONS
    )
    engine, history, live, copies, generation = Edited(plan, tmp_path, 2), [], set(), Counter(), 0
    for _ in range(40):
        if chance.random() < 0.15:
            generation, live, copies = generation + 1, set(), Counter()
            again = [(None, "x", {"a": "x", "b": "x"})] * chance.randrange(3)
            copies["x"] = len(again)
            history += feed(engine, [*again, (None, None, {})], generation)
        records = [random_edit(chance, live, copies) for _ in range(chance.choice([1, 3, 40]))]
        history += feed(engine, records, generation)
        if chance.random() < 0.3:
            engine.flush()
        if chance.random() < 0.4:
            engine.checkpoint()
            rows = edited_table(history)
            assert engine.rows == Counter((r["a"], r["b"] and r["a"] + r["b"]) for r in rows)
            feed(engine, [(None, None, {})], generation + 1)
            engine.restart(chance.randint(1, 3))


def test_state_ttl_expires_no_row_of_the_table(tmp_path):
    plan = plan_of("a TEXT, b TEXT", "FROM t", OPTIONS, "SET state_ttl = '1 millisecond';")
    assert "never expires" in explain(plan)
    engine = Edited(plan, tmp_path, 2)
    feed(engine, [(None, "1", {"a": "old", "b": "long"})])
    for _ in range(3):
        engine.checkpoint()
        engine.restart(3)
    feed(engine, [("1", "2", {"a": "new", "b": KEPT})])
    engine.checkpoint()
    assert engine.rows == {("new", "long"): 1}


def test_a_volatile_column_is_retracted_as_it_was(tmp_path):
    plan = plan_of("a TEXT, luck AS random(), seen AS PROCTIME()", "FROM t", OPTIONS)
    engine = Edited(plan, tmp_path, 2)
    feed(engine, [(None, "1", {"a": "x"})])
    engine.checkpoint()
    assert len(engine.rows) == 1
    feed(engine, [(None, None, {})], generation=1)
    engine.checkpoint()
    assert not engine.rows


def test_keeping_the_values_of_no_row_fails(tmp_path):
    engine = Edited(plan_of("a TEXT", "FROM t", OPTIONS), tmp_path)
    feed(engine, [(None, "1", {"a": "x"}), ("1", None, {}), ("1", "2", {"a": KEPT})])
    with pytest.raises(TailraceError, match="keeps values of a row that is not stored"):
        engine.checkpoint()


@pytest.mark.parametrize("batch_size", [1, 9])
def test_a_temporal_join_sees_every_version(tmp_path, batch_size):
    def at(second):
        return datetime(2024, 1, 1, tzinfo=UTC) + timedelta(seconds=second)

    engine = Edited(plan_of(VERSIONED, AS_OF, OPTIONS, ORDERS), tmp_path, 2)
    changes = [
        (None, "1", {"id": 1, "a": "a", "commit_time": at(10)}),
        ("1", "1", {"id": 1, "a": "b", "commit_time": at(20)}),
        ("1", "2", {"id": 2, "a": KEPT, "commit_time": at(30)}),
        ("2", "1", {"id": 1, "a": KEPT, "commit_time": at(40)}),
    ]
    for start in range(0, len(changes), batch_size):
        feed(engine, changes[start : start + batch_size])
        engine.flush()
    feed(engine, [(None, None, {"commit_time": at(50)})], generation=1)
    times = pa.array([at(second) for second in range(5, 60, 10)], pa.timestamp("us"))
    engine.feed("orders", pa.record_batch({"id": pa.array([1] * 6, pa.int32()), "ts": times}))
    engine.end()
    assert dict(list(engine.rows)) == {5: None, 15: "A", 25: "B", 35: None, 45: "B", 55: None}


def test_a_temporal_join_needs_the_time_of_each_change():
    columns = "id INT PRIMARY KEY, loud TEXT, ts TIMESTAMP, WATERMARK FOR ts AS ts"
    with pytest.raises(CompileError, match="put the WATERMARK on their commit time"):
        plan_of(columns, AS_OF, OPTIONS, ORDERS)
