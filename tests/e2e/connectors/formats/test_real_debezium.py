"""What Debezium's own connectors send, with and without schemas, against the database's rows."""

import json

import duckdb
import psycopg
import pytest

from support.connectors.change_logs import ChangeLog, record
from support.connectors.postgres_cdc import LONG_TEXT
from support.servers.debezium import Debezium
from support.servers.mysql import running_mysql
from support.soak import in_soak
from tailrace.dataflow.errors import TailraceError


def mode(time=None, decimal="precise", binary="bytes", **more):
    settings = {"decimal.handling.mode": decimal, "binary.handling.mode": binary}
    settings |= {"time.precision.mode": time} if time else {}
    return settings | {f"{name}.handling.mode": value for name, value in more.items()}


MODES = {
    "default": mode(),
    "isostring": mode("isostring", "string", "hex", interval="string", hstore="map"),
    "structured": mode("structured", "double"),
    "adaptive_time_microseconds": mode("adaptive_time_microseconds", binary="base64"),
    "connect": mode("connect", binary="base64-url-safe"),
    "microseconds": mode("microseconds"),
    "nanoseconds": mode("nanoseconds"),
}
CHOICES = [list(MODES)[:3], in_soak(list(MODES)[3:])]

# For each column: its type in the database and in the table, and its value in each row.
POSTGRES_VALUES = {
    "d": ("date", "DATE", "2024-03-04", "infinity", "-infinity", "1500-01-01"),
    "t3": ("time(3)", "TIME", "00:01:00.5", "23:59:59"),
    "t6": ("time", "TIME", "00:00:45.25"),
    "tz": ("timetz", "TIME", "10:15:30.5"),
    "ts3": ("timestamp(3)", "TIMESTAMP", "2024-03-04 10:00:00.123", "infinity", "-infinity"),
    "ts6": ("timestamp", "TIMESTAMP", "1969-12-31 23:59:59.5", "infinity", "-infinity"),
    "tstz": ("timestamptz", "TIMESTAMPTZ", "2024-03-04 10:00:00.5+01", "infinity", "-infinity"),
    "iv": ("interval", "INTERVAL", "3 days 04:05:06.78", "-00:00:01.5"),
    "n": ("numeric(12,2)", "DECIMAL(12, 2)", "12.50", "-1000.25"),
    "vn": ("numeric", "DECIMAL(20, 6)", "1.234", "-5"),
    "b": ("bytea", "BLOB", "a~?>"),
    "f": ("float8", "DOUBLE", "1.5", "-Infinity"),
}
POSTGRES_UNITS = "t3: millis, t6: micros, ts3: millis, ts6: micros, "
LONG_VALUES = {
    "body": ("text", "TEXT", LONG_TEXT),
    "doc": ("jsonb", "STRUCT(a TEXT)", f"jsonb_build_object('a', {LONG_TEXT})"),
    "pairs": ("hstore", "MAP(TEXT, TEXT)", f"hstore('a', {LONG_TEXT})"),
    "texts": ("text[]", "TEXT[]", f"ARRAY[{LONG_TEXT}]"),
    "ints": ("int[]", "INT[]", "array_fill(7, '{900}')"),
    "longs": ("bigint[]", "BIGINT[]", "array_fill(7, '{900}')"),
    "ids": ("uuid[]", "TEXT[]", "array_fill(md5('')::uuid, '{200}')"),
    "days": ("date[]", "DATE[]", "array_fill(current_date, '{900}')"),
    "bytes": ("bytea", "BLOB", f"{LONG_TEXT}::bytea"),
    "blobs": ("bytea[]", "BLOB[]", f"ARRAY[{LONG_TEXT}::bytea]"),
    "floats": ("float8[]", "DOUBLE[]", "array_fill(0.5, '{900}')"),
}
MYSQL_VALUES = {
    "d": ("date", "DATE", "2024-03-04"),
    "t": ("time", "TIME", "00:01:00"),
    "t6": ("time(6)", "TIME", "00:00:45.25"),
    "dt": ("datetime", "TIMESTAMP", "2024-03-04 10:00:00", "1970-02-03 04:05:06"),
    "dt6": ("datetime(6)", "TIMESTAMP", "2024-03-04 10:00:00.123"),
    "ts": ("timestamp(3)", "TIMESTAMP", "2024-03-04 10:00:00.5"),
    "n": ("decimal(12,2)", "DECIMAL(12, 2)", "12.50", "-1000.25"),
    "b": ("varbinary(9)", "BLOB", "a~?>"),
    "b8": ("bit(8)", "INT", 53, 0),
    "b64": ("bit(64)", "UBIGINT", 2**64 - 2, 2101),
}
MYSQL_UNITS = "t: micros, t6: micros, dt: millis, dt6: micros, "


