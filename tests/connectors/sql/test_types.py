"""Every value arrives as it is, or is refused before the commit point."""

import math
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from support.connectors.sql import rows_of
from tailrace.connectors import TailraceError

pytestmark = pytest.mark.xdist_group("sql")

FLOATS = "'nan', 'inf', '-inf', '0.1', '1e30', '-1.5e-30'"
TEXTS = r"""'', '\N', 'NULL', e'a\n\\.\r\nb', '\.', '"{,}"\', '007', 'Zoë 🙂', '''); --'"""
VALUES = {
    "BOOLEAN": "true, false",
    "TINYINT": "-128, 127",
    "UTINYINT": "255",
    "USMALLINT": "65535",
    "UINTEGER": "4294967295",
    "BIGINT": "-9223372036854775808, 9223372036854775807",
    "UBIGINT": "0, 18446744073709551615",
    "FLOAT": FLOATS,
    "DOUBLE": f"{FLOATS}, '0.30000000000000004', '5e-324'",
    "DECIMAL(10,2)": "-1.25, 0, 0.07, 99999999.99",
    "DECIMAL(4,4)": "0.0001, -0.9999",
    "DECIMAL(38,0)": f"'-{'9' * 38}', '9007199254740993', '1'",
    "DECIMAL(38,18)": "'0', '1e-18', '1.5', '12345678901234567890.123456789012345678'",
    "VARCHAR": TEXTS,
    "BLOB": r"'', '\x00\xFF\x5C', 'a'",
    "DATE": "'0001-01-01', '1969-12-31', '9999-12-31'",
    "TIME": "'00:00:00', '12:00:00.000001'",
    "TIMESTAMP": "'0001-01-01', '1969-12-31 23:59:59.999999', '9999-12-31 23:59:59'",
    "TIMESTAMPTZ": "'2024-01-01 01:00:00.5+01'",
    "INTERVAL": "'1 month -1 day', '-3 days 4 hours', '-1 year 720 hours 0.000001 seconds'",
    "INTEGER[]": "[], [NULL], [1, NULL, 2]",
    "DOUBLE[]": f"[{FLOATS}]",
    "VARCHAR[]": f"[{TEXTS}, NULL]",
    "BLOB[]": r"['\x00\xFF', '', NULL], []",
    "DECIMAL(38,2)[]": "['123456789012345678901234567890.12']",
    "TIMESTAMPTZ[]": "['2024-01-01 01:00:00+01']",
    "INTERVAL[]": "['-1 month 1 day']",
    "VARCHAR[][]": "[['a', 'b'], ['c']], [[]], [NULL]",
    "STRUCT(a DOUBLE, b VARCHAR[])": """('nan', ['"']), (NULL, NULL)""",
    "MAP(VARCHAR, DATE)": "MAP {}, MAP {'a': DATE '2024-02-29', 'b': NULL}",
}


def column_of(kind, values):
    return rows_of(f"SELECT unnest([{values}]::{kind}[]) AS v")


def test_every_type_comes_back_from_a_table_that_was_created_for_it(db):
    columns = [f'unnest([{each}]::{kind}[]) AS "{kind}"' for kind, each in VALUES.items()]
    rows = rows_of(f"SELECT unnest(range(12)) AS id, {', '.join(columns)}")
    assert not db.write(rows, key=["id"])
    found, problems = db.read(rows.schema)
    assert not problems
    for name in rows.schema.names:
        assert repr(found[name].to_pylist()) == repr(rows[name].to_pylist()), name


def test_a_single_text_column_survives_copy(pg):
    rows = column_of("VARCHAR", f"{TEXTS}, NULL")
    pg.write(rows)
    assert pg.values("SELECT v FROM t") == rows["v"].to_pylist()


