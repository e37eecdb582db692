"""Every type, in the peers' spellings, is read and written unchanged in every format."""

COLUMNS = {
    "TINYINT UNSIGNED": 255,
    "SMALLINT UNSIGNED": 65535,
    "INT UNSIGNED": 2**32 - 1,
    "BIGINT UNSIGNED": 2**64 - 1,
    "DECIMAL(10, 2)": -12.25,
    "FLOAT": 0.5,
    "REAL": 1.5,
    "DOUBLE": 1e300,
    "STRING": 'a "b", é',
    "DATE": "2024-02-29",
    "TIME(3)": "13:05:09.123456",
    "TIMESTAMP(3)": "2024-02-29T13:05:09.123456",
    "TIMESTAMPTZ": "2024-02-29T13:05:09.123456Z",
    "TIMESTAMP_LTZ(3)": "2024-02-29T13:05:09.123456Z",
    "BYTEA": "AP8=",
    "BYTES": "AQ==",
    "INT[]": [1, None],
    "ARRAY<ARRAY<STRING NOT NULL>>": [["a"], []],
    "STRUCT<end INT UNSIGNED, day DATE>": {"end": 1, "day": "2024-02-29"},
    "ROW<a ROW(b DECIMAL(4, 1))>": {"a": {"b": 1.5}},
    "MAP<STRING, ARRAY<INT>>": {"a": [1]},
    "JSON": '{"a":[1]}',
}
DECLARED = ", ".join(f"c{number} {kind}" for number, kind in enumerate(COLUMNS))
ROWS = [
    {f"c{number}": value for number, value in enumerate(COLUMNS.values())},
    {f"c{number}": None for number in range(len(COLUMNS))} | {"c0": 0},
]
FORMATS = ("json", "csv", "parquet")


def table(name, format):
    return f"""CREATE TABLE {name} ({DECLARED})
        WITH (connector = 'filesystem', path = '{name}', format = '{format}');"""


def test_every_type_comes_back_from_every_format(workspace):
    workspace.write_rows("input/rows.json", ROWS)
    formats = "".join(table(f"as_{format}", format) for format in FORMATS)
    inserts = "".join(f"INSERT INTO as_{format} SELECT * FROM input;" for format in FORMATS)
    workspace.tailrace("run", "-e", table("input", "json") + formats + inserts)

    union = " UNION ALL ".join(f"SELECT * FROM as_{format}" for format in FORMATS)
    rows = workspace.tailrace("run", "-e", formats + union).rows

    assert sorted(rows, key=lambda row: -row["c0"]) == [ROWS[0]] * 3 + [ROWS[1]] * 3


def test_a_number_outside_the_sinks_range_is_an_error(workspace):
    workspace.write_rows("input.json", [{"n": -7}])
    script = """
        CREATE TABLE input (n INT) WITH (connector = 'filesystem', path = 'input.json');
        CREATE TABLE output (n INT UNSIGNED) WITH (connector = 'blackhole');
        INSERT INTO output SELECT n FROM input"""
    assert "-7" in workspace.tailrace("run", "-e", script, expect=1).stderr
