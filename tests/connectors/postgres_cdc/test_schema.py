"""A table that is altered gives the right rows, or a failure that names the cause."""

import pytest

from support.connectors.postgres_cdc import LONG_TEXT
from tailrace.connectors import RetryableError, TailraceError
from tailrace.connectors.postgres_cdc.replication import Replication

pytestmark = [pytest.mark.xdist_group("postgres_cdc"), pytest.mark.usefixtures("watchful")]

TABLE = """CREATE TYPE mood AS ENUM ('sad');
    CREATE TABLE t (spare int, id int PRIMARY KEY, m mood, a varchar(9), b int, c int);
    INSERT INTO t VALUES (0, 1, 'sad', 'x', 10, 100), (0, 2, 'sad', 'y', 20, 200)"""
COLUMNS, QUERY = "id INT, m TEXT, a TEXT, b BIGINT, c INT", "SELECT id, m, a, b, c FROM t"
PARTITIONED = f"""CREATE TABLE t (id int PRIMARY KEY, a text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE high (a text, id int PRIMARY KEY);
    ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
    INSERT INTO t VALUES (1, {LONG_TEXT}), (2, 'two'), (11, {LONG_TEXT})"""
NEW_PARTITION = """CREATE TABLE new PARTITION OF t FOR VALUES FROM (20) TO (30); COMMIT;
    INSERT INTO t VALUES (21, 'new')"""


def copies_after(db, pipeline, change, later):
    pipeline.check()
    db(f"{later}; {change}")
    db(later)
    pipeline.check()
    pipeline.restart(3)
    db(later)
    pipeline.check()
    return pipeline.position.generation - 1


@pytest.mark.parametrize(
    ("change", "copies"),
    [
        ("ALTER TABLE t ADD d float DEFAULT random(), DROP spare", 0),
        ("ALTER TABLE t ALTER a TYPE varchar(99), ALTER b SET NOT NULL, REPLICA IDENTITY FULL", 0),
        ("ALTER TYPE mood ADD VALUE 'glad'; CLUSTER t USING t_pkey", 0),
        ("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", 1),
        ("ALTER TABLE t ALTER b TYPE bigint", 1),
        ("ALTER TABLE t ALTER b TYPE int USING b * 2", 1),
        ("ALTER TABLE t DROP c, ADD c int DEFAULT 5", 1),
        (
            "ALTER TABLE t RENAME b TO x; ALTER TABLE t RENAME c TO b; ALTER TABLE t RENAME x TO c",
            1,
        ),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL; INSERT INTO t TABLE t", 1),
        (
            """ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL;
            INSERT INTO t (id) VALUES (2); DELETE FROM t WHERE a IS NULL;
            ALTER TABLE t ADD PRIMARY KEY (id)""",
            1,
        ),
    ],
)
def test_an_altered_table_is_copied_again_only_if_it_must_be(db, start, change, copies):
    db(TABLE)
    later = "UPDATE t SET b = b + 1 WHERE id = 1"
    assert copies_after(db, start(COLUMNS, QUERY), change, later) == copies


@pytest.mark.parametrize(
    ("change", "copies"),
    [
        ("UPDATE t SET id = id + 2; UPDATE t SET id = 15 WHERE id = 3", 0),
        (NEW_PARTITION, 0),
        (f"{NEW_PARTITION}; TRUNCATE new", 1),
        (f"{NEW_PARTITION.replace('COMMIT;', '')}; TRUNCATE new", 1),
        (f"{NEW_PARTITION}; DROP TABLE new", 1),
        ("TRUNCATE high", 1),
        ("TRUNCATE t; INSERT INTO t VALUES (3, '')", 1),
        ("ALTER TABLE t DETACH PARTITION high", 1),
        (
            """CREATE TABLE new (LIKE t); INSERT INTO new VALUES (21, 'new');
            ALTER TABLE t ATTACH PARTITION new DEFAULT""",
            1,
        ),
    ],
)
def test_partitions(db, start, change, copies):
    db(PARTITIONED)
    assert copies_after(db, start(), change, "UPDATE t SET a = a || '!' WHERE id = 2") == copies


@pytest.mark.parametrize(
    ("change", "message", "repair"),
    [
        ("ALTER TABLE t RENAME b TO x", 'no column "b"', "ALTER TABLE t RENAME x TO b"),
        ("ALTER TABLE t DROP b", 'no column "b"', "ALTER TABLE t ADD b int DEFAULT 3"),
        ("ALTER TABLE t RENAME TO x", "dropped or renamed", "ALTER TABLE x RENAME TO t"),
        ("ALTER TABLE t REPLICA IDENTITY NOTHING", "FULL;", "ALTER TABLE t REPLICA IDENTITY FULL"),
    ],
)
def test_a_failure_loses_nothing_once_it_is_mended(db, start, change, message, repair):
    db(TABLE)
    pipeline = start(COLUMNS, QUERY)
    pipeline.check()
    db(f"{change}; INSERT INTO {'x' if repair.startswith('ALTER TABLE x') else 't'} VALUES (0, 3)")
    with pytest.raises(TailraceError, match=message):
        pipeline.catch_up()
    db(repair)
    pipeline.restart()
    pipeline.check()