def test_postgres_own_types_and_defaults(pg):
    pg.run("""
        CREATE TYPE mood AS ENUM ('ok', 'sad'); CREATE DOMAIN code AS varchar(3) NOT NULL;
        CREATE TABLE t (
            n serial PRIMARY KEY, u uuid, j jsonb, s json, m mood[], c code, grid int[],
            at timestamptz, naive timestamp, d numeric, label text, made text NOT NULL DEFAULT 'x',
            twice numeric GENERATED ALWAYS AS (d * 2) STORED
        )""")
    pg.url += "%20-cTimeZone%3DAsia/Tokyo%20-cDateStyle%3DGerman"
    rows = rows_of("""SELECT '00000000-0000-0000-0000-00000000000A' AS u, '{"a": 1}' AS j,
        {'b': [1.5]} AS s, ['sad'] AS m, 'abc' AS c, [[1, 2], [3, NULL]] AS grid,
        TIMESTAMP '2024-01-01 12:00' AS "at", TIMESTAMPTZ '2024-01-01 12:00+02' AS naive,
        0.1::DOUBLE AS d, 0.0000000::DECIMAL(9, 7) AS label""")
    assert not pg.write(rows)
    noon = datetime(2024, 1, 1, 12, tzinfo=UTC)
    assert pg.rows("SELECT * FROM t") == [
        (
            *(1, UUID(int=10), {"a": 1}, {"b": [1.5]}, "{sad}", "abc", [[1, 2], [3, None]], noon),
            *(datetime(2024, 1, 1, 10), Decimal("0.1"), "0.0000000", "x", Decimal("0.2")),
        )
    ]
    schema = pa.schema(
        [("u", pa.string()), ("m", pa.list_(pa.string())), ("at", pa.timestamp("us"))]
    )
    assert pg.read(schema)[0].to_pylist() == [
        {"u": str(UUID(int=10)), "m": ["sad"], "at": noon.replace(tzinfo=None)}
    ]


def test_times_beyond_the_ordinary_years(pg):
    values = "'infinity', '-infinity', '0044-03-15 (BC)', '12345-01-01'"
    pg.write(rows_of(f"SELECT v, v::DATE AS d FROM unnest([{values}]::TIMESTAMP[]) u(v)"))
    assert pg.rows("SELECT v::text, d::text FROM t") == [
        ("infinity", "infinity"),
        ("-infinity", "-infinity"),
        ("0044-03-15 00:00:00 BC", "0044-03-15 BC"),
        ("12345-01-01 00:00:00", "12345-01-01"),
    ]


def test_sqlite_holds_what_its_own_functions_understand(lite):
    lite.write(
        rows_of("""SELECT TIMESTAMPTZ '2024-01-01 12:00+02' AS a, 12.5::DECIMAL(38, 2) AS b,
        7::DECIMAL(38, 0) AS c, 'nan'::DOUBLE AS d, '-inf'::DOUBLE AS e, true AS f, [1] AS g""")
    )
    assert lite.rows("SELECT * FROM t") == [
        ("2024-01-01 10:00:00", 12.5, 7, "NaN", -math.inf, 1, "[1]")
    ]


POSTGRES_LIMITS = [
    ("text NOT NULL", "VARCHAR", "''", "NULL", "is NOT NULL"),
    ("text", "VARCHAR", "'a'", "'a' || chr(0)", "NUL character"),
    ("varchar(3)", "VARCHAR", "'ééé'", "'abcd', 'abc '", "too long"),
    ("varchar(3)", "INT", "999", "1000", "too long"),
    ("varchar(1)[]", "VARCHAR[]", "['a', NULL], []", "['a', 'bc']", "too long"),
    ("smallint", "BIGINT", "-32768, 32767", "-32769, 32768", "out of range"),
    ("bigint", "UBIGINT", "9223372036854775807", "9223372036854775808", "out of range"),
    ("int", "DOUBLE", "'2', '-1e9'", "'nan', 'inf', '3e9'", "out of range"),
    ("int", "DOUBLE", "'2'", "'2.5', '1e-30'", "rounded"),
    ("bigint", "DECIMAL(38,2)", "9007199254740993.00", "0.01", "rounded"),
    ("numeric(4,2)", "DECIMAL(9,3)", "-99.99, 0.1", "0.001, -99.995", "rounded"),
    ("numeric(4,2)", "INT", "-99, 0", "100, -100", "out of range"),
    ("numeric(2,2)", "DECIMAL(9,2)", "0.99, 0", "1", "out of range"),
    ("numeric(4,0)", "DOUBLE", "'7', 'nan'", "'0.5'", "rounded"),
    ("numeric(4,2)", "FLOAT", "'0.07'", "'100', '-inf'", "out of range"),
    ("numeric(4,-2)", "INT", "1200", "1250", "rounded"),
    ("real", "DOUBLE", "'0.1', 'nan', 'inf', '0'", "'1e300', '1e-300'", "out of range"),
    ("float8", "BIGINT", "9007199254740992", "9007199254740993", "rounded"),
    ("float8", "DECIMAL(38,2)", "0.1", "1234567890123456789.01", "rounded"),
    ("date", "TIMESTAMP", "'1960-01-01', 'infinity'", "'2024-01-01 00:00:01'", "time of day"),
]
SQLITE_LIMITS = [
    ("TEXT NOT NULL", "VARCHAR", "'a' || chr(0)", "NULL", "is NOT NULL"),
    ("INTEGER", "UBIGINT", "1", "9223372036854775808", "out of range"),
    ("REAL", "BIGINT", "1", "9007199254740993", "rounded"),
    ("NUMERIC", "DECIMAL(38,2)", "9007199254740993, 0.1", "1234567890123456789.01", "rounded"),
    ("STRING", "VARCHAR", "'7a'", "'007', '1e3'", "into a number"),
]