def declared(columns, place):
    return "id INT PRIMARY KEY, " + ", ".join(f"{n} {each[place]}" for n, each in columns.items())


def rows_of(columns):
    count = max(map(len, columns.values())) - 2
    values = ([*each[2:], *[None] * count][:count] for each in columns.values())
    return list(zip(range(count), *values, strict=True))


def inserting(columns):
    def literal(value):
        return "NULL" if value is None else repr(value)

    rows = (f"({', '.join(map(literal, row))})" for row in rows_of(columns))
    return f"INSERT INTO v VALUES {', '.join(rows)};"


def read(folder, messages, columns, query="SELECT * FROM t", **options):
    log = ChangeLog(folder, columns, query, **options)
    return log.send(*(record(each.value, each.key) for each in messages)).result()


def check_values(folder, debezium, name, columns, units, other_encodings):
    """Each row is there twice: from the snapshot, and with an id 10 higher from the log."""
    counted = ("TIMESTAMP", "TIMESTAMPTZ", "INTERVAL")
    reference = duckdb.connect()
    reference.execute("SET TimeZone = 'UTC'")

    def shown(column, kind):  # Python has no infinite times, and no months.
        text = f"epoch({column})::TEXT" if kind == "INTERVAL" else f"{column}::TEXT"
        return text if kind in (*counted, "DATE") else column

    outputs = ", ".join(shown(column, each[1]) for column, each in columns.items())
    casts = ", ".join(f"${n}::{each[1]} AS {c}" for n, (c, each) in enumerate(columns.items(), 2))
    sql = f"SELECT {outputs} FROM (SELECT $1 AS id, {casts})"
    expected = [reference.execute(sql, row).fetchone() for row in rows_of(columns)] * 2
    aliased = ", ".join(f"{shown(c, each[1])} AS {c}" for c, each in columns.items())
    query, messages = f"SELECT {aliased} FROM t", debezium.messages(name, "v")
    options = {"debezium.binary_handling": MODES[name]["binary.handling.mode"]}
    found = read(folder / name, messages, declared(columns, 1), query, **options)
    assert found == sorted(expected, key=repr)

    if name == "adaptive_time_microseconds":
        units = units.replace("t3: millis", "t3: micros")
    elif name in ("connect", "microseconds", "nanoseconds"):
        options["debezium.time_precision"], units = name, ""
    options["debezium.encodings"] = units + other_encodings
    options["debezium.decimal_handling"] = "string" if name == "isostring" else "precise"
    bare = [each.bare() for each in messages]
    assert read(folder / f"{name}-bare", bare, declared(columns, 1), query, **options) == found


