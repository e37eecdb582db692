"""Rows and changes, against PostgreSQL's own answers."""

from collections import Counter
from datetime import UTC, datetime

import psycopg
import pytest

from support.connectors.postgres_cdc import LONG_TEXT
from tailrace.connectors import TailraceError
from tailrace.connectors.testing import SOURCE_CHECKS, SourceRig

pytestmark = pytest.mark.xdist_group("postgres_cdc")


@pytest.mark.parametrize("check", SOURCE_CHECKS)
def test_the_contract(check, db, tmp_path):
    db("CREATE TABLE contract_rows (id bigint PRIMARY KEY, text text)")

    def publish(rows):
        insert = "INSERT INTO contract_rows VALUES (%(id)s, %(text)s)"
        db.connection.cursor().executemany(insert, rows)

    options = {"url": db.url, "table": "contract_rows"}
    check(SourceRig("postgres_cdc", options, tmp_path, keyed=True, publish=publish))


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL", "USING INDEX by_name"])
def test_long_values_outlive_updates_that_leave_them_out(db, start, identity):
    db(f"""CREATE TABLE t (id int PRIMARY KEY, name text NOT NULL, n int, a text, b text);
        CREATE UNIQUE INDEX by_name ON t (name); ALTER TABLE t REPLICA IDENTITY {identity};
        INSERT INTO t SELECT i, i, 0, i || {LONG_TEXT}, {LONG_TEXT} FROM generate_series(1, 9) i""")
    pipeline = start(
        "id INT PRIMARY KEY, n INT, a TEXT NOT NULL, b TEXT, size AS length(a) + n",
        "SELECT id, a, b, size FROM t",
    )
    answer = "SELECT id, a, b, length(a) + n FROM t"
    pipeline.check(answer)
    db("UPDATE t SET n = 1")
    db("UPDATE t SET id = id + 100, name = name || 'x'")
    db(f"UPDATE t SET a = 'new' || {LONG_TEXT} WHERE id < 104")
    db("UPDATE t SET b = NULL WHERE id = 105")
    db("UPDATE t SET id = 110 - id, name = name || 'y', n = 2")
    pipeline.check(answer)
    pipeline.restart(3)
    db("UPDATE t SET n = 3, id = -id")
    pipeline.check(answer)


def test_a_long_key_and_a_key_of_several_columns(db, start):
    db(f"""CREATE TABLE t (a text, b int, n int, PRIMARY KEY (a, b) INCLUDE (n));
        ALTER TABLE t ALTER a SET STORAGE EXTERNAL;
        INSERT INTO t VALUES (left({LONG_TEXT}, 2300), 1, 0), ('1', 11, 0), ('11', 1, 0)""")
    pipeline = start()
    pipeline.check()
    db("UPDATE t SET n = 1; UPDATE t SET b = b + 1; DELETE FROM t WHERE a = '1'")
    pipeline.check()


@pytest.mark.parametrize(
    ("columns", "query"),
    [
        ("id INT, team TEXT", "SELECT * FROM t"),
        ("id INT, team TEXT PRIMARY KEY", "SELECT * FROM t"),
        ("TEAM TEXT", "SELECT team, count(*) FROM t GROUP BY team"),
        ("", "SELECT count(*) FROM t"),
    ],
)
@pytest.mark.parametrize("key", ["ADD PRIMARY KEY (id)", "REPLICA IDENTITY FULL"])
def test_the_declared_key_never_changes_the_answer(db, start, key, columns, query):
    db(f"CREATE TABLE t (id int, team text); ALTER TABLE t {key}")
    db("INSERT INTO t VALUES (1, 'x'), (2, 'x'), (3, 'y')")
    pipeline = start(columns, query)
    pipeline.check()
    db("UPDATE t SET team = 'y' WHERE id = 1; UPDATE t SET id = 4 WHERE id = 2")
    db("DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (5, 'x')")
    pipeline.check()


def test_a_table_with_no_key_may_hold_equal_rows(db, start):
    db(f"""CREATE TABLE t (n int, a text); ALTER TABLE t REPLICA IDENTITY FULL;
        INSERT INTO t VALUES (1, ''), (1, ''), (1, NULL), (1, NULL), (2, {LONG_TEXT});
        ALTER TABLE t ADD later int DEFAULT 7""")
    pipeline = start()
    pipeline.check()
    db("DELETE FROM t WHERE ctid = (SELECT min(ctid) FROM t WHERE a IS NULL)")
    db("INSERT INTO t SELECT * FROM t; UPDATE t SET n = n + 1")
    pipeline.check()
    db("TRUNCATE t; INSERT INTO t VALUES (2, '')")
    pipeline.check()


