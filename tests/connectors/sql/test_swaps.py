"""Upserts that hand unique values to each other."""

import random
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from support.processes import crashes, released
from tailrace.connectors import WEIGHT
from tailrace.connectors.sql.sink.row_by_row import RowByRowWriter

pytestmark = pytest.mark.xdist_group("sql")


def changes(written, deleted=()):
    ids, values = [*written, *deleted], [*written.values(), *[None] * len(deleted)]
    weights = pa.array([1] * len(written) + [-1] * len(deleted), WEIGHT.type)
    return pa.record_batch({"id": ids, "v": values, WEIGHT.name: weights})


def stored(db):
    return dict(db.rows("SELECT id, v FROM t"))


def writers_of(db, count, schema):
    sinks = [db.sink(schema, ["id"]) for _ in range(count)]
    return sinks, [sink.open(sink.runtime.scope, number) for number, sink in enumerate(sinks)]


CHILDREN = "CREATE TABLE child (id INT REFERENCES t {}); INSERT INTO child VALUES (1), (2)"
SEATS = "CREATE TABLE seats (n INT PRIMARY KEY); INSERT INTO seats VALUES (1), (2);"


@pytest.mark.parametrize(
    ("column", "index", "values", "on_delete"),
    [
        ("TEXT UNIQUE", "", ("ann", "bob"), "ON DELETE CASCADE"),
        ("TEXT NOT NULL UNIQUE CHECK (v LIKE '%@x')", "", ("a@x", "b@x"), "ON DELETE CASCADE"),
        ("VARCHAR(3) NOT NULL", "(lower(v)) WHERE note <> ''", ("a", "B"), "ON DELETE SET NULL"),
        ("INT NOT NULL UNIQUE CHECK (v > 0)", "", (1, 2), "ON DELETE RESTRICT"),
        ("INT NOT NULL UNIQUE CHECK (v IN (1, 2))", "", (1, 2), ""),
        ("INT UNIQUE REFERENCES seats", "", (1, 2), "ON DELETE CASCADE"),
        ("INT NOT NULL UNIQUE REFERENCES seats", "", (1, 2), ""),
        ("BOOLEAN NOT NULL", "(note, v)", (True, False), ""),
        ("INT NOT NULL, w INT GENERATED ALWAYS AS (-v) STORED", "(w)", (1, 2), "ON DELETE CASCADE"),
    ],
)
def test_a_swap_keeps_children_and_other_columns(db, column, index, values, on_delete):
    db.run(f"{SEATS} CREATE TABLE t (id INT PRIMARY KEY, note TEXT, v {column})")
    if index:
        db.run(f"CREATE UNIQUE INDEX once ON t {index}")
    db.insert("t (id, note, v)", [(1, "kept", values[0]), (2, "kept", values[1])])
    db.run(CHILDREN.format(on_delete))
    assert not db.write(changes({1: values[1], 2: values[0]}), key=["id"])
    assert db.rows("SELECT id, note, v FROM t ORDER BY id") == [
        (1, "kept", values[1]),
        (2, "kept", values[0]),
    ]
    assert db.values("SELECT id FROM child ORDER BY id") == [1, 2]


@pytest.mark.parametrize("kind", ["uuid", "date", "timestamptz", "numeric(5, 2)", "bytea"])
def test_postgres_has_a_spare_value_of_other_types(pg, kind):
    values = {
        "uuid": "SELECT md5(n::text)::uuid::text",
        "date": "SELECT current_date + n",
        "timestamptz": "SELECT to_timestamp(n)",
        "numeric(5, 2)": "SELECT n + 0.5",
        "bytea": "SELECT n::text::bytea",
    }[kind]
    one, two = pg.values(f"{values} FROM generate_series(1, 2) n")
    pg.run(f"CREATE TABLE t (id INT PRIMARY KEY, v {kind} NOT NULL UNIQUE)")
    pg.insert("t", [(1, one), (2, two)])
    pg.run(CHILDREN.format("ON DELETE CASCADE"))
    before = stored(pg)
    assert not pg.write(changes({1: two, 2: one}), key=["id"])
    assert stored(pg) == {1: before[2], 2: before[1]}


def test_rows_that_refer_to_the_swapped_value_follow_their_row_or_object(db):
    db.run("""CREATE TABLE t (id INT PRIMARY KEY, v TEXT UNIQUE);
        INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd');
        CREATE TABLE follows (id INT, v TEXT REFERENCES t (v) ON UPDATE CASCADE);
        CREATE TABLE objects (v TEXT REFERENCES t (v));
        INSERT INTO follows VALUES (1, 'a'), (2, 'b'); INSERT INTO objects VALUES ('c')""")
    assert not db.write(changes({1: "b", 2: "a"}), key=["id"])
    assert db.rows("SELECT * FROM follows ORDER BY id") == [(1, "b"), (2, "a")]
    assert len(db.write(changes({3: "d", 4: "c"}), key=["id"])) == 2
    assert stored(db) == {1: "b", 2: "a", 3: "c", 4: "d"}