def test_a_dropped_table_fails_until_it_is_made_anew(db, start):
    db("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    pipeline = start()
    pipeline.check()
    db("DROP TABLE t")
    with pytest.raises(TailraceError, match=r"table t in PostgreSQL at .* has been dropped"):
        pipeline.catch_up()
    db("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (2), (3)")
    pipeline.restart()
    assert pipeline.catch_up() == {(2,): 1, (3,): 1}


def test_a_table_that_is_swapped_for_another_passes_on_the_difference(db, start):
    db("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    pipeline = start()
    pipeline.check()
    db("""CREATE TABLE new (id int PRIMARY KEY); INSERT INTO new VALUES (2), (3);
        ALTER TABLE t RENAME TO old; ALTER TABLE new RENAME TO t""")
    with pytest.raises(RetryableError, match="Another table has taken the name"):
        pipeline.catch_up()
    pipeline.restart()
    pipeline.check()
    db("INSERT INTO t VALUES (4); INSERT INTO old VALUES (5)")
    assert pipeline.catch_up() == {(2,): 1, (3,): 1, (4,): 1}
    assert pipeline.engine.changes.count((1, (2,))) == 1
    assert db("SELECT tablename FROM pg_publication_tables") == [("t",)]


@pytest.mark.parametrize("harm", ["DROP CONSTRAINT t_pkey", "REPLICA IDENTITY NOTHING"])
@pytest.mark.parametrize("is_running", [True, False], ids=["running", "next start"])
def test_a_table_that_loses_its_identity_is_unpublished(db, start, harm, is_running):
    db(TABLE)
    pipeline = start(COLUMNS, QUERY)
    pipeline.check()
    if not is_running:
        pipeline.restart()
    db(f"ALTER TABLE t {harm}")
    with pytest.raises(TailraceError, match="has no replica identity"):
        pipeline.catch_up()
    db("UPDATE t SET b = 11 WHERE id = 1; DELETE FROM t WHERE id = 2")
    db("ALTER TABLE t REPLICA IDENTITY FULL")
    pipeline.restart()
    assert pipeline.catch_up() == {(1, "sad", "x", 11, 100): 1}


def test_a_table_that_left_its_publication_for_a_while(db, start):
    db(TABLE)
    change = "ALTER PUBLICATION p DROP TABLE t; DELETE FROM t; ALTER PUBLICATION p ADD TABLE t"
    assert copies_after(db, start(COLUMNS, QUERY, publication="p"), change, "SELECT") == 1


def test_a_truncation_between_a_snapshot_and_its_lock(db, start, monkeypatch):
    db(TABLE)
    pipeline, export = start(), Replication.export_snapshot

    def export_then_truncate(replication):
        monkeypatch.setattr(Replication, "export_snapshot", export)
        return (export(replication), db("UPDATE t SET b = 0; TRUNCATE t"))[0]

    monkeypatch.setattr(Replication, "export_snapshot", export_then_truncate)
    with pytest.raises(RetryableError, match="altered just as its snapshot began"):
        pipeline.poll()
    pipeline.restart()
    pipeline.check()


def test_generated_columns_are_never_read_as_null(db, start):
    db("""CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) STORED, n int);
        INSERT INTO t (id, n) VALUES (1, 5)""")
    with pytest.raises(TailraceError, match=r'"twice" of public\.t is generated'):
        start("id INT, twice INT")
    pipeline = start()
    pipeline.check("SELECT id, n FROM t")
    db("UPDATE t SET id = 2")
    pipeline.check("SELECT id, n FROM t")


def test_publishing_never_makes_the_tables_updates_fail(db, start):
    db("""CREATE TABLE t (n int, twice int GENERATED ALWAYS AS (2 * n) STORED);
        ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1)""")
    pipeline = start()
    pipeline.check("SELECT n FROM t")
    db("UPDATE t SET n = 2")
    pipeline.check("SELECT n FROM t")


def test_a_virtual_column_cannot_be_in_the_replica_identity(db, start):
    if db.connection.info.server_version < 180000:
        pytest.skip("Virtual columns came with PostgreSQL 18.")
    db("""CREATE TABLE t (n int, twice int GENERATED ALWAYS AS (2 * n) VIRTUAL);
        ALTER TABLE t REPLICA IDENTITY FULL""")
    with pytest.raises(TailraceError, match="virtual generated column"):
        start("n INT")


def test_names_stay_names(db, start):
    table = 'it\'s "100%s"; DROP'
    quoted = '"it\'s ""100%s""; DROP"'
    db(f'CREATE TABLE {quoted} ("a ""%b""" int PRIMARY KEY); INSERT INTO {quoted} VALUES (1)')
    pipelines = [start(table=name, publication=table) for name in (table, f"PUBLIC.{quoted}")]
    for pipeline in pipelines:
        pipeline.check(f"TABLE {quoted}")
        db(f'UPDATE {quoted} SET "a ""%b""" = "a ""%b""" + 1')
        pipeline.check(f"TABLE {quoted}")