def test_truncation_takes_its_place_among_the_changes(db, start):
    db("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE other (id int PRIMARY KEY)")
    db("INSERT INTO t SELECT generate_series(1, 50); CREATE PUBLICATION p FOR ALL TABLES")
    pipeline = start(publication="p")
    pipeline.check()
    db("INSERT INTO t VALUES (60); TRUNCATE other, t; INSERT INTO t VALUES (1), (70)")
    db("TRUNCATE other; INSERT INTO other VALUES (80)")
    pipeline.read(2)
    pipeline.checkpoint()
    assert not pipeline.engine.rows
    pipeline.restart(3)
    pipeline.check()


def test_checkpoints_inside_a_large_transaction(db, start):
    db("CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL")
    pipeline = start()
    pipeline.check()
    db("INSERT INTO t SELECT i % 7 FROM generate_series(1, 5000) i; DELETE FROM t WHERE n = 3")
    db("INSERT INTO t VALUES (3)")
    for done in (1500, 3000, 4500):
        pipeline.read(1500)
        pipeline.checkpoint()
        assert pipeline.engine.rows.total() == done
        pipeline.read(100)
        pipeline.restart(done // 1500)
    pipeline.check()


def test_a_transaction_that_began_first_and_commits_last(db, start):
    db("CREATE TABLE t (id int PRIMARY KEY)")
    pipeline = start()
    pipeline.check()
    with psycopg.connect(db.url) as slow:
        slow.execute("INSERT INTO t VALUES (1)")
        db("INSERT INTO t VALUES (2)")
        pipeline.check()
        pipeline.restart()
    pipeline.check()


def test_a_snapshot_that_starts_again_emits_only_what_differs(db, start):
    db(f"""CREATE TABLE t (id int PRIMARY KEY, a text);
        INSERT INTO t SELECT i, i || {LONG_TEXT} FROM generate_series(1, 30) i""")
    pipeline = start()
    pipeline.read(10)
    pipeline.checkpoint()
    db("DELETE FROM t WHERE id = 1; UPDATE t SET id = 0 WHERE id = 25")
    pipeline.restart(3)
    pipeline.read(20)
    pipeline.checkpoint()
    pipeline.restart(1)
    pipeline.read(5)
    db("UPDATE t SET id = -30 WHERE id = 30")
    pipeline.checkpoint()
    pipeline.read(25)
    pipeline.checkpoint()
    pipeline.check()
    assert sorted(row[0] for weight, row in pipeline.engine.changes if weight < 0) == [1, 30]


def test_metadata(db, start):
    db("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    pipeline = start(
        """id INT, op TEXT METADATA FROM 'op', txid BIGINT METADATA FROM 'txid',
        lsn BIGINT METADATA FROM 'lsn', committed TIMESTAMPTZ METADATA FROM 'commit_time'"""
    )
    pipeline.catch_up()
    first_lsn, first_time = db.lsn, datetime.now(UTC)
    txid = db.value("""WITH moved AS (UPDATE t SET id = 3 WHERE id = 2)
        INSERT INTO t VALUES (4) RETURNING txid_current()""")
    copied, updated, inserted = sorted(pipeline.catch_up())
    assert copied[:3] == (1, "r", None)
    assert copied[4] == datetime(1970, 1, 1, tzinfo=UTC)
    assert (updated[:3], inserted[:3]) == ((3, "u", txid), (4, "c", txid))
    assert copied[3] <= first_lsn < updated[3] == inserted[3] < db.lsn
    assert first_time <= updated[4] <= datetime.now(UTC)


def test_a_bad_row_is_named(db, start):
    db("CREATE TABLE t (id int PRIMARY KEY, n bigint); INSERT INTO t VALUES (7, 1e10)")
    with pytest.raises(TailraceError, match=r'public.t snapshot \w+/\w+: column "n"') as failure:
        start("id INT, n INT").catch_up()
    assert '{"id":"7","n":"10000000000"}' in str(failure.value)


def test_a_row_that_turns_bad_leaves_the_table_and_passes_nothing_on(db, start):
    db(f"""CREATE TABLE t (id int PRIMARY KEY, n bigint, a text);
        INSERT INTO t VALUES (1, 1, {LONG_TEXT}), (2, 2, 'two'), (3, NULL, ''), (4, 4, '')""")
    pipeline = start("id INT, n INT NOT NULL, a TEXT", bad_data="reject")
    pipeline.check("SELECT * FROM t WHERE id <> 3")
    db(f"UPDATE t SET n = 1e10, id = id + 10, a = a || {LONG_TEXT} WHERE id = 1")
    db("UPDATE t SET n = NULL WHERE id = 2; UPDATE t SET n = 3 WHERE id = 3")
    db("UPDATE t SET n = 1 WHERE id = 11; DELETE FROM t WHERE id = 2")
    assert pipeline.catch_up() == Counter([(3, 3, ""), (4, 4, "")])
    details = Counter(reject["detail"][:20] for reject in pipeline.engine.rejects)
    assert details == {
        'column "n" is declar': 2,
        'column "n": cannot r': 1,
        "It keeps values of a": 1,
    }
