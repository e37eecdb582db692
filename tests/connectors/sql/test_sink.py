"""Names, keys, markers, and commits that are refused or interrupted."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy

from support.connectors.sql import rows_of, staged
from support.workspace import wait_until
from tailrace.connectors import WEIGHT, OptionError, RetryableError, TailraceError
from tailrace.connectors.sql.dialects.postgres.loader import PostgresLoader

pytestmark = pytest.mark.xdist_group("sql")

ONE = "SELECT 1 AS id"
KEY = ["id", "name"]


def changes(values):
    rows = rows_of(f"SELECT id, v, w::BIGINT FROM (VALUES {values}) given(id, v, w)")
    return rows.rename_columns(["id", "v", WEIGHT.name])


def refused_ids(refused):
    return [row["id"] for row, _ in refused]


def test_odd_names_stay_names(db):
    table, column = 'a"; DROP TABLE x; -- %s :y $1', 'it\'s 100% "b" ? $$'
    rows = rows_of("SELECT 1, 'v', 2 UNION ALL SELECT 2, 'w', -2")
    rows = rows.rename_columns(["staged", column, "select"])
    db.write(rows[:0], key=["staged"], table=table)
    stored = '"' + table.replace('"', '""') + '"'
    db.run(f'CREATE UNIQUE INDEX once ON {stored} (abs("select"))')
    [(row, _)] = db.write(rows, key=["staged"], table=table)
    assert row["staged"] == 2
    assert db.rows(f"SELECT * FROM {stored}") == [(1, "v", 2)]
    assert db.read(table=table)[0].to_pylist() == rows[:1].to_pylist()


def test_letter_case_matters_only_where_it_tells_names_apart(pg):
    pg.run(f'''CREATE SCHEMA "{pg.schema}.B"; CREATE TABLE "{pg.schema}.B".orders ("Id" int, a int,
        "A" int); CREATE TABLE "Mixed" (id int); CREATE TABLE mixed (id int)''')
    pg.write(rows_of('SELECT 1 AS id, 2 AS "A"'), table=f'"{pg.schema}.B".ORDERS')
    assert pg.rows(f'SELECT * FROM "{pg.schema}.B".orders') == [(1, None, 2)]
    assert pg.values(f'SELECT parcel FROM "{pg.schema}.B".tailrace_commits') == [1]
    pg.write(rows_of(ONE), table="Mixed", marker_table="my commits")
    assert (
        pg.values('SELECT id FROM "Mixed"') == pg.values('SELECT parcel FROM "my commits"') == [1]
    )


def test_writers_that_race_to_create_the_table_all_open(db):
    rows, gate = rows_of(ONE), threading.Barrier(4)
    sinks = [db.sink(rows.schema) for _ in range(4)]

    def write(sink):
        gate.wait()
        sink.commit(*staged(sink, rows))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, sinks))
    assert db.values("SELECT id FROM t") == [1] * 4


def test_the_last_change_to_a_key_wins_and_other_columns_are_kept(db):
    db.run("CREATE TABLE t (id INT PRIMARY KEY, v TEXT, note TEXT)")
    db.insert("t", [(1, "old", "kept"), (2, "old", None), (3, "old", None)])
    first = changes("(1, 'a', 1), (1, 'old', -1), (2, 'old', -1), (3, 'old', -1), (4, 'a', 1)")
    second = changes("(2, 'back', 1), (4, 'a', -1), (NULL, 'never there', -1), (NULL, 'x', 1)")
    [(_, reason)] = db.write(first, second, key=["id"])
    assert '"id" is NULL' in reason
    assert db.rows("SELECT * FROM t ORDER BY id") == [(1, "a", "kept"), (2, "back", None)]


def test_append_only_rows_are_upserted_by_a_key_of_several_columns(db):
    rows = rows_of("SELECT range % 2 AS a, 'k' AS b, range AS v FROM range(5)")
    db.write(rows, key=["b", "a"])
    assert db.rows("SELECT * FROM t ORDER BY a") == [(0, "k", 4), (1, "k", 3)]
    db.write(rows.select(["a", "b"]), key=["a", "b"])
    assert db.values("SELECT v FROM t ORDER BY a") == [4, 3]


def many(version, ids="range(5000)"):
    return rows_of(f"SELECT 'k' || i AS name, {version} AS v, i AS id FROM {ids} numbers(i)")


def test_a_large_upsert_mixes_new_stored_and_refused_keys(pg):
    pg.run("CREATE TABLE t (name TEXT, v INT, id INT CHECK (id <> 9000), PRIMARY KEY (id, name))")
    assert not pg.write(many(1, "range(1, 10000, 2)"), key=KEY)
    assert not pg.write(many(2), key=KEY)
    assert refused_ids(pg.write(many(3, "range(4500, 9500)"), key=KEY)) == [9000]
    counts = pg.rows("SELECT v, count(*) FROM t GROUP BY v ORDER BY v")
    assert counts == [(1, 250), (2, 4500), (3, 4999)]


def test_a_large_upsert_replaces_a_stored_key_after_many_that_were_new(pg):
    sink = pg.sink(many(1).schema, key=KEY)
    for rows in (many(1), many(2, "range(5000, 10000)"), many(3, "range(14999, 9998, -1)")):
        sink.commit(*staged(sink, rows))
    counts = pg.rows("SELECT v, count(*) FROM t GROUP BY v ORDER BY v")
    assert counts == [(1, 5000), (2, 4999), (3, 5001)]


def test_a_large_upsert_replaces_a_key_that_comes_after_its_probe(pg, monkeypatch):
    def probe_and_lose_the_race(loader, rows):
        is_stored = probe(loader, rows)
        pg.run("INSERT INTO t VALUES ('k7', 0, 7)")
        return is_stored

    probe = PostgresLoader._is_stored
    monkeypatch.setattr(PostgresLoader, "_is_stored", probe_and_lose_the_race)
    assert not pg.write(many(1), key=KEY)
    assert pg.rows("SELECT v, count(*) FROM t GROUP BY v") == [(1, 5000)]


def test_keys_that_only_postgres_takes_for_equal(pg):
    pg.run("CREATE TABLE t (id char(3) PRIMARY KEY, v int)")
    assert not pg.write(rows_of("FROM (VALUES ('a', 1), ('a ', 2)) given(id, v)"), key=["id"])
    assert pg.values("SELECT v FROM t") == [2]


def test_views_and_row_policies_and_partitions_take_rows(pg):
    pg.run("""CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (3);
        CREATE VIEW v AS SELECT * FROM t WHERE id <> 1 WITH CHECK OPTION""")
    assert refused_ids(pg.write(rows_of("FROM range(4) r(id)"), table="v")) == [1, 3]
    assert refused_ids(pg.write(rows_of("FROM range(4) r(id)"), key=["id"])) == [3]
    assert pg.values("SELECT id FROM t ORDER BY id") == [0, 1, 2]


TRIGGERS = {
    False: """CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN RAISE 'not that one' USING ERRCODE = 'ZZ999'; END $$;
        CREATE TRIGGER no AFTER INSERT ON t FOR EACH ROW WHEN (new.id IN (9, 4000))
        EXECUTE FUNCTION no()""",
    True: """CREATE TRIGGER no AFTER INSERT ON t WHEN new.id = 9
        BEGIN SELECT RAISE(FAIL, 'not that one'); END;
        CREATE TRIGGER never AFTER INSERT ON t WHEN new.id = 4000
        BEGIN SELECT RAISE(ROLLBACK, 'not that one'); END""",
}


@pytest.mark.parametrize("key", [(), ("id",)])
def test_a_refused_commit_finds_just_the_offending_rows(db, key):
    db.run(f"""CREATE TABLE t (
        id INT PRIMARY KEY CHECK (id <> 3), u INT UNIQUE,
        parent INT REFERENCES t DEFERRABLE INITIALLY DEFERRED
    ); {TRIGGERS[db.is_sqlite]}""")
    rows = rows_of("""SELECT id, if(id = 2500, 0, id) AS u,
        CASE id WHEN 5 THEN -1 WHEN 6 THEN 6499 WHEN 7 THEN 3 END AS parent
        FROM range(6500) r(id)""")
    refused = db.write(rows, key=key)
    assert refused_ids(refused) == [3, 5, 7, 9, 2500, 4000]
    words = ["check", "foreign key", "foreign key", "not that one", "unique", "not that one"]
    assert all(word in reason.lower() for word, (_, reason) in zip(words, refused, strict=True))
    assert db.values("SELECT count(*) FROM t") == [6500 - 6]


def test_a_keys_earlier_row_stands_if_its_last_is_refused(db):
    db.run("CREATE TABLE t (id INT PRIMARY KEY, v INT CHECK (v < 5))")
    refused = db.write(rows_of("SELECT range % 2 AS id, range AS v FROM range(7)"), key=["id"])
    assert [row["v"] for row, _ in refused] == [5, 6]
    assert db.rows("SELECT * FROM t ORDER BY id") == [(0, 4), (1, 3)]


def test_rollbacks_without_end_are_given_up(lite):
    lite.run("CREATE TABLE t (id INT UNIQUE ON CONFLICT ROLLBACK)")
    with pytest.raises(TailraceError, match="Write ABORT for ROLLBACK"):
        lite.write(rows_of("SELECT 1 AS id FROM range(200)"))
    assert not lite.rows("SELECT * FROM t")


def test_text_that_postgres_cannot_read_is_found_at_the_commit(pg):
    pg.run("CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int, u uuid, m mood, j jsonb)")
    rows = rows_of("""FROM (VALUES (1, 'x', NULL, NULL), (2, NULL, 'ok', '[]'),
        (3, NULL, 'sad', NULL), (4, NULL, NULL, '{')) given(id, u, m, j)""")
    assert refused_ids(pg.write(rows)) == [1, 3, 4]
    assert pg.rows("SELECT * FROM t") == [(2, None, "ok", [])]


@pytest.mark.parametrize("timing", ["", "DEFERRABLE INITIALLY DEFERRED"])
def test_a_deletion_can_be_refused_too(db, timing):
    db.run(f"""CREATE TABLE t (id INT PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'a'), (2, 'b');
        CREATE TABLE child (id INT REFERENCES t {timing}); INSERT INTO child VALUES (2)""")
    refused = db.write(changes("(3, 'c', 1), (1, 'a', -1), (2, 'b', -1)"), key=["id"])
    assert refused_ids(refused) == [2]
    assert db.values("SELECT id FROM t ORDER BY id") == [2, 3]


def test_markers_do_not_pile_up_and_a_commit_that_outlives_its_marker_adds_nothing(db):
    rows = rows_of(ONE)
    frozen = db.sink(rows.schema)
    [ticket] = staged(frozen, rows)
    [name] = frozen.runtime.folder.names()
    read_before_freezing = frozen.runtime.folder.read(name)
    for attempt in range(2, 7):
        db.sink(rows.schema, attempt=attempt).commit(ticket)
        db.write(rows[:0], attempt=attempt)
    assert db.values("SELECT attempt FROM tailrace_commits ORDER BY 1") == [1, 6]
    for attempt in range(7, 10):
        db.write(rows, attempt=attempt)
    assert db.values("SELECT attempt FROM tailrace_commits ORDER BY 1") == [8, 9]

    frozen.runtime.folder.write(name, [read_before_freezing])
    with pytest.raises(TailraceError, match="has no record"):
        frozen.commit(ticket)
    assert db.values("SELECT count(*) FROM t") == [4]

    db.run("UPDATE tailrace_commits SET updated_at = '2001-01-01 00:00:00' WHERE attempt = 8")
    db.write(rows, lineage="c", attempt=10)
    assert db.values("SELECT attempt FROM tailrace_commits ORDER BY 1") == [9, 10]


def test_a_lost_connection_is_ridden_out_even_if_the_commit_went_through(pg, monkeypatch):
    rows = rows_of(ONE)
    sink = pg.sink(rows.schema)
    first, second = staged(sink, rows) + staged(sink, rows)
    sink.commit(first)
    pg.hang_up_on_others()

    def commit_and_lose_the_answer(connection):
        monkeypatch.undo()
        connection.commit()
        raise RetryableError("No answer.")

    monkeypatch.setattr(sqlalchemy.Connection, "commit", commit_and_lose_the_answer)
    sink.commit(second)
    assert pg.values("SELECT id FROM t") == [1, 1]


def test_a_deadlock_is_retried(pg):
    pg.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, ''), (2, '')")
    pg.url += "%20-cdeadlock_timeout%3D20ms"
    rows = changes("(1, 'ours', 1), (3, 'ours', 1), (2, 'ours', 1)")
    sink, rival, delayer = pg.sink(rows.schema, ["id"]), pg.connect(), pg.connect()
    [ticket] = staged(sink, rows)
    rival.execute("SET deadlock_timeout = '1h'; BEGIN; UPDATE t SET v = 'theirs' WHERE id = 2")
    delayer.execute("BEGIN; INSERT INTO t VALUES (3, '')")
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND pid IN (SELECT pid FROM "
    waiting += "pg_stat_activity WHERE datname = current_database())"
    with ThreadPoolExecutor() as threads:
        committing = threads.submit(sink.commit, ticket)
        wait_until(lambda: pg.values(waiting) == [1])
        crossing = threads.submit(rival.execute, "UPDATE t SET v = 'theirs' WHERE id = 1; COMMIT")
        wait_until(lambda: pg.values(waiting) == [2])
        delayer.execute("ROLLBACK")  # The sink closes the cycle, and so is its victim.
        crossing.result(), committing.result()
    assert pg.values("SELECT v FROM t") == ["ours"] * 3


def test_missing_privileges_are_found_as_a_writer_opens(pg):
    role, rows = pg.schema, changes("(1, 'a', 1)")
    pg.run(f"""CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA {role} TO {role};
        CREATE TABLE t (id int PRIMARY KEY, v text, n serial);
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY anything ON t USING (true)""")
    for complaint, grant in (
        ("USAGE on t_n_seq", "USAGE ON t_n_seq"),
        ("permission denied for table t", "INSERT, SELECT, UPDATE ON t"),
        ("permission denied for table t", "DELETE ON t"),
        ("permission denied for schema", f"CREATE ON SCHEMA {role}"),
    ):
        with pytest.raises(TailraceError, match=complaint):
            staged(pg.sink(rows.schema, ["id"], username=role))
        pg.run(f"GRANT {grant} TO {role}")
    pg.write(rows, key=["id"], username=role)
    pg.write(rows_of("SELECT 2 AS id"), username=role)
    assert pg.values("SELECT id FROM t") == [1, 2]


@pytest.mark.parametrize(
    ("option", "value", "complaint"),
    [
        ("url", "mysql://me:hunter2@127.0.0.1/x", "PostgreSQL and SQLite, not mysql"),
        ("url", "host=127.0.0.1 password=hunter2", "not a database's URL"),
        ("url", "postgresql://me:p@hunter2@127.0.0.1/x", "%40"),
        ("url", "sqlite://", "Name a file"),
        ("table", "a.b.c", "schema.name"),
    ],
)
def test_options_that_cannot_work(lite, option, value, complaint):
    with pytest.raises(OptionError, match=complaint) as refusal:
        lite.sink(rows_of(ONE).schema, **{option: value})
    assert "hunter2" not in str(refusal.value)
