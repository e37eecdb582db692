import base64
import gzip
import json
import zlib
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet

from support.connectors.file_reading import Run, file_source, read_all
from support.connectors.formats import container, datum, record_of
from tailrace.connectors import OptionError, TailraceError
from tailrace.connectors.formats.avro.encoder import container_header
from tailrace.connectors.formats.values.binary_values import varint
from tailrace.connectors.testing import SOURCE_CHECKS, SourceRig

LONG, TEXT = pa.int64(), pa.string()
SCHEMA = record_of(id="long", text="string")
ROWS = [{"id": n, "text": "x" * (n % 7)} for n in range(200)]
IDS = list(range(200))
SYNC = b"0123456789abcdef"


def one_block(codec, count, data):
    block = varint(count) + varint(len(data)) + data + SYNC
    return container_header(json.dumps(SCHEMA), codec, SYNC) + block


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz", "zstandard", "snappy", "gz"])
def test_avro_files_in_every_codec(tmp_path, codec):
    raw, name = b"".join(datum(SCHEMA, row) for row in ROWS), "a.avro"
    if codec == "gz":
        data, name = gzip.compress(container(SCHEMA, ROWS, sync_interval=300)), "a.avro.gz"
    elif codec == "snappy":  # fastavro needs more packages for these two.
        data = one_block(codec, 200, pa.compress(raw, "snappy", True) + zlib.crc32(raw).to_bytes(4))
    elif codec == "zstandard":
        data = one_block(codec, 200, pa.compress(raw, "zstd", True))
    else:
        data = container(SCHEMA, ROWS, codec=codec, sync_interval=300)
    (tmp_path / name).write_bytes(data)
    assert read_all(file_source(tmp_path)).rows == [tuple(row.values()) for row in ROWS]


@pytest.mark.parametrize("split_size", ["15B", "97B", "1MB"])
def test_avro_is_read_once_across_splits_and_restarts(tmp_path, split_size):
    (tmp_path / "a.avro").write_bytes(container(SCHEMA, ROWS, sync_interval=100))

    def source():
        return file_source(tmp_path, {"id": LONG}, split_size=split_size)

    run = Run().discover(source())
    assert (len(run.splits) > 1) == (split_size != "1MB")
    for place in range(len(run.splits)):
        while not run.splits[place].finished:
            run.poll(source(), place, 11)
    assert run.values == IDS
    assert source().splits(run.splits) == []


