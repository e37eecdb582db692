import gzip
import json
from datetime import date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

from support.connectors.file_reading import Run, change_source, event, read_all
from support.workspace import wait_until
from tailrace.connectors import WEIGHT, Chunk, TailraceError, UsageError

COLUMNS = {"id": pa.int64(), "v": pa.int64()}
KEY = ("id",)


def row(id, v):
    return {"id": id, "v": v}


def creates(*ids):
    return "".join(event("c", after=row(id, 0)) for id in ids)


def wrapped(line):
    return json.dumps({"schema": {"type": "struct"}, "payload": json.loads(line)}) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(lines, columns=COLUMNS, primary_key=(), reading=None, **options):
        (tmp_path / "a.json").write_text("".join(lines), errors="surrogateescape")
        return read_all(change_source(tmp_path, columns, primary_key, **options), **reading or {})

    return read


HISTORY = [
    event("r", after=row(1, 10)),
    event("c", after=row(2, None)),
    event("u", row(1, 10), row(1, 11)),
    event("d", row(2, None)),
    "null\n",
]
CHANGES = [(1, 10, 1), (2, None, 1), (1, 10, -1), (1, 11, 1), (2, None, -1)]


@pytest.mark.parametrize("max_records", [1, 100])
@pytest.mark.parametrize("spell", [str, wrapped])
def test_every_op_gives_its_rows_and_tombstones_give_none(read, spell, max_records):
    run = read(["\n", *map(spell, HISTORY), " \r\n"], reading={"max_records": max_records})
    assert (run.rows, run.bad) == (CHANGES, [])


def test_indented_events_may_have_tombstones_between_them(read):
    lines = [json.dumps(json.loads(line), indent=2) + "\nnull\n" for line in HISTORY]
    run = read(lines)
    assert (run.rows, run.bad) == (CHANGES, [])


def test_a_chunk_says_which_record_each_row_is_from(tmp_path):
    (tmp_path / "a.json").write_text("".join(["null\n", "{\n", *HISTORY]))
    source = change_source(tmp_path, COLUMNS)
    chunk = source.open(source.splits(None)[0], [], []).poll(100)
    assert source.emits_changes
    assert chunk.batch.schema == pa.schema([WEIGHT])
    assert (chunk.record_count, list(chunk.row_records.numbers)) == (5, [1, 2, 3, 3, 4])
    assert chunk.describe(chunk.row_records.numbers)[0][3].as_py().endswith("a.json line 5")


def test_missing_old_rows_need_a_primary_key(read):
    lines = [event("d", {"id": 1}), "\n", event("u", None, row(2, 7))]
    keyed = read(lines, primary_key=KEY)
    assert (keyed.rows, keyed.bad) == ([(1, None, -1), (2, 7, 1)], [])
    keyless = read(lines)
    assert (keyless.rows, keyless.bad_lines) == ([], [1, 3])
    assert all("PRIMARY KEY" in reason for _, _, reason in keyless.bad)
    assert 'no column "v"' in keyless.bad[0][2]


def test_an_update_may_lack_a_column_on_both_sides(read):
    run = read([event("u", {"ID": 1}, {"id": 2}), event("u", {"id": 2}, row(2, 3))])
    assert (run.rows, run.bad_lines) == ([(1, None, -1), (2, None, 1)], [2])


def test_with_a_key_an_update_can_mend_a_bad_value(read):
    lines = [event("u", row(1, "x"), row(1, 2)), event("d", row("x", 1))]
    run = read(lines, primary_key=KEY)
    assert (run.rows, run.bad_lines) == ([(1, None, -1), (1, 2, 1)], [2])


def test_bad_events_leave_their_neighbours_alone(read):
    reasons = {
        event("x", after=row(1, 1)): 'unknown op "x"',
        '{"id": 1}\n': 'no "op"',
        '{"payload": 5}\n': 'no "op"',
        '{"op": "c", \n': "not valid JSON",
        "[1]\n": "not a JSON object",
        "\udcff\n": "not valid UTF-8",
        event("c"): '"after" is missing',
        event("c", after="{oops"): "not a JSON object",
        event("d"): '"before" is missing',
        event("u", 5, row(1, 1)): '"before" is missing or not',
        event("u", row(1, 1), row(1, 1.5)): 'column "v": cannot read "1.5"',
        event("c", after=row(1, 1), ts_ms="soon"): 'column "ts_ms"',
        event("c", after=row(1, "9" * 300)): "max_record_size",
    }
    run = read([creates(n) + line for n, line in enumerate(reasons)], max_record_size="200B")
    assert run.rows == [(n, 0, 1) for n in range(len(reasons))]
    assert run.bad_lines == list(range(2, 2 * len(reasons) + 1, 2))
    for expected, (_, _, reason) in zip(reasons.values(), run.bad, strict=True):
        assert expected in reason