@pytest.mark.parametrize(
    ("db", "stored", "kind", "good", "bad", "reason"),
    [("pg", *case) for case in POSTGRES_LIMITS] + [("lite", *case) for case in SQLITE_LIMITS],
    indirect=["db"],
)
def test_a_value_that_would_not_arrive_whole_is_refused_as_it_is_written(
    db, stored, kind, good, bad, reason
):
    db.run(f"CREATE TABLE t (v {stored})")
    good, bad = (
        column_of(kind, good if "NOT NULL" in stored else f"{good}, NULL"),
        column_of(kind, bad),
    )
    sink = db.sink(good.schema)
    writer = sink.open(sink.runtime.scope, 0)
    writer.write(pa.concat_batches([bad, good]))
    assert repr([row for row, _ in sink.refused]) == repr(bad.to_pylist())
    assert all(reason in detail and '"v"' in detail for _, detail in sink.refused)
    sink.commit(*writer.prepare(1))
    assert db.values("SELECT count(*) FROM t") == [len(good)]


@pytest.mark.parametrize(
    ("stored", "kind", "exact", "finer"),
    [
        ("numeric(4,2)", "DOUBLE", "0.30", "0.30000000000000004"),
        ("numeric(4,2)", "DOUBLE", "0.67", "0.6666"),
        ("real", "DOUBLE", "0.12345679", "0.123456789012"),
        ("timestamp(3)", "TIMESTAMP", "1960-01-01 00:00:00.001", "1960-01-01 00:00:00.0011"),
        ("time(0)", "TIME", "10:00:01", "10:00:00.6"),
        ("interval(0)", "INTERVAL", "00:00:02", "00:00:01.6"),
    ],
)
def test_floats_and_times_take_their_columns_precision_unless_they_are_keys(
    pg, stored, kind, exact, finer
):
    pg.run(f"CREATE TABLE t (k {stored} PRIMARY KEY, v {stored})")
    rows = rows_of(f"SELECT unnest(['{exact}', '{finer}'])::{kind} AS k, '{finer}'::{kind} AS v")
    sink = pg.sink(rows.schema, key=["k"])
    writer = sink.open(sink.runtime.scope, 0)
    writer.write(rows)
    sink.commit(*writer.prepare(1))
    assert pg.values("SELECT concat(k, '|', v) FROM t") == [f"{exact}|{exact}"]
    [(row, detail)] = sink.refused
    assert row == rows.to_pylist()[1]
    assert "rounded to another key" in detail


def test_a_table_that_does_not_fit_is_refused_with_every_reason(db):
    db.run("""CREATE TABLE t (
        id INT, n INT, must TEXT NOT NULL, g INT GENERATED ALWAYS AS (n + 1) STORED
    ); CREATE UNIQUE INDEX partial ON t (id) WHERE id > 0""")
    with pytest.raises(TailraceError) as refusal:
        db.write(rows_of("SELECT 1 AS id, 'x' AS n, 2 AS g"), key=["id"])
    for reason in ('"n" is ', "not VARCHAR", '"must" is NOT NULL', "generates", "UNIQUE INDEX"):
        assert reason in str(refusal.value)
    with pytest.raises(TailraceError, match="Did you mean 'must'"):
        db.write(rows_of("SELECT 'x' AS musty"))