def test_a_true_duplicate_is_refused_and_its_victim_keeps_its_row(db):
    db.run("CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL UNIQUE)")
    db.insert("t", [(n, n) for n in range(1, 6)])
    refused = db.write(changes({1: 2, 2: 1, 3: 4, 4: 5}), key=["id"])
    assert [row["id"] for row, _ in refused] == [4, 3]
    assert stored(db) == {1: 2, 2: 1, 3: 3, 4: 4, 5: 5}


def test_append_only_rows_swap_by_way_of_another_value(db):
    db.run("CREATE TABLE t (id INT PRIMARY KEY, v TEXT UNIQUE)")
    db.insert("t", [(1, "a"), (2, "b")])
    assert not db.write(pa.record_batch({"id": [1, 2, 1], "v": ["x", "a", "b"]}), key=["id"])
    assert stored(db) == {1: "b", 2: "a"}


def test_cycles_chains_and_freed_values_across_racing_writers_and_parcels(db):
    db.run("CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL UNIQUE)")
    db.url += "%20-cdeadlock_timeout%3D20ms" * (not db.is_sqlite)
    chance, held = random.Random(1), {}
    sinks, writers = writers_of(db, 3, changes({0: 0}).schema)

    def commit(sink, tickets):
        for ticket in tickets:
            sink.commit(ticket)

    for checkpoint in range(4):
        wanted = dict(zip(chance.sample(range(60), 50), chance.sample(range(55), 50), strict=True))
        for number, (sink, writer) in enumerate(zip(sinks, writers, strict=True)):
            sink.parcel_rows = 8
            own = {key: value for key, value in wanted.items() if key % 3 == number}
            writer.write(changes(own, [k for k in held if k % 3 == number and k not in wanted]))
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(commit, sinks, [writer.prepare(checkpoint) for writer in writers]))
        assert stored(db) == wanted
        held = wanted
    assert not any(sink.refused for sink in sinks)
    assert not sinks[0].runtime.folder.names()


def test_a_swap_takes_no_row_of_a_later_checkpoint_along(lite):
    lite.run("CREATE TABLE t (id INT PRIMARY KEY, v INT UNIQUE)")
    lite.insert("t", [(1, 1), (2, 2)])
    [sink, _], [one, other] = writers_of(lite, 2, changes({0: 0}).schema)
    one.write(changes({1: 2}))
    other.write(changes({2: 1}))
    [first], [second] = one.prepare(1), other.prepare(1)
    other.write(changes({4: 4}))
    other.prepare(2)
    for ticket in (first, second, first):
        sink.commit(ticket)
        assert stored(lite) == {1: 2, 2: 1}


def test_a_child_and_its_parent_may_come_from_different_writers(db):
    db.run("CREATE TABLE t (id INT PRIMARY KEY, v INT REFERENCES t)")
    [sink, _], [one, other] = writers_of(db, 2, changes({0: 0}).schema)
    one.write(changes({2: 1}))
    other.write(changes({1: 1}))
    for ticket in one.prepare(1) + other.prepare(1):
        sink.commit(ticket)
    assert stored(db) == {1: 1, 2: 1}


def rotating_job(db, workspace):
    """The table's rows before and after it."""
    db.run("CREATE TABLE t (id INT PRIMARY KEY, v TEXT NOT NULL UNIQUE)")
    workspace.write(
        "job.sql",
        f"""CREATE TABLE users (id INT PRIMARY KEY, v TEXT) WITH (
          connector = 'filesystem', path = 'in.json', format = 'debezium_json');
        CREATE TABLE out (id INT PRIMARY KEY, v TEXT) WITH ({db.table_options("t")});
        INSERT INTO out SELECT * FROM users""",
    )
    before, after = ({n: f"v{(n + shift) % 8}" for n in range(8)} for shift in (0, 1))
    db.insert("t", list(before.items()))
    events = [{"op": "c", "after": {"id": key, "v": value}} for key, value in after.items()]
    workspace.write_rows("in.json", events)
    return before, after


@pytest.mark.parametrize("db", [pytest.param("pg", marks=pytest.mark.soak), "lite"], indirect=True)
def test_a_mirror_swaps_between_writers_through_a_crash_in_the_middle(db, workspace):
    before, after = rotating_job(db, workspace)
    step = crashes.after(RowByRowWriter.swap_values)
    crashes.run_until_crash(workspace, step, 1, "--parallelism", 3, "--checkpoint-interval", "1h")
    assert stored(db) == before
    workspace.run("--parallelism", 2)
    assert stored(db) == after


@pytest.mark.soak
def test_a_swap_that_the_released_version_could_not_commit_goes_through(db, workspace):
    _, after = rotating_job(db, workspace)
    stuck = released.spawn(workspace, "run", "job.sql", "--parallelism", 3).finish(expect=1)
    assert "unique" in stuck.stderr.lower()
    workspace.run()
    assert stored(db) == after
