"""Snapshots: keys, tables that change, inferred columns and bad values."""

from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tailrace.connectors import Chunk, Split, TailraceError

pytestmark = pytest.mark.xdist_group("sql")

ID = pa.schema([("id", pa.int64())])


def ids_from(reader, polls=10**6, max_records=7):
    ids = []
    while polls and isinstance(chunk := reader.poll(max_records), Chunk):
        ids += chunk.batch["id"].to_pylist()
        polls -= bool(len(chunk.batch))
    return ids


@pytest.mark.parametrize(
    ("db", "kind", "keys"),
    [
        ("pg", "int", [10, 9, 100, -1, 2]),
        ("pg", "float8", [0.1, 0.30000000000000004, 0.3, float("nan"), -1e300]),
        ("pg", "bytea", [b"", b"\0", b"\xff", b"\\x", b"'"]),
        ("pg", "char(3)", ["", "a", "B", "'", "é"]),
        ("pg", "timestamptz", ["infinity", "2024-01-01 00:00:00.000001+05", "0044-01-01 BC"]),
        ("lite", "", [10, 9.5, "9", "", b"", b"\xff", 2**63 - 1]),
        ("lite", "TEXT COLLATE NOCASE", ["a", "B", "c", "D", "10", "9"]),
    ],
    indirect=["db"],
)
def test_ranges_of_any_key_cover_each_row_once(db, kind, keys):
    db.run(f"CREATE TABLE t (id INT, k {kind}, part INT, PRIMARY KEY (k, part))")
    db.insert("t", [(3 * n + part, k, part) for n, k in enumerate(keys) for part in range(3)])
    source = db.source(ID, split_rows="2")
    splits = source.splits(None)
    assert len(splits) == (3 * len(keys) + 1) // 2
    found = [n for split in splits for n in ids_from(source.open(split, ["id"], []), max_records=1)]
    assert sorted(found) == list(range(3 * len(keys)))


def test_rows_that_stay_are_read_once_while_others_come_and_go(db):
    db.run("CREATE TABLE t (id INT PRIMARY KEY)")
    db.insert("t", [(n,) for n in range(0, 40, 2)])
    source = db.source(ID)
    [split] = source.splits(None)
    reader = source.open(split, ["id"], [])
    assert ids_from(reader, 1) == [0, 2, 4, 6, 8, 10, 12]
    db.run("DELETE FROM t WHERE id IN (0, 12, 14, 38); INSERT INTO t VALUES (1), (15), (99)")
    resumed = Split(split.id, reader.position())
    assert ids_from(db.source(ID).open(resumed, ["id"], [])) == [15, *range(16, 38, 2)]
    [later] = source.splits([resumed])
    assert ids_from(source.open(later, ["id"], [])) == [99]


@pytest.mark.parametrize(
    ("db", "definition"),
    [
        ("pg", "(id INT, k INT UNIQUE)"),
        ("pg", "(id INT PRIMARY KEY, k INT); CREATE TABLE heir () INHERITS (t)"),
        ("lite", "(id INT, k TEXT PRIMARY KEY)"),
    ],
    indirect=["db"],
)
def test_a_table_with_no_sound_key_is_read_as_of_one_moment(db, definition):
    db.run(f"CREATE TABLE t {definition}")
    db.insert("t", [(n, None) for n in range(100)])
    source = db.source(ID)
    [split] = source.splits(None)
    interrupted = source.open(split, ["id"], [])
    assert not len(interrupted.poll(7).batch)
    interrupted.close()

    source = db.source(ID, attempt=2)
    reader = source.open(Split(split.id, interrupted.position()), ["id"], [])
    first = ids_from(reader, 3)
    assert {name[:2] for name in source.runtime.folder.names()} == {"2-"}
    db.run("DROP TABLE t" + " CASCADE" * (not db.is_sqlite))
    resumed = Split(split.id, reader.position())
    reader = db.source(ID, attempt=3).open(resumed, ["id"], [])
    assert sorted(first + ids_from(reader)) == list(range(100))

    source.acknowledge([Split(split.id, reader.position(), finished=True)])
    assert not source.runtime.folder.names()
    with pytest.raises(TailraceError, match="gone or damaged"):
        source.open(resumed, ["id"], []).poll(1)


