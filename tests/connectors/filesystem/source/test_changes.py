"""Files that grow, change or vanish, between runs and under a watch."""

import gzip
import io
import os
import zlib
from pathlib import Path
from types import SimpleNamespace

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.connectors.file_reading import Run, file_source, read_all
from tailrace.connectors import NoRows, TailraceError, UsageError
from tailrace.connectors.filesystem import files, listing

V = {"v": pa.int64()}


def encoded(name, values):
    if name.endswith(".parquet"):
        content = io.BytesIO()
        pq.write_table(pa.table({"v": values}), content, compression="none")
        return content.getvalue()
    text = "v\n" if ".csv" in name else ""
    text += "".join(f"{value}\n" if ".csv" in name else f'{{"v":{value}}}\n' for value in values)
    return gzip.compress(text.encode()) if name.endswith(".gz") else text.encode()


def write(path, *values):
    path.write_bytes(encoded(path.name, list(values)))
    return path


def append(path, content):
    with path.open("ab") as file:
        file.write(content)


@pytest.fixture(params=["fresh", "settled"], autouse=True)
def file_age(request, monkeypatch):
    """Run both with stamps that cannot be trusted yet and with stamps that can."""

    def aged_stat(path):
        real = os.stat(path)
        facts = {name: getattr(real, name) for name in dir(real) if name.startswith("st_")}
        # Long ago, and different for each content.
        facts["st_ctime_ns"] = 0 if os.path.isdir(path) else zlib.crc32(Path(path).read_bytes())
        return SimpleNamespace(**facts)

    if request.param == "settled":
        aged = SimpleNamespace(**vars(os) | {"stat": aged_stat})
        for module in (files, listing):
            monkeypatch.setattr(module, "os", aged)


EVERY_KIND = ["a.json", "a.csv", "a.json.gz", "a.parquet"]


@pytest.mark.parametrize("split_size", ["5", "1MB"])
@pytest.mark.parametrize("name", EVERY_KIND[:3])
def test_a_rerun_reads_only_what_is_new(tmp_path, name, split_size):
    def source():
        return file_source(tmp_path, V, split_size=split_size)

    write(tmp_path / name)
    run = read_all(source())
    for last in (2, 3, 6):
        write(tmp_path / name, *range(last))
        assert run.resume(source()).values == list(range(last))
        assert source().splits(run.splits) == []
    write(tmp_path / f"b{name}", 6)
    assert (run.resume(source()).values, run.bad) == (list(range(7)), [])


def test_a_line_appended_later_has_its_own_number(tmp_path):
    path = write(tmp_path / "a.csv", 1, 2)
    run = read_all(file_source(path, V))
    append(path, b"3\nx\n")
    assert run.resume(file_source(path, V)).bad_lines == [5]


@pytest.mark.parametrize("name", EVERY_KIND)
def test_a_copy_or_deletion_is_fine_but_an_edit_is_not(tmp_path, name):
    path = write(tmp_path / name, 1, 2, 3, 9)
    run = read_all(file_source(path, V))
    path.unlink()
    assert file_source(path, V).splits(run.splits) == []
    write(path, 1, 2, 3, 9)
    os.utime(path, (5, 5))
    assert file_source(path, V).splits(run.splits) == []
    for values in ([1, 4, 3, 9], [1, 2], [1, 4, 3, 9, 5]):
        write(path, *values)
        with pytest.raises(TailraceError, match=f"{name} has .* since it was read"):
            file_source(path, V).splits(run.splits)


@pytest.mark.parametrize("name", EVERY_KIND)
def test_a_partly_read_file_may_not_vanish_but_an_unread_one_may(tmp_path, name):
    source = file_source(write(tmp_path / name, 1, 2), V)
    partly, unread = Run().discover(source), Run().discover(source)
    partly.poll(source, 0, 1)
    (tmp_path / name).unlink()
    for step in (partly.discover, partly.drain):
        with pytest.raises(TailraceError, match=f"{name} is gone"):
            step(file_source(tmp_path / name, V))
    assert unread.resume(file_source(tmp_path / name, V)).rows == []


