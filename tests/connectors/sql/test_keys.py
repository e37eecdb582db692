"""Listing a table's keys, to reconcile it."""

import pyarrow as pa
import pytest

from support.connectors.sql import rows_of
from tailrace.connectors import TailraceError

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
TEXT_KEY = pa.schema({"k": pa.string()})


def listed(sink):
    return [row for keys in sink.list_keys() for row in keys.to_pylist()]


def test_keys_of_every_type_come_back_as_they_were_written(db):
    rows = rows_of(r"""
        SELECT ' Zoë ' AS a, 7::TINYINT AS b, 1.50::DECIMAL(9, 2) AS c, DATE '2024-02-29' AS d,
            TIMESTAMP '2024-01-01 10:00:00.25' AS e, TIMESTAMPTZ '2024-01-01 10:00:00+02' AS f,
            TIME '10:00:01' AS g, true AS h, '\xFF\x00'::BLOB AS i,
            12345678901234567890.123::DECIMAL(30, 3) AS j
    """)
    assert not db.write(rows, key=rows.schema.names)
    assert listed(db.sink(rows.schema, rows.schema.names)) == rows.to_pylist()


def test_a_key_that_the_sink_could_not_have_written_is_null(db):
    db.run("CREATE TABLE t (k TEXT PRIMARY KEY); INSERT INTO t VALUES ('7'), ('007'), ('x')")
    keys = [row["k"] for row in listed(db.sink(pa.schema({"k": pa.int64()}), ["k"]))]
    assert sorted(keys, key=str) == [7, None, None]


@pytest.mark.parametrize(
    ("kind", "good", "bad"), [("uuid", UUID, UUID.upper()), ("char(4)", "a", "a ")]
)
def test_a_key_that_the_database_respells_is_refused(pg, kind, good, bad):
    pg.run(f"CREATE TABLE t (k {kind} PRIMARY KEY); INSERT INTO t VALUES ('{bad}')")
    sink = pg.sink(TEXT_KEY, ["k"])
    assert listed(sink) == [{"k": good}]
    sink.check_keys(pa.record_batch({"k": [good, None]}))
    with pytest.raises(TailraceError, match=f"k = '{bad}' in another spelling"):
        sink.check_keys(pa.record_batch({"k": [good, bad]}))


def test_a_column_that_takes_different_texts_for_one_key_is_refused(db):
    db.run(f"CREATE TABLE t (k {'TEXT COLLATE NOCASE' if db.is_sqlite else 'inet'} PRIMARY KEY)")
    with pytest.raises(TailraceError, match='"k" takes different texts for the same key'):
        listed(db.sink(TEXT_KEY, ["k"]))