def test_dates_and_times_may_be_counts(read):
    columns = {"d": pa.date32(), "t": pa.time64("us"), "ts": pa.timestamp("us")}
    afters = [
        {"d": 19_786, "t": 34_200_000_001, "ts": 1_709_510_400_000_001},
        {"d": "2024-03-04", "t": "09:30:00.000001", "ts": "2024-03-04T01:00:00.000001+01:00"},
        {"d": 10**15},
        {"t": -1},
    ]
    lines = [event("c", after=after) for after in afters]
    run = read(lines, columns, timestamp_format="unix_micros")
    assert (
        run.rows == [(date(2024, 3, 4), time(9, 30, 0, 1), datetime(2024, 3, 4, 0, 0, 0, 1), 1)] * 2
    )
    assert run.bad_lines == [3, 4]
    for name in ("t", "ts"):
        assert "timestamp_format" in read(lines[:1], {name: columns[name]}).bad[0][2]


def test_long_decimals_are_exact(read):
    line = '{"op":"c","after":{"n":12345678901234567.891,"j":{"a":1234567890123456789}}}\n'
    run = read(
        [line, wrapped(event("c", after={"n": 1.5}))], {"n": pa.decimal128(30, 3), "j": pa.string()}
    )
    assert run.rows == [
        (Decimal("12345678901234567.891"), '{"a":1234567890123456789}', 1),
        (Decimal("1.5"), None, 1),
    ]


def test_metadata_comes_before_the_weight_and_needs_a_key(read):
    lines = [event("u", row(1, 1), row(1, 2), source={"ts_ms": 1000}, ts_ms=2000)]
    reading = {"columns": ["v"], "metadata": ["source.ts_ms", "file.name", "ts_ms"]}
    metadata = datetime(1970, 1, 1, 0, 0, 1), "a.json", datetime(1970, 1, 1, 0, 0, 2)
    run = read(lines, primary_key=KEY, reading=reading)
    assert run.rows == [(1, *metadata, -1), (2, *metadata, 1)]
    with pytest.raises(UsageError, match="needs a PRIMARY KEY"):
        read(lines, reading=reading)


def test_columns_are_inferred_from_after(tmp_path):
    (tmp_path / "a.json").write_text("null\n" + event("d", {"old": 1}))
    (tmp_path / "b.json").write_text("".join(map(wrapped, HISTORY)))
    assert change_source(tmp_path).table.schema == pa.schema(COLUMNS)


def test_files_are_one_split_read_in_name_order(tmp_path):
    (tmp_path / "10.json").write_text(creates(5, 6))
    (tmp_path / "2.json.gz").write_bytes(gzip.compress(creates(3, 4).encode()))
    (tmp_path / "1.json").write_text(creates(1, 2).rstrip())
    (tmp_path / "3.json").touch()
    run = read_all(change_source(tmp_path, COLUMNS, split_size="10B"), max_records=1)
    assert (run.values, len(run.splits)) == ([1, 2, 3, 4, 5, 6], 1)


def test_a_later_run_reads_only_what_is_new(tmp_path):
    (tmp_path / "a.json").write_text(creates(1))
    (tmp_path / "b.json").write_text(creates(2))
    run = read_all(change_source(tmp_path, COLUMNS))
    assert change_source(tmp_path, COLUMNS).splits(run.splits) == []
    (tmp_path / "a.json").unlink()
    (tmp_path / "b.json").write_text(creates(2, 3))
    assert run.resume(change_source(tmp_path, COLUMNS)).values == [1, 2, 3]
    (tmp_path / "c.json").write_text(creates(4))
    assert run.resume(change_source(tmp_path, COLUMNS)).values == [1, 2, 3, 4]


@pytest.mark.parametrize("watch", ["true", "false"])
@pytest.mark.parametrize(
    ("name", "ids", "complaint"),
    [("b", [9], "b.json has appeared"), ("a", [1, 9], "a.json has grown"), ("a", [9], "changed")],
)
def test_changes_that_missed_their_turn_are_an_error(tmp_path, watch, name, ids, complaint):
    (tmp_path / "a.json").write_text(creates(1))
    (tmp_path / "c.json").write_text(creates(2))
    run = read_all(change_source(tmp_path, COLUMNS, watch=watch))
    (tmp_path / f"{name}.json").write_text(creates(*ids))
    with pytest.raises(TailraceError, match=complaint):
        run.resume(change_source(tmp_path, COLUMNS, watch=watch))


def test_a_watch_finishes_each_file_before_the_next(tmp_path):
    source = change_source(tmp_path, COLUMNS, watch="true")
    [split] = source.splits(None)
    reader, seen = source.open(split, ["id"], []), []

    def has_read(count):
        if isinstance(chunk := reader.poll(1), Chunk):
            seen.extend(chunk.batch["id"].to_pylist())
        return len(seen) == count

    assert has_read(0)
    (tmp_path / "a.json").write_text(creates(1))
    wait_until(lambda: has_read(1), timeout=5)
    (tmp_path / "a.json").write_text(creates(1, 2, 3).rstrip())
    (tmp_path / "b.json").write_text(creates(4))
    wait_until(lambda: has_read(4), timeout=5)
    assert (seen, source.splits([split])) == ([1, 2, 3, 4], [])


def test_a_file_that_goes_while_it_is_read_is_an_error(tmp_path):
    (tmp_path / "a.json").write_text(creates(1, 2))
    (tmp_path / "b.json").write_text(creates(3))
    source = change_source(tmp_path, COLUMNS)
    run = Run().discover(source)
    run.poll(source, 0, 1)
    (tmp_path / "a.json").unlink()
    with pytest.raises(TailraceError, match="is gone"):
        run.drain(source)