@pytest.mark.parametrize("mended", [[3], [33333333333333333], []])
@pytest.mark.parametrize("name", EVERY_KIND[:3])
def test_a_bad_row_past_the_position_can_be_mended(tmp_path, name, mended):
    path = write(tmp_path / name, 1, 2, "broken-and-rather-long", 4, 5)
    source = file_source(path, V, split_size="12")
    run = Run().discover(source)
    run.poll(source, 0, 2)
    write(path, 1, 2, *mended, 4, 5)
    assert (run.resume(file_source(path, V)).values, run.bad) == ([1, 2, *mended, 4, 5], [])
    write(path, 1, 2, *mended, 4, 5, 6)
    assert run.resume(file_source(path, V)).values == [1, 2, *mended, 4, 5, 6]


def test_a_last_line_without_an_end_may_be_ended_but_not_extended(tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes(b"v\n1")
    run = read_all(file_source(path, V))
    path.write_bytes(b"v\n12\n")
    with pytest.raises(TailraceError, match="last line extended"):
        file_source(path, V).splits(run.splits)
    path.write_bytes(b"v\n1\n2\n")
    assert run.resume(file_source(path, V)).values == [1, 2]


class Watch:
    """One attempt: the lister is another instance, and never learns the readers' positions."""

    def __init__(self, path, run=None, columns=V, **options):
        self.lister = file_source(path, columns, watch="true", **options)
        self.source = file_source(path, columns, watch="true", **options)
        self.run = run or Run()
        self.known = self.run.splits and list(self.run.splits)

    def step(self):
        new = self.lister.splits(self.known)
        self.known = [*(self.known or []), *new]
        self.run.splits = [*(self.run.splits or []), *new]
        return self.run.drain(self.source).values


def test_a_watch_waits_for_files_but_not_for_a_missing_path(tmp_path):
    assert Watch(tmp_path).step() == Watch(tmp_path / "later/*.csv").step() == []
    with pytest.raises(UsageError, match="no file or folder"):
        Watch(tmp_path / "typo").step()


@pytest.mark.parametrize("name", EVERY_KIND)
def test_a_file_written_a_few_bytes_at_a_time(tmp_path, name):
    watch, content = Watch(tmp_path), encoded(name, [10, 20, 30])
    step = max(len(content) // 25, 1)
    for start in range(0, len(content), step):
        append(tmp_path / name, content[start : start + step])
        seen = watch.step()
        assert seen == [10, 20, 30][: len(seen)]
    assert (watch.step(), watch.run.bad) == ([10, 20, 30], [])
    assert watch.run.splits[-1].finished == name.endswith(".parquet")


def test_a_watch_waits_for_the_rest_of_a_quoted_field(tmp_path):
    watch = Watch(tmp_path, columns={"v": pa.string()})
    append(tmp_path / "a.csv", b'v\n"a\n')
    assert watch.step() == []
    append(tmp_path / "a.csv", b'b"\n')
    assert watch.step() == ["a\nb"]


@pytest.mark.parametrize("split_size", ["9", "1MB"])
@pytest.mark.parametrize("name", EVERY_KIND)
def test_a_watch_notices_an_edit_of_what_it_read(tmp_path, name, split_size):
    path = write(tmp_path / name, 5, *range(9))
    watch = Watch(tmp_path, split_size=split_size)
    assert len(watch.step()) == 10
    path.touch()
    assert len(watch.step()) == 10
    write(path, 6, *range(9))
    with pytest.raises(TailraceError, match=f"{name} has changed"):
        watch.step()


def test_a_watch_goes_on_from_a_finished_run_and_outlives_deleted_files(tmp_path):
    path = write(tmp_path / "a.json", 1)
    watch = Watch(tmp_path, read_all(file_source(tmp_path, V)))
    assert watch.step() == [1]
    for values in ([1, 2], [1, 2, 3]):
        write(path, *values)
        assert watch.step() == values
    path.unlink()
    assert watch.step() == Watch(tmp_path, watch.run).step() == [1, 2, 3]
    assert watch.run.poll(watch.source, -1) is NoRows.DORMANT


def test_a_watch_on_s3(s3_bucket):
    filesystem, bucket = fsspec.url_to_fs(s3_bucket)
    watch = Watch(f"{s3_bucket}/in")
    assert watch.step() == []
    for values in ([1], [1, 2]):
        filesystem.pipe_file(f"{bucket}/in/a.json", encoded("a.json", values))
        while watch.step() != values:
            assert len(watch.run.values) < len(values)
