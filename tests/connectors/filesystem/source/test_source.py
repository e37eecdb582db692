"""Finding files, dividing them, and JSON files in their several layouts."""

import gzip
import json
import os
import subprocess
import sys
import time
from datetime import datetime

import fsspec
import psutil
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.connectors.file_reading import Run, file_source, read_all
from support.docs.manual import ROOT
from tailrace.connectors import OptionError, TailraceError, UsageError
from tailrace.connectors.api import registry

V = {"v": pa.int64()}


def lines(*values):
    return "".join(f'{{"v":{value}}}\n' for value in values).encode()


def put(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


TREE = {
    "p10.json": lines(3),
    "p2.jsonl.gz": gzip.compress(lines(1)) + gzip.compress(lines(2)),
    "q/empty.json": b"",
    "q/r.ndjson.zst": pa.compress(lines(4), "zstd", asbytes=True),
    "_staging/a.json": lines(0),
    "q/.hidden.json": lines(0),
    "_SUCCESS": b"",
}


@pytest.mark.parametrize(
    ("below", "values"),
    [
        ("", [1, 2, 3, 4]),
        ("/p*", [1, 2, 3]),
        ("/**/*.json", [3]),
        ("/[q]", [4]),
        ("/_staging", [0]),
    ],
)
def test_folders_and_globs_on_disk_and_on_s3(tmp_path, s3_bucket, below, values):
    filesystem, bucket = fsspec.url_to_fs(s3_bucket)
    filesystem.pipe({f"{bucket}/in/{name}": content for name, content in TREE.items()})
    local = read_all(file_source(f"{put(tmp_path, TREE)}{below}"))
    remote = read_all(file_source(f"{s3_bucket}/in{below}"))
    assert local.values == remote.values == values
    assert [split.id for split in local.splits] == [split.id for split in remote.splits]


def test_ranges_growth_and_changes_on_s3(s3_bucket):
    filesystem, bucket = fsspec.url_to_fs(s3_bucket)
    url = f"{s3_bucket}/a.json"
    with pytest.raises(UsageError, match=f"no file or folder {url}"):
        file_source(url, V).splits(None)
    filesystem.pipe_file(f"{bucket}/a.json", lines(1, 2, "x"))
    run = read_all(file_source(url, V, split_size="10"))
    assert run.bad[0][0] == f"{url} line 3"
    filesystem.pipe_file(f"{bucket}/a.json", lines(1, 2, "x", 4))
    assert run.resume(file_source(url, V)).values == [1, 2, 4]
    filesystem.pipe_file(f"{bucket}/a.json", lines(1, 7, "x", 4))
    with pytest.raises(TailraceError, match="has changed"):
        run.resume(file_source(url, V))


def test_an_existing_name_is_never_a_glob(tmp_path):
    put(tmp_path, {"a[1]/b[2].json": lines(1), "a1/b2.json": lines(2)})
    assert read_all(file_source(tmp_path / "a[1]/b[2].json")).values == [1]
    assert read_all(file_source(tmp_path / "a[1]/*.json")).values == [1]


def test_odd_names_survive_a_checkpoint(tmp_path):
    put(tmp_path, {os.fsdecode(b"caf\xe9 \\x#1.json"): lines(1), "é.json": lines(2)})
    run = read_all(file_source(tmp_path, V), metadata=["file.name"])
    assert run.rows == [(1, r"caf\xe9 \x#1.json"), (2, "é.json")]
    assert all(str(tmp_path).encode() not in split.id.encode() for split in run.splits)


@pytest.mark.parametrize(
    ("below", "message"),
    [
        ("nowhere", "no file or folder .*nowhere"),
        ("*.parquet", r"No file matches .*\*\.parquet"),
        ("empty", "no files to read in .*empty"),
        ("mixed", r"a\.csv and .*b\.json have different formats"),
        ("a.txt", "Set the option format"),
    ],
)
def test_a_path_that_cannot_be_read_says_why(tmp_path, below, message):
    put(tmp_path, dict.fromkeys(["empty/_x", "mixed/a.csv", "mixed/b.json", "a.txt"], b""))
    with pytest.raises(UsageError, match=message):
        file_source(tmp_path / below, V).splits(None)


def test_a_cut_compressed_file_is_an_error(tmp_path):
    put(tmp_path, {"a.json.gz": gzip.compress(lines(*range(999)))[:-20]})
    with pytest.raises(TailraceError, match=r"a\.json\.gz: Truncated"):
        read_all(file_source(tmp_path, V))


def test_no_columns_and_metadata(tmp_path):
    source = file_source(put(tmp_path, {"a.json": lines(1, 2)}), V)
    assert read_all(source, columns=[]).rows == [(), ()]
    assert read_all(source, columns=[], metadata=["path"]).values == [f"{tmp_path}/a.json"] * 2


@pytest.mark.slow
@settings(max_examples=30)
@given(
    st.lists(
        st.sampled_from([b'{"v":1}', b'{"v":22}\r', b"", b'{"v":', b"\xff", b" " * 30 + b"x"])
    ),
    st.integers(4, 60),
    st.integers(1, 5),
)
def test_each_line_is_read_once_whatever_the_ranges(tmp_path_factory, rows, split_size, batch):
    root = put(tmp_path_factory.mktemp("json"), {"a.json": b"\n".join(rows)})
    run = read_all(file_source(root, V, split_size=str(split_size), max_record_size="20"), batch)
    assert run.values == [json.loads(row)["v"] for row in rows if b"}" in row]
    assert run.bad_lines == [at for at, row in enumerate(rows, 1) if row and b"}" not in row]


OBJECTS = [{"v": 1, "s": 'a"],\\'}, {"v": 2, "l": [{}, []]}, {"v": "x"}, {"v": 3}]


@pytest.mark.parametrize("max_records", [1, 100])
@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + "\r\n\r\n".join(map(json.dumps, OBJECTS)),
        json.dumps(OBJECTS),
        "\ufeff\n" + json.dumps(OBJECTS, indent=2) + "\n",
        "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
    ],
)
def test_json_layouts(tmp_path, text, max_records):
    root = put(tmp_path, {"a.json": text.encode()})
    run = read_all(file_source(root, V, split_size="16"), max_records)
    assert run.values == [1, 2, 3]
    assert json.loads(run.bad[0][1]) == {"v": "x"}
    assert run.bad_lines == [text[: text.rindex("{", 0, text.index('"x"'))].count("\n") + 1]
    assert file_source(root).table.schema.names == ["v", "s", "l"]


