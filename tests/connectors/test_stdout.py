import os
import subprocess
import sys

import pyarrow as pa
import pytest

from tailrace.connectors import Options, Scope, Table
from tailrace.connectors.blackhole import BlackholeSink
from tailrace.connectors.stdout import StdoutOptions, StdoutSink

SCHEMA = pa.schema([("zone", pa.string()), ("trips", pa.int64()), ("note", pa.string())])
SCOPE = Scope("aa", "bb", 1)


def open_writer(**options):
    return StdoutSink(StdoutOptions(**options), Table("out", SCHEMA, "/")).open(SCOPE, 0)


def batch(*rows):
    return pa.RecordBatch.from_pylist(
        [dict(zip(SCHEMA.names, row, strict=True)) for row in rows], SCHEMA
    )


def test_json_is_the_default_and_each_batch_is_flushed(capfd):
    writer = open_writer()
    writer.write(batch(("é", 1, None)))
    assert capfd.readouterr().out == '{"zone":"é","trips":1,"note":null}\n'
    assert writer.prepare(1) == []
    writer.close()
    assert capfd.readouterr().out == ""


def test_the_csv_header_appears_once(capfd):
    writer = open_writer(format="csv")
    writer.write(batch(("a", 1, None)))
    writer.prepare(1)
    writer.write(batch(("b", 2, "")))
    writer.close()
    assert capfd.readouterr().out == 'zone,trips,note\na,1,\nb,2,""\n'


@pytest.mark.parametrize(
    ("output", "header"),
    [("csv", "zone,trips,note\n"), ("table", "zone  trips  note\n----  -----  ----\n")],
)
def test_a_result_with_no_rows_still_has_its_header(capfd, output, header):
    writer = open_writer(format=output)
    writer.write(batch())
    writer.close()
    assert capfd.readouterr().out == header


def test_a_table_streams_and_its_columns_only_widen(capfd):
    writer = open_writer(format="table")
    writer.write(batch(("Harlem", 7, "x"), (None, None, None)))
    assert capfd.readouterr().out.splitlines() == [
        "zone    trips  note",
        "------  -----  ----",
        "Harlem      7  x",
        "NULL     NULL  NULL",
    ]
    writer.write(batch(("Greenwich", 1234567, "y")))
    writer.write(batch(("Soho", 1, "z")))
    writer.close()
    assert capfd.readouterr().out.splitlines() == [
        "Greenwich  1234567  y",
        "Soho             1  z",
    ]


def test_a_table_aligns_wide_and_combining_characters(capfd):
    open_writer(format="table").write(batch(("東京都", 1, "x"), ("cafe\u0301", 2, "x")))
    assert capfd.readouterr().out.splitlines()[2:] == ["東京都      1  x", "cafe\u0301        2  x"]


def test_one_huge_value_is_printed_whole_but_does_not_pad_every_row(capfd):
    open_writer(format="table").write(batch(("x" * 500, 1, "a"), ("y", 2, "b")))
    assert capfd.readouterr().out.splitlines()[2:] == [
        "x" * 500 + "      1  a",
        "y".ljust(60) + "      2  b",
    ]


def test_a_table_cannot_drive_the_terminal(capfd):
    rows = pa.record_batch({"\x1b[2J": ["a\nb\tc\r", "\x1b]0;title\x07", "\x9b1m\u202e\0"]})
    sink = StdoutSink(StdoutOptions(format="table"), Table("out", rows.schema, "/"))
    sink.open(SCOPE, 0).write(rows)
    lines = capfd.readouterr().out.splitlines()
    assert lines == ["�[2J", "-" * 10, r"a\nb\tc\r", "�]0;title�", "�1m��"]


@pytest.mark.slow
def test_output_is_utf8_in_any_locale_and_a_closed_pipe_is_reported():
    program = """
import sys, pyarrow as pa
from tailrace.connectors import OutputClosedError, Scope, Table
from tailrace.connectors.stdout import StdoutOptions, StdoutSink
rows = pa.record_batch({"a": ["\\u00e9"]})
writer = StdoutSink(StdoutOptions(), Table("t", rows.schema, "/")).open(Scope("a", "b", 1), 0)
try:
    while True:
        writer.write(rows)
except OutputClosedError:
    writer.close()
    sys.exit(7)
"""
    with subprocess.Popen(
        [sys.executable, "-c", program],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        assert process.stdout.readline() == '{"a":"é"}\n'.encode()
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 7


def test_a_blackhole_prints_nothing_and_has_nothing_to_commit(capfd):
    writer = BlackholeSink(Options(), Table("out", SCHEMA, "/")).open(SCOPE, 0)
    writer.write(batch(("a", 1, None)))
    assert writer.prepare(1) == []
    assert capfd.readouterr().out == ""