@pytest.mark.parametrize("names", CHOICES)
def test_postgresql(postgres, workspace, tmp_path, names):
    with psycopg.connect(postgres.new_database(), autocommit=True) as database:
        storage = ", ".join(f"ALTER {name} SET STORAGE EXTERNAL" for name in LONG_VALUES)
        database.execute(f"""
            CREATE EXTENSION hstore; SET TIME ZONE UTC;
            CREATE TABLE v ({declared(POSTGRES_VALUES, 0)}); {inserting(POSTGRES_VALUES)}
            CREATE TABLE long ({declared(LONG_VALUES, 0)}, n INT); ALTER TABLE long {storage};
            CREATE TABLE sums (id INT PRIMARY KEY, n INT NOT NULL);
            CREATE TABLE keyless (n INT); ALTER TABLE keyless REPLICA IDENTITY FULL;
            CREATE TABLE copies (n INT); INSERT INTO copies VALUES (1), (1), (1);
            CREATE TABLE done AS SELECT 1 AS n; CREATE PUBLICATION dbz_publication FOR ALL TABLES;
        """)
        connection = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "database.port": database.info.port,
            "database.user": database.info.user,
            "database.dbname": database.info.dbname,
        }
        unwrap = "io.debezium.transforms.ExtractNewRecordState"
        modes = {name: MODES[name] for name in names}
        modes["flat"] = {"transforms": "unwrap", "transforms.unwrap.type": unwrap}
        with Debezium(workspace, connection, modes) as debezium:
            debezium.await_messages("done", 1)
            values = ", ".join(each[2] for each in LONG_VALUES.values())
            database.execute(f"""
                INSERT INTO v SELECT id + 10, {", ".join(POSTGRES_VALUES)} FROM v;
                INSERT INTO long (id) VALUES (9); TRUNCATE long;
                INSERT INTO long SELECT id, {values}, 0 FROM generate_series(1, 2) AS id;
                UPDATE long SET n = 1; UPDATE long SET id = 3 WHERE id = 2;
                INSERT INTO sums VALUES (1, 10), (2, 0); DELETE FROM sums WHERE id = 1;
                INSERT INTO keyless VALUES (9); TRUNCATE keyless;
            """)
            with database.cursor().copy("COPY keyless FROM STDIN") as copy:
                copy.write("1\n1\n1\n2\n")
            database.execute("UPDATE keyless SET n = 3 WHERE n = 2; INSERT INTO done VALUES (2)")
            debezium.await_messages("done", 2)

    for name in names:
        check_values(tmp_path, debezium, name, POSTGRES_VALUES, POSTGRES_UNITS, "f: plain")
        check_long_values(tmp_path / f"long-{name}", debezium, name)
    check_snapshots(tmp_path, debezium, names)
    first = names[0]
    with pytest.raises(TailraceError, match="does not hold"):
        read(
            tmp_path / "sums", debezium.messages(first, "sums"), "id INT, n INT", "SELECT n FROM t"
        )
    keyless = debezium.messages(first, "keyless")
    repeated = [*keyless, *keyless[-1:]]
    assert read(tmp_path / "keyless", repeated, "n INT") == [(1,), (1,), (1,), (3,)]

    flat = [each.bare() for each in debezium.messages("flat", "long") if each.key]
    flat = [each for each in flat if each.key["id"] == 1]
    columns = "id INT PRIMARY KEY, n INT, body TEXT, doc STRUCT(a TEXT), ints INT[]"
    query = "SELECT n, length(body) AS b, length(doc.a) AS d, length(ints) AS i FROM t"
    assert read(tmp_path / "flat", flat, columns, query, format="json") == [(1, 3200, 3200, 900)]

    events = [each.value for each in debezium.messages(first, "long")]
    workspace.write_rows("in.json", events)
    workspace.write(
        "job.sql",
        f"""CREATE TABLE t ({columns})
        WITH (connector = 'filesystem', path = 'in.json', format = 'debezium_json');
        SELECT id, n, length(body) AS size FROM t ORDER BY id""",
    )
    rows = workspace.run("--parallelism", 3).rows
    assert rows == [{"id": key, "n": 1, "size": 3200} for key in (1, 3)]