def test_only_the_columns_in_use_are_asked_for(pg):
    pg.run("CREATE VIEW t AS SELECT id, 1 / (id - id) AS broken FROM generate_series(1, 3) id")
    source = pg.source()
    assert ids_from(source.open(*source.splits(None), ["id"], [])) == [1, 2, 3]


def test_pages_of_wide_rows_are_small(lite):
    lite.run("""CREATE VIEW v AS
        WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n LIMIT 400)
        SELECT zeroblob(100000) AS b FROM n""")
    found, _ = lite.read(pa.schema([("b", pa.binary())]), table="v")
    assert len(found) == 400
    assert max(batch.nbytes for batch in found.to_batches()) < 9 << 20


def test_sqlite_values_of_the_wrong_kind_are_bad_data(lite):
    lite.run("""CREATE TABLE t (id INTEGER PRIMARY KEY, n INT, s TEXT, at DATETIME, d DEC(5, 2));
        INSERT INTO t VALUES (1, 9007199254740993, 'a', '2024-01-01T01:00:00+01:00', 0.1 + 0.2),
        (2, 'many', '', NULL, 1), (3, 1.5, '', NULL, 1), (4, 1, CAST(x'ff' AS TEXT), NULL, 1),
        (5, 1, '', 1700000000, 1), (6, 1, '', NULL, 1000), (7, NULL, 7, NULL, NULL)""")
    found, problems = lite.read()
    assert [tuple(row.values()) for row in found.to_pylist()] == [
        (1, 9007199254740993, "a", datetime(2024, 1, 1), Decimal("0.30")),
        (7, None, "7", None, None),
    ]
    assert [place for place, _ in problems] == [f"table t, id = {n}" for n in range(2, 7)]
    words = ['"many" as BIGINT', '"1.5" as BIGINT', "UTF-8", "timestamp_format", '"1000"']
    assert all(word in reason for word, (_, reason) in zip(words, problems, strict=True))
    found, _ = lite.read(timestamp_format="unix_seconds")
    assert found["at"][1].as_py() == datetime(2023, 11, 14, 22, 13, 20)


def test_sqlite_columns_with_no_type_are_sampled(lite):
    lite.run("CREATE VIEW t AS SELECT 1 AS a, 1 AS b, 1.0 AS c UNION ALL SELECT 2, 0.5, 'x'")
    assert lite.read()[0].to_pydict() == {"a": [1, 2], "b": [1.0, 0.5], "c": ["1.0", "x"]}


def test_postgres_columns_are_inferred_and_nothing_is_rounded_to_a_guess(pg):
    pg.run("""CREATE TABLE t (id smallint PRIMARY KEY, a numeric(6, 2), b numeric, c uuid,
        d timestamptz[], e bool, f jsonb); INSERT INTO t (id, a, b, e, f) VALUES
        (1, 1, 0.5, true, '{"x": 1}'), (2, 'NaN', 1, NULL, NULL), (3, 1, 1.0 / 3, NULL, NULL)""")
    found, problems = pg.read()
    assert found.schema.types == [
        *(pa.int16(), pa.decimal128(6, 2), pa.decimal128(38, 9), pa.string()),
        *(pa.list_(pa.timestamp("us", "UTC")), pa.bool_(), pa.string()),
    ]
    assert found.select(["e", "f"]).to_pylist() == [{"e": True, "f": '{"x": 1}'}]
    [(_, not_a_number), (_, too_fine)] = problems
    assert '"NaN"' in not_a_number
    assert "declare the table's columns" in too_fine


def test_what_is_missing_is_named(db):
    with pytest.raises(TailraceError, match="There is no table t in"):
        db.read(ID)
    db.run("CREATE TABLE t (ids INT)")
    with pytest.raises(TailraceError, match="Did you mean 'ids'"):
        db.read(ID)


def test_a_missing_sqlite_file_is_not_created(lite):
    with pytest.raises(TailraceError, match=r"typo\.db: No such file"):
        lite.read(ID, url="sqlite:///typo.db")
    assert not (lite.folder / "typo.db").exists()
