"""Each value must read the same from the snapshot and from the log."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from support.harnesses.sql_cases import compile_script
from tailrace.connectors import TailraceError
from tailrace.dataflow.errors import CompileError

pytestmark = pytest.mark.xdist_group("postgres_cdc")

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
TEXTS = ["", "NULL", "\\.", '"', "a,b", "{}", "back\\slash", " two\r\nlines\t", "Zoë 🙂", "\\N"]
# For each type, what PostgreSQL is given and what must come out.
VALUES = {
    "boolean": {"yes": True, "no": False},
    "smallint": {"-32768": -32768},
    "bigint": {str(-(2**63)): -(2**63), str(2**63 - 1): 2**63 - 1},
    "real": {"0.5": 0.5, "1e-45": 2**-149, "-Infinity": float("-inf")},
    "float8": {"0.30000000000000004": 0.1 + 0.2, "5e-324": 5e-324, "Infinity": float("inf")},
    "numeric(38, 10)": {text: Decimal(text) for text in ["9" * 28 + "." + "9" * 10, "-1e-10"]},
    "numeric(30)": {"9" * 30: Decimal("9" * 30)},
    "numeric": {"1.500000000000": Decimal("1.5"), "-12": Decimal(-12)},
    "money": {"-1234567.89": Decimal("-1234567.89")},
    "text": {text: text for text in TEXTS},
    "char(3)": {"a": "a  "},
    "bytea": {"\\x00ff5c": b"\0\xff\\", "": b""},
    "date": {"2024-03-04": date(2024, 3, 4), "0001-01-01": date(1, 1, 1)},
    "time": {"23:59:59.999999": time(23, 59, 59, 999999), "00:00": time()},
    "timetz": {"10:00+02": "10:00:00+02"},
    "timestamp": {"1969-12-31 23:59:59.000001": datetime(1969, 12, 31, 23, 59, 59, 1)},
    "timestamptz": {
        "2024-03-04 05:06:07.5+05:30": datetime(2024, 3, 3, 23, 36, 7, 500000, UTC),
        "1800-01-01 00:00Z": datetime(1800, 1, 1, tzinfo=UTC),
    },
    "interval": {
        "0": (0, 0, 0),
        "1 year 2 months -3 days 04:05:06.000007": (14, -3, 14706_000_007_000),
        "-13 months +1 day -0.5 seconds": (-13, 1, -500_000_000),
        "1000 hours": (0, 0, 3600 * 10**12),
    },
    "uuid": {UUID.upper(): UUID},
    "json": {'{"a":  [1]}': '{"a":  [1]}'},
    "jsonb": {'{"a":[1e2]}': '{"a": [100]}'},
    "inet": {"10.0.0.1": "10.0.0.1"},
    "mood": {"so so": "so so"},
    "price": {"1.25": Decimal("1.25")},
    "int[]": {"{1,NULL,-3}": (1, None, -3), "{}": (), "[0:1]={7,8}": (7, 8)},
    "int[][]": {"{{1,2},{NULL,4}}": ((1, 2), (None, 4)), "{}": ()},
    "text[]": {
        r'{"",NULL,"NULL","a,b","{\"}","\\","é' + '\n"}': (
            "",
            None,
            "NULL",
            "a,b",
            '{"}',
            "\\",
            "é\n",
        )
    },
    "text[][]": {r'{{"},{"},{"\""}}': (("},{",), ('"',))},
    "bytea[]": {r'{"\\x00"}': (b"\0",)},
    "price[]": {"{1.25}": (Decimal("1.25"),)},
    "timestamptz[]": {"{2024-03-04 01:00+01}": (datetime(2024, 3, 4, tzinfo=UTC),)},
    "interval[]": {"{1 day,NULL}": ((0, 1, 0), None)},
}
ODD_DEFAULTS = (
    "?options=-cDateStyle=SQL,DMY%20-cTimeZone=Asia/Kolkata%20-cIntervalStyle=sql_standard"
    "%20-cbytea_output=escape%20-cextra_float_digits=-3&client_encoding=LATIN1"
)


def test_common_types_are_inferred_and_read_exactly(db, start):
    db("CREATE TYPE mood AS ENUM ('so so'); CREATE DOMAIN price AS numeric(5, 2)")
    columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(VALUES))
    db(f"CREATE TABLE t (id int PRIMARY KEY, {columns})")
    given, expected = [], {}
    for row in range(len(TEXTS) + 1):
        pairs = [[*each.items(), *[(None, None)] * 11][row] for each in VALUES.values()]
        given.append([row, *(text for text, _ in pairs)])
        expected[row] = dict(zip(VALUES, (value for _, value in pairs), strict=True))
    db.connection.cursor().executemany(f"INSERT INTO t VALUES (%s{', %s' * len(VALUES)})", given)

    pipeline = start(url=db.url.replace("://", "+psycopg://") + ODD_DEFAULTS)
    for shift in (0, 100):
        db(f"UPDATE t SET id = id + {shift}" if shift else "SELECT")
        rows = pipeline.catch_up()
        assert {r[0] - shift: dict(zip(VALUES, r[1:], strict=True)) for r in rows} == expected


def test_times_that_python_cannot_hold(db, start):
    db("CREATE TABLE t (id serial PRIMARY KEY, d date, ts timestamp, tz timestamptz, n float8)")
    insert = """INSERT INTO t (d, ts, tz, n) SELECT v::date, v::timestamp, v::timestamptz, 'NaN'
        FROM unnest('{infinity,-infinity,0044-03-15 12:00:00.5Z BC,12345-01-01Z}'::text[]) v"""
    db(insert)
    pipeline = start("", "SELECT d::TEXT AS d, ts::TEXT AS ts, tz = ts AS same, isnan(n) FROM t")
    pipeline.catch_up()
    db(insert)
    assert pipeline.catch_up() == {
        ("infinity", "infinity", True, True): 2,
        ("-infinity", "-infinity", True, True): 2,
        ("0044-03-15 (BC)", "0044-03-15 (BC) 12:00:00.5", True, True): 2,
        ("12345-01-01", "12345-01-01 00:00:00", True, True): 2,
    }


def test_declared_types_may_differ_from_the_tables(db, start):
    db("""CREATE TABLE t (a int PRIMARY KEY, b numeric, c timestamptz, d date, e int[], f text);
        INSERT INTO t VALUES (1, 2.5, '2024-01-01 01:00+01', '2024-01-02', '{1}', '7')""")
    pipeline = start("a BIGINT, b DOUBLE, c TIMESTAMP, d TIMESTAMPTZ, e TEXT, f INT")
    day = datetime(2024, 1, 2, tzinfo=UTC)
    assert pipeline.catch_up() == {(1, 2.5, datetime(2024, 1, 1), day, "{1}", 7): 1}


def test_a_value_that_does_not_fit_is_bad_data(db, start):
    db("""CREATE TABLE t (id serial PRIMARY KEY, n numeric, i interval, a int[], ts timestamp);
        INSERT INTO t (n) VALUES (1), ('NaN'), (1 / 3.0), (1e40);
        INSERT INTO t (i) VALUES ('3000000 hours'); INSERT INTO t (a) VALUES ('{{1},{2}}');
        INSERT INTO t (ts) VALUES ('294276-01-01')""")
    pipeline = start(bad_data="reject")
    assert pipeline.catch_up() == {(1, 1, None, None, None): 1}
    columns = [reject["detail"].split('"')[1] for reject in pipeline.engine.rejects]
    assert columns == ["n", "n", "n", "i", "a", "ts"]


def test_nested_types_that_postgresql_does_not_send_are_refused(db, start):
    with pytest.raises(CompileError, match=r'"doc" cannot be read as STRUCT.*Declare it as TEXT'):
        compile_script("""CREATE TABLE t (doc STRUCT(a INT))
            WITH (connector = 'postgres_cdc', url = 'postgres://', table = 't'); FROM t""")
    db("CREATE TABLE t (id int PRIMARY KEY, doc jsonb)")
    with pytest.raises(TailraceError, match=r'"doc" of public\.t is not an array'):
        start("doc INT[]")