def check_snapshots(folder, debezium, names):
    """Equal rows of one snapshot all count, and another connector's snapshot is refused."""
    first, second = (debezium.messages(name, "copies") for name in names[:2])
    assert read(folder / "once", first, "n INT") == [(1,)] * 3
    with pytest.raises(TailraceError, match="later snapshot"):
        read(folder / "twice", first + second, "n INT")


def check_long_values(folder, debezium, name):
    """Two rows have the first one's values, after updates of another column and of the key."""
    binary = MODES[name]["binary.handling.mode"]
    columns = f"{declared(LONG_VALUES, 1)}, n INT"
    options = {"debezium.binary_handling": binary, "debezium.null_for_long_value": "unchanged"}
    messages = debezium.messages(name, "long")
    assert json.dumps(messages).count("__debezium_unavailable_value") > 9
    for number, each in enumerate([messages, [each.bare() for each in messages]]):
        outputs = (f"md5({column}::TEXT) AS {column}" for column in LONG_VALUES)
        query = f"SELECT id, n, {', '.join(outputs)} FROM t"
        inserted = read(folder / f"a{number}", each[2:3], columns, query, **options)[0][2:]
        found = read(folder / f"b{number}", each, columns, query, **options)
        assert None not in inserted
        assert found == [(1, 1, *inserted), (3, 1, *inserted)]


@pytest.mark.parametrize("names", CHOICES)
def test_mysql(workspace, tmp_path, names):
    spans = {"default", "structured", "adaptive_time_microseconds"} & set(names)
    with running_mysql() as (port, run):
        run(f"""
            CREATE TABLE v ({declared(MYSQL_VALUES, 0)}); {inserting(MYSQL_VALUES)}
            CREATE TABLE spans (id INT PRIMARY KEY, t TIME(1)); CREATE TABLE keyless (n INT);
            CREATE TABLE copies (n INT); INSERT INTO copies VALUES (1), (1), (1);
            CREATE TABLE done AS SELECT 1 AS n;
        """)
        connection = {
            "connector.class": "io.debezium.connector.mysql.MySqlConnector",
            "database.port": port,
            "database.user": "root",
            "database.include.list": "shop",
            "include.schema.changes": "false",
        }
        # In its other modes, Debezium cannot send such a TIME.
        without_spans = {"table.exclude.list": "shop.spans"}
        modes = {name: MODES[name] | ({} if name in spans else without_spans) for name in names}
        with Debezium(workspace, connection, modes) as debezium:
            debezium.await_messages("done", 1)
            run(f"""
                INSERT INTO v SELECT id + 10, {", ".join(MYSQL_VALUES)} FROM v;
                INSERT INTO spans VALUES (9, 0); TRUNCATE spans;
                INSERT INTO spans VALUES (1, '30:00:00'), (2, '-838:59:58.5');
                INSERT INTO keyless VALUES (9); TRUNCATE keyless;
                INSERT INTO keyless VALUES (1), (1), (1); DELETE FROM keyless LIMIT 1;
                INSERT INTO done VALUES (2);
            """)
            debezium.await_messages("done", 2)

    for name in names:
        check_values(tmp_path, debezium, name, MYSQL_VALUES, MYSQL_UNITS, "b8: bits, b64: bits")
    check_snapshots(tmp_path, debezium, names)
    for name in spans:
        messages, query = debezium.messages(name, "spans"), "SELECT id, epoch(t) AS s FROM t"
        found = read(tmp_path / f"spans-{name}", messages, "id INT PRIMARY KEY, t INTERVAL", query)
        assert found == [(1, 108_000), (2, -3_020_398.5)]
        with pytest.raises(TailraceError, match="as INTERVAL"):
            read(tmp_path / f"times-{name}", messages, "id INT PRIMARY KEY, t TIME")
    keyless = debezium.messages(names[0], "keyless")
    assert read(tmp_path / "keyless", keyless * 2, "n INT") == [(1,), (1,)]
