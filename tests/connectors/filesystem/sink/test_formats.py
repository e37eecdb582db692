import gzip

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.connectors.file_reading import file_source, read_all
from support.connectors.file_writing import ROLLING, all_files, file_sink, query_files, write_all
from tailrace.connectors import OptionError

ROWS = pa.record_batch({"n": range(3000), "text": ["again and again"] * 3000})
LINES = pa.schema([("value", pa.string())])


@pytest.mark.parametrize("options", [{}, ROLLING], ids=["whole", "in pieces"])
@pytest.mark.parametrize(("codec", "suffix"), [("gzip", "gz"), ("zstd", "zst")])
@pytest.mark.parametrize("file_format", ["json", "csv"])
def test_compressed_text_is_read_by_others(tmp_path, file_format, codec, suffix, options):
    sink = file_sink(tmp_path, ROWS.schema, options, format=file_format, compression=codec)
    write_all(sink, *([ROWS[:1], ROWS[1:]] if options else [ROWS]))
    [file] = tmp_path.glob(f"*.{file_format}.{suffix}")
    expected = [tuple(row.values()) for row in ROWS.to_pylist()]
    assert query_files(tmp_path, "*", f"read_{file_format}({{}})", file.name) == expected
    assert read_all(file_source(tmp_path)).rows == expected
    text = gzip.decompress(file.read_bytes()) if codec == "gzip" else pa.input_stream(file).read()
    assert text.count(b"again and again") == 3000
    assert file.stat().st_size < len(text) / 4


@pytest.mark.parametrize(
    ("options", "stored"),
    [
        ({}, "ZSTD"),
        ({"parquet.compression": "SNAPPY"}, "SNAPPY"),
        ({"compression": "gzip"}, "GZIP"),
        ({"compression": "lz4"}, "LZ4"),
        ({"compression": "uncompressed"}, "UNCOMPRESSED"),
    ],
)
def test_parquet_takes_a_codec(tmp_path, options, stored):
    sink = file_sink(tmp_path, ROWS.schema, options | ROLLING, format="parquet")
    write_all(sink, ROWS[:1], ROWS[1:])
    [file] = tmp_path.glob("*.parquet")
    assert pq.read_metadata(file).row_group(0).column(0).compression.startswith(stored)
    assert query_files(tmp_path, "count(DISTINCT n)", "{}", file.name) == [(3000,)]


def test_text_has_no_snappy():
    with pytest.raises(OptionError, match="It has: none, gzip, zstd"):
        file_sink("out", ROWS.schema, compression="snappy")


def test_raw_string_is_a_line_a_row_and_refuses_what_is_not_one(tmp_path):
    sink = file_sink(tmp_path, LINES, format="raw_string")
    write_all(sink, pa.record_batch([['a "b" é', "", None, "c\nd", "e"]], LINES))
    [file] = tmp_path.glob("*.txt")
    assert file.read_text() == 'a "b" é\n\ne\n'
    assert sink.refused == [
        ({"value": None}, "NULL is not a line of text"),
        ({"value": "c\nd"}, "its text has a line break"),
    ]


def test_raw_string_takes_partition_fields_beside_its_column(tmp_path):
    options = {"partitioning.fields": "n", "format": "raw_string", "compression": "gzip"}
    write_all(file_sink(tmp_path, ROWS.schema, options), ROWS[:2])
    [_, second] = all_files(tmp_path)
    assert second.startswith("n=1/") and second.endswith(".txt.gz")
    assert gzip.decompress((tmp_path / second).read_bytes()) == b"again and again\n"
    with pytest.raises(OptionError, match="one TEXT column"):
        file_sink(tmp_path, ROWS.schema, format="raw_string")


def test_avro_pieces_become_one_container_file(tmp_path):
    write_all(file_sink(tmp_path, ROWS.schema, ROLLING, format="avro"), ROWS[:1], ROWS[1:])
    [file] = tmp_path.glob("*.avro")
    with file.open("rb") as content:
        assert list(fastavro.reader(content)) == ROWS.to_pylist()