@pytest.mark.parametrize("check", SOURCE_CHECKS)
def test_avro_files_keep_the_contract(check, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.avro").write_bytes(container(SCHEMA, ROWS, sync_interval=100))
    check(SourceRig("filesystem", {"path": "in", "split_size": "500B"}, tmp_path))


@pytest.mark.parametrize("watch", ["true", "false"])
def test_an_avro_file_may_grow_by_blocks_but_not_change(tmp_path, watch):
    path, data = tmp_path / "a.avro", container(SCHEMA, ROWS, sync_interval=100, sync_marker=SYNC)
    run, middle = Run(), data.index(SYNC, len(data) // 2) + len(SYNC)
    for length in (10, middle - 5, middle, len(data)) if watch == "true" else (middle, len(data)):
        path.write_bytes(data[:length])
        run.resume(file_source(tmp_path, {"id": LONG}, watch=watch))
    assert run.values == IDS
    path.write_bytes(data.replace(b"xxxxxx", b"yyyyyy", 1))
    with pytest.raises(TailraceError, match="has changed since it was read"):
        run.resume(file_source(tmp_path, {"id": LONG}, watch=watch))


def test_avro_files_evolve_and_name_their_bad_rows(tmp_path):
    newer = record_of(id="long", price={"type": "bytes", "logicalType": "decimal", "precision": 4})
    for day, schema, rows in (
        (1, SCHEMA, [{"id": 1, "text": "a"}, {"id": 2**40, "text": "b"}]),
        (2, newer, [{"id": 3, "price": Decimal(5)}]),
    ):
        (tmp_path / f"day={day}").mkdir()
        (tmp_path / f"day={day}/a.avro").write_bytes(container(schema, rows))
    assert read_all(file_source(tmp_path)).rows[::2] == [(1, "a", None, 1), (3, None, 5, 2)]
    run = read_all(file_source(tmp_path, {"id": pa.int32()}))
    [(place, row, reason)] = run.bad
    assert (run.values, row) == ([1, 3], '{"id":1099511627776,"text":"b"}')
    assert place.endswith(" record 2") and "as INTEGER" in reason


def test_avro_files_with_no_usable_header_are_refused(tmp_path):
    for data, message in (
        (b"id,text\n", "does not start as an Avro"),
        (container(SCHEMA, ROWS)[:30], "header is cut short"),
        (one_block("lzo", 1, b""), "its codec 'lzo'"),
    ):
        (tmp_path / "a.avro").write_bytes(data)
        with pytest.raises(TailraceError, match=f"a.avro: .*{message}"):
            read_all(file_source(tmp_path, {"id": LONG}))


def test_damaged_and_exploding_avro_blocks_are_bad_data(tmp_path):
    whole, zeros = (
        container(SCHEMA, ROWS, sync_interval=300),
        zlib.compress(bytes(65 << 20), 1, -15),
    )
    for data, message in (
        (whole[:-20], "is cut short"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "does not end in the file's marker"),
        (one_block("null", 1, b"\2\0\2\0"), "is not an Avro record of its schema"),
        (one_block("null", 2**60, b"\2\0"), "claims"),
        (one_block("deflate", 1, b"nonsense"), "a block is damaged"),
        (one_block("deflate", 1, zeros), "holds more than 67"),
        (one_block("snappy", 1, b"\xff\xff\xff\xff\x07 and more"), "holds more than 67"),
    ):
        (tmp_path / "a.avro").write_bytes(data)
        [(place, text, reason)] = read_all(file_source(tmp_path, {"id": LONG})).bad
        assert message in reason
        assert base64.b64decode(text) == data[int(place.rpartition(" ")[2]) :]


@pytest.mark.parametrize("split_size", ["15B", "1MB"])
def test_the_blocks_around_a_damaged_one_are_read_once(tmp_path, split_size):
    def block(number, size=2, count=1):
        return varint(count) + varint(size) + datum(SCHEMA, {"id": number, "text": ""}) + SYNC

    blocks = [block(1), block(2, size=2**40), block(3), block(4, size=500), block(5, count=2)]
    data = container_header(json.dumps(SCHEMA), "null", SYNC) + b"".join([*blocks, block(6)])
    (tmp_path / "a.avro").write_bytes(data)

    def source():
        return file_source(tmp_path, {"id": LONG}, split_size=split_size)

    run = Run().discover(source())
    for place in range(len(run.splits)):
        while not run.splits[place].finished:
            run.poll(source(), place, 11)
    assert run.values == [1, 3, 6]
    assert [base64.b64decode(text) for _, text, _ in run.bad] == [blocks[1], *blocks[3:]]
    assert source().splits(run.splits) == []


@pytest.mark.parametrize("split_size", ["3B", "1MB"])
def test_each_line_is_a_raw_value(tmp_path, split_size):
    (tmp_path / "a.log").write_bytes(b'\xef\xbb\xbfa,"b\r\n\n\xff\n last ')
    text = read_all(file_source(tmp_path, format="raw_string", split_size=split_size))
    assert (text.values, text.bad_lines) == (['a,"b', "", " last "], [3])
    raw = read_all(file_source(tmp_path, format="raw_bytes", split_size=split_size))
    assert raw.values == [b'\xef\xbb\xbfa,"b\r', b"", b"\xff", b" last "]
    with pytest.raises(OptionError, match="one stored column"):
        file_source(tmp_path, {"a": TEXT, "b": TEXT}, format="raw_string")


def test_a_compressed_line_without_end_is_one_bad_row(tmp_path):
    endless = gzip.compress(b"x" * (1 << 20)) * 40
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a\n") + endless + gzip.compress(b"\nb\n"))
    run = read_all(file_source(tmp_path, format="raw_string", max_record_size="1MB"))
    assert (run.values, run.bad_lines) == (["a", "b"], [2])


@pytest.mark.parametrize("nested", [False, True])
def test_parquet_that_repeats_a_long_value_comes_in_small_batches(tmp_path, nested):
    values = pa.DictionaryArray.from_arrays([0] * 2000, ["x" * (1 << 20)])
    values = pa.ListArray.from_arrays(range(2001), values) if nested else values
    options = {
        "store_schema": False,
        "write_statistics": False,
        "dictionary_pagesize_limit": 1 << 30,
    }
    parquet.write_table(pa.table({"v": values}), tmp_path / "a.parquet", **options)
    source = file_source(tmp_path)
    chunk = source.open(source.splits(None)[0], ["v"], []).poll(65_536)
    assert 1 << 20 < chunk.batch.nbytes < 100 << 20


@pytest.mark.parametrize("files_before", [1, 12])
@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_a_folder_has_the_columns_of_all_its_files(tmp_path, extension, files_before):
    def write(number, **row):
        if extension == "csv":
            text = f"{';'.join(row)}\n{';'.join(map(str, row.values()))}\n"
            (tmp_path / f"{number}.csv").write_text(text)
        else:
            parquet.write_table(pa.Table.from_pylist([row]), tmp_path / f"{number}.parquet")

    for number in range(files_before):
        write(number, id=number, old="a")
    write(99, new=2.5, ID=99)
    source = file_source(tmp_path)
    assert source.table.schema.names == ["id", "old", "new"]
    assert read_all(source).rows[-2:] == [(files_before - 1, "a", None), (99, None, 2.5)]
    declared = read_all(file_source(tmp_path, {"id": LONG, "new": pa.float64()}))
    assert declared.rows[-2:] == [(files_before - 1, None), (99, 2.5)]
    with pytest.raises(TailraceError, match='has no column "never"'):
        read_all(file_source(tmp_path, {"id": LONG, "never": pa.float64()}))


def test_a_column_that_comes_after_inference_is_pointed_out(tmp_path, caplog):
    (tmp_path / "1.csv").write_text("id\n1\n")
    source = file_source(tmp_path)
    (tmp_path / "2.csv").write_text("id,late\n2,a\n")
    assert read_all(source).values == [1, 2]
    [warning] = caplog.messages
    assert '"late"' in warning


def test_a_folders_value_is_null_only_as_written(tmp_path):
    for name in (
        "NULL",
        "%4EULL",
        "",
        "__HIVE_DEFAULT_PARTITION__",
        "%5F_HIVE_DEFAULT_PARTITION__",
    ):
        (tmp_path / f"k={name}").mkdir()
        (tmp_path / f"k={name}/a.csv").write_text("id\n1\n")
    found = read_all(file_source(tmp_path, {"k": TEXT, "id": LONG})).values
    assert sorted(found, key=str) == ["", "NULL", None, None, "__HIVE_DEFAULT_PARTITION__"]


def test_the_command_reads_avro_and_warns_of_a_misspelt_key(workspace):
    schema = record_of(id="long", unit="string")
    schema["fields"][1]["default"] = "EUR"
    (workspace / "in").mkdir()
    (workspace / "in/1.avro").write_bytes(container(record_of(id="long"), [{"id": 1}]))
    (workspace / "in/2.avro").write_bytes(container(schema, [{"id": 2, "unit": "GBP"}]))
    workspace.write_rows("names.json", [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}])
    result = workspace.tailrace(
        "run",
        "-e",
        "CREATE TABLE names (id BIGINT, nmae TEXT) WITH "
        "(connector = 'filesystem', path = 'names.json');"
        "SELECT id, unit, nmae FROM 'in/*.avro' JOIN names USING (id)",
    )
    assert sorted(map(tuple, map(dict.values, result.rows))) == [(1, "EUR", None), (2, "GBP", None)]
    assert result.stderr.count("Did you mean 'name'?") == 1


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", "v\n{}\n0.5\n"), ("a.json", '{{"v":{}}}\n{{"v":0.5}}\n')]
)
def test_inference_rounds_no_integer_among_fractions(tmp_path, name, text):
    (tmp_path / name).write_text(text.format(2**53 + 1))
    assert read_all(file_source(tmp_path)).values == [2**53 + 1, 0.5]


@pytest.mark.slow
@pytest.mark.parametrize("split_size", ["70KB", "1MB"])
def test_long_runs_of_blank_lines_are_passed_over(tmp_path, split_size):
    (tmp_path / "a.json").write_text('{"v":1}' + "\n" * 300_000 + ' {"v":2}\n{\n')
    source = file_source(tmp_path, {"v": LONG}, split_size=split_size)
    run = read_all(source, 100)
    assert (run.values, run.bad_lines) == ([1, 2], [300_002])