@pytest.mark.parametrize("first", [b"[1, 2]", b'[{"v":0]', b"[oops", b"{"])
def test_a_bad_first_line_does_not_change_the_layout(tmp_path, first):
    run = read_all(file_source(put(tmp_path, {"a.json": first + b"\n" + lines(1, 2)}), V))
    assert (run.values, run.bad_lines) == ([1, 2], [1])


def test_an_array_that_is_cut_short_is_an_error(tmp_path):
    assert read_all(file_source(put(tmp_path, {"a.json": b"[ ]\n"}), V)).rows == []
    for text in (b'[{"v":1},\n{"v":2', b'[\n{"v":1},\n'):
        with pytest.raises(TailraceError, match=r"a\.json line 2: .*cut short"):
            read_all(file_source(put(tmp_path, {"a.json": text}), V))


def test_an_oversized_line_is_refused_before_its_end_is_found(tmp_path):
    root = put(tmp_path, {"a.json": lines(1, "9" * 3_000_000, 2)})
    source = file_source(root, V, max_record_size="100KB")
    run = read_all(source)
    assert (run.values, run.bad_lines) == ([1, 2], [2])
    assert "max_record_size" in run.bad[0][2]
    assert len(run.bad[0][1]) < 2000


def test_inference_spans_small_files_and_nests(tmp_path):
    first = {"n": 1, "at": "2024-03-04T10:00:00Z", "zip": "01", "o": {"l": [1]}, "late": None}
    second = {"N": 1.5, "late": True, "new": 2**70}
    put(tmp_path, {"1.json": json.dumps(first).encode(), "2.json": json.dumps(second).encode()})
    assert read_all(file_source(tmp_path)).rows == [
        (1.0, datetime(2024, 3, 4, 10), "01", {"l": [1]}, None, None),
        (1.5, None, None, None, True, 2**70),
    ]


def test_inference_loses_no_key_to_another_in_a_different_case(tmp_path):
    put(
        tmp_path,
        {
            "top.json": b'{"t":1,"T":2}\n',
            "nested.json": b'{"o":{"t":1,"T":2}}\n{"o":null}\n',
            "apart.json": b'{"t":1}\n{"T":2}\n',
        },
    )
    with pytest.raises(TailraceError, match='both "T" and "t"'):
        file_source(tmp_path / "top.json")
    assert read_all(file_source(tmp_path / "nested.json")).rows == [('{"t":1,"T":2}',), (None,)]
    assert read_all(file_source(tmp_path / "apart.json")).rows == [(1,), (2,)]


@pytest.mark.parametrize("name", ["a.json", "a.json.gz"])
def test_small_polls_read_the_file_about_once_and_keep_no_descriptor(tmp_path, monkeypatch, name):
    content = lines(*range(40_000))
    stored = gzip.compress(content) if name.endswith("gz") else content
    source = file_source(put(tmp_path, {name: stored}), V)
    files, lengths = source._inputs.files, []
    monkeypatch.setattr(time, "time_ns", lambda: 0)  # The file's stamp is settled at once.
    read = files.read
    monkeypatch.setattr(files, "read", lambda *where: lengths.append(where[2]) or read(*where))
    run = Run().discover(source)
    for _ in range(50):
        run.poll(source, 0, 10)
    assert run.values == list(range(500))
    assert sum(lengths) <= 3 * len(stored)
    assert not [file for file in psutil.Process().open_files() if name in file.path]


@pytest.mark.slow
def test_reading_json_imports_no_heavy_module(tmp_path):
    script = (
        "import sys; from support.connectors.file_reading import *;"
        "assert read_all(file_source(sys.argv[1])).values == [1];"
        "heavy = {'pandas', 'pyarrow.dataset', 'pyarrow.parquet', 'pyarrow.csv'};"
        "assert not heavy & set(sys.modules)"
    )
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    command = [sys.executable, "-c", script, put(tmp_path, {"a.json": lines(1)})]
    subprocess.run(command, env=environment, check=True)


def test_an_s3_path_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda module: None)
    with pytest.raises(OptionError, match=r"pip install 'tailrace\[s3\]'"):
        file_source("s3://lake/trips.csv", V)
