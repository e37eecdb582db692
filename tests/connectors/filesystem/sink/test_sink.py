import contextlib
import errno
import json
import os
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
import pytest

from tailrace.connectors import Folder, OptionError, RetryableError, Scope, Table, TailraceError
from tailrace.connectors.filesystem.sink import s3
from tailrace.connectors.filesystem.sink.options import FileSinkOptions
from tailrace.connectors.filesystem.sink.sink import FileSink

SCHEMA = pa.schema([("n", pa.int64())])
SCOPE = Scope(owner="a1", lineage="b1", attempt=2)
READERS = {
    "json": pyarrow.json.read_json,
    "csv": pyarrow.csv.read_csv,
    "parquet": lambda file: pyarrow.parquet.ParquetFile(file).read(),
}


@pytest.fixture
def local(tmp_path):
    return Folder(str(tmp_path / "it's [an] out::put*" / "rows"))


@pytest.fixture(params=["local", "s3"])
def folder(request, local):
    if request.param == "local":
        return local
    return Folder(request.getfixturevalue("s3_bucket")) / "rows"


def sink_at(folder, file_format="json"):
    return FileSink(FileSinkOptions(path=folder.url, format=file_format), Table("t", SCHEMA, "/"))


def numbers(*values):
    return pa.record_batch([values], schema=SCHEMA)


def stage(sink, *values, scope=SCOPE, checkpoint=1, writer=0):
    opened = sink.open(scope, writer)
    opened.write(numbers(*values))
    [ticket] = opened.prepare(checkpoint)
    opened.close()
    return ticket


def hidden(folder):
    return [name for name in folder.names() if name.startswith(".")]


def visible_rows(folder):
    """In the order of the files' names."""
    tables = [
        READERS[name.rpartition(".")[2]](pa.BufferReader(folder.read(name)))
        for name in folder.names()
        if not name.startswith(".")
    ]
    return [n for table in tables for n in table["n"].to_pylist()]


@pytest.mark.parametrize("file_format", READERS)
def test_rows_are_unseen_until_their_commit(folder, file_format):
    sink = sink_at(folder, file_format)
    writer = sink.open(SCOPE, 0)
    writer.write(numbers(1))
    writer.write(numbers(2))
    [first] = writer.prepare(1)
    writer.write(numbers(3))
    [second] = writer.prepare(2)
    assert visible_rows(folder) == []
    assert not any(name.endswith(file_format) for name in folder.names())

    sink.commit(first)
    assert visible_rows(folder) == [1, 2]
    sink.commit(second)
    assert visible_rows(folder) == [1, 2, 3]
    assert [name.rpartition(".")[2] for name in folder.names()] == [file_format] * 2


def test_without_rows_not_even_the_folder_is_made(local):
    sink = sink_at(local, "csv")
    writer = sink.open(SCOPE, 0)
    writer.write(numbers())
    assert writer.prepare(1) == []
    writer.close()
    sink.discard_staged(SCOPE)
    sink.remove_earlier_output(SCOPE)
    assert sink.earlier_output(SCOPE) is None
    assert not Path(local.path).parent.exists()


@pytest.mark.parametrize("file_format", ["json", "parquet"])
def test_closing_drops_only_what_was_not_prepared(folder, file_format):
    sink = sink_at(folder, file_format)
    writer = sink.open(SCOPE, 0)
    writer.write(numbers(1))
    [ticket] = writer.prepare(1)
    writer.write(numbers(2))
    writer.close()
    sink.commit(ticket)
    assert (visible_rows(folder), hidden(folder)) == ([1], [])


def test_rows_reach_the_disk_before_the_checkpoint(local):
    writer = sink_at(local).open(SCOPE, 0)
    writer.write(numbers(*range(50_000)))
    assert local.read(*hidden(local)).count(b"\n") > 40_000
    writer.close()


def test_prepare_and_commit_sync_the_file_and_the_folder(local, monkeypatch):
    os.makedirs(local.path)
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor)))
    sink_at(local).commit(stage(sink_at(local), 1))
    file, folder = os.stat(local.path_of(*local.names())), os.stat(local.path)
    assert [status.st_ino for status in synced] == [file.st_ino, folder.st_ino, folder.st_ino]
    assert synced[0].st_size == file.st_size


def test_a_commit_is_repeated_through_crashes(folder):
    ticket = stage(sink_at(folder), 1, 2, 3)
    for attempt in (2, 3, 4):
        sink_at(folder).commit(ticket)
        sink_at(folder).discard_staged(replace(SCOPE, attempt=attempt))
    sink_at(folder).commit(stage(sink_at(folder), 4, scope=replace(SCOPE, attempt=4), checkpoint=2))
    sink_at(folder).commit(ticket)
    assert (visible_rows(folder), hidden(folder)) == ([1, 2, 3, 4], [])


def test_a_commit_cut_between_copy_and_delete_is_finished_without_a_rewrite(folder):
    ticket = stage(sink_at(folder), 1)
    folder.write(json.loads(ticket)["published"], [b'{"n": 7}\n'])
    sink_at(folder).commit(ticket)
    assert (visible_rows(folder), hidden(folder)) == ([7], [])


def test_an_object_that_appears_during_the_commit_is_not_replaced(s3_bucket, monkeypatch):
    folder = Folder(f"{s3_bucket}/out")
    ticket = stage(sink_at(folder), 1)
    original = folder.filesystem.call_s3

    def overtaken(step, *arguments, **options):
        if step == "complete_multipart_upload":
            folder.write(json.loads(ticket)["published"], [b'{"n": 7}\n'])
        return original(step, *arguments, **options)

    monkeypatch.setattr(folder.filesystem, "call_s3", overtaken)
    sink_at(folder).commit(ticket)
    assert (visible_rows(folder), hidden(folder)) == ([7], [])


def test_a_ticket_with_only_two_names_commits(folder):
    stem = "part-a1-00000002-0000000001-0000-b1"
    folder.write(f".{stem}.staged", [b'{"n": 1}\n'])
    sink_at(folder).commit(f'{{"staged": ".{stem}.staged", "published": "{stem}.json"}}'.encode())
    assert (folder.names(), visible_rows(folder)) == ([f"{stem}.json"], [1])


def test_a_large_file_is_copied_within_s3_in_parts(s3_bucket, monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", 5 << 20)
    folder, content = Folder(s3_bucket), os.urandom(6 << 20)
    folder.write("source", [content])
    s3.copy_if_absent(folder, folder.path_of("source"), folder.path_of("target"), "note")
    assert folder.read("target") == content


def test_concurrent_commits_all_succeed_and_publish_once(folder):
    count = 30 if folder.is_local else 3
    tickets = [stage(sink_at(folder), n, writer=n) for n in range(count)]
    together = threading.Barrier(3, timeout=30)

    def commit_all(sink):
        for ticket in tickets:
            together.wait()
            sink.commit(ticket)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(commit_all, [sink_at(folder) for _ in range(3)]))
    assert (visible_rows(folder), hidden(folder)) == (list(range(count)), [])


def test_a_ticket_that_is_neither_staged_nor_published_is_an_error(folder):
    ticket = stage(sink_at(folder), 1)
    folder.delete(*hidden(folder))
    with pytest.raises(TailraceError, match="neither it nor its staged file") as raised:
        sink_at(folder).commit(ticket)
    assert not isinstance(raised.value, RetryableError)


def test_a_ticket_does_not_hold_the_path(local, tmp_path):
    ticket = stage(sink_at(local), 1)
    moved = Folder(str(Path(local.path).rename(tmp_path / "moved")))
    sink_at(moved).commit(ticket)
    assert visible_rows(moved) == [1]
    assert b"/" not in ticket


def test_names_sort_in_commit_order(local):
    sink = sink_at(local)
    commits = [("ff", 9, 9, 2), ("ff", 9, 9, 10), ("ff", 9, 10, 0), ("00", 10, 11, 0)]
    for n, (lineage, attempt, checkpoint, writer) in enumerate(commits):
        scope = Scope("a1", lineage, attempt)
        sink.commit(stage(sink, n, scope=scope, checkpoint=checkpoint, writer=writer))
    assert visible_rows(local) == [0, 1, 2, 3]


def test_only_this_owners_lower_attempts_are_discarded(folder):
    sink = sink_at(folder)
    for scope in (replace(SCOPE, attempt=1), Scope("a1", "cc", 1)):
        stage(sink, 0, scope=scope)
    kept = [SCOPE, replace(SCOPE, attempt=10), Scope("a11", "b1", 1)]
    tickets = [stage(sink, n, scope=scope) for n, scope in enumerate(kept, 1)]
    folder.write(".mine.staged", [b"a user's"])

    sink.discard_staged(SCOPE)
    for ticket in tickets:
        sink.commit(ticket)
    assert (visible_rows(folder), hidden(folder)) == ([1, 2, 3], [".mine.staged"])


def test_earlier_output_is_this_owners_other_lineages_in_any_format(folder):
    sink, earlier = sink_at(folder), Scope("a1", "cc", 1)
    sink.commit(stage(sink, 1))
    sink.commit(stage(sink, 2, scope=Scope("a2", "cc", 1)))
    folder.write("part-mine.json", [b'{"n": 3}\n'])
    zombie = stage(sink, 8, scope=earlier, writer=1)
    assert sink.earlier_output(SCOPE) is None

    sink.commit(stage(sink_at(folder, "csv"), 9, scope=earlier))
    assert sink.earlier_output(SCOPE) == folder.url
    sink.remove_earlier_output(SCOPE)
    sink.remove_earlier_output(SCOPE)
    with pytest.raises(TailraceError, match="neither"):
        sink.commit(zombie)
    assert sink.earlier_output(SCOPE) is None
    assert (visible_rows(folder), hidden(folder)) == ([1, 2, 3], [])


@contextlib.contextmanager
def files_limited_to(size):
    """The kernel then cuts writes short, as a full disk does."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("file_format", READERS)
def test_a_write_that_runs_out_of_room_is_never_published(local, file_format):
    sink = sink_at(local, file_format)
    sink.commit(stage(sink, 1, writer=1))
    writer = sink.open(SCOPE, 0)
    with pytest.raises(TailraceError) as raised, files_limited_to(1000):
        writer.write(numbers(*range(50_000)))
        writer.prepare(2)
    assert str(raised.value) == f"Cannot write to {local.url}: File too large"
    assert not isinstance(raised.value, RetryableError)

    with pytest.raises(TailraceError, match="File too large"):
        writer.prepare(3)
    assert (visible_rows(local), hidden(local)) == ([1], [])


def test_a_failed_sync_is_not_tried_again(local, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    writer = sink_at(local).open(SCOPE, 0)
    writer.write(numbers(1))
    for fsync in (fail, os.fsync):
        monkeypatch.setattr(os, "fsync", fsync)
        with pytest.raises(TailraceError, match="No space left"):
            writer.prepare(1)
    assert local.names() == []


def test_a_staged_file_that_was_deleted_gives_no_ticket(local):
    writer = sink_at(local).open(SCOPE, 0)
    writer.write(numbers(1))
    local.delete_all()
    with pytest.raises(RetryableError, match="deleted while it was being written"):
        writer.prepare(1)


def test_a_path_that_is_a_file_fails_before_any_row(folder):
    folder.write("taken", [b"x"])
    with pytest.raises(TailraceError, match=r"Cannot write to .*/taken: .*a file, not a folder"):
        sink_at(folder / "taken").open(SCOPE, 0)
    assert folder.read("taken") == b"x"


def test_a_path_below_a_file_fails_before_any_row(local):
    local.write("taken", [b"x"])
    with pytest.raises(TailraceError, match="/taken is a file, not a folder"):
        sink_at(local / "taken" / "below").open(SCOPE, 0)


def test_a_folder_without_permission_fails_before_any_row(local, tmp_path, monkeypatch):
    # Modes do not stop root, which tests may run as.
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path)
    with pytest.raises(TailraceError, match="no permission to create files in"):
        sink_at(local).open(SCOPE, 0)


def test_a_missing_bucket_is_a_lasting_error(s3_bucket):
    with pytest.raises(TailraceError, match=r"Cannot write to s3://.*-absent/rows") as raised:
        stage(sink_at(Folder(f"{s3_bucket}-absent/rows")), 1)
    assert not isinstance(raised.value, RetryableError)


@pytest.mark.parametrize(
    ("path", "extension"), [("a.CSV", ".csv"), ("a.jsonl/", ".json"), ("a.json.gz", ".gz")]
)
def test_the_format_comes_from_a_relative_paths_extension(tmp_path, path, extension):
    sink = FileSink(FileSinkOptions(path=path), Table("t", SCHEMA, str(tmp_path)))
    sink.commit(stage(sink, 1))
    assert [file.suffix for file in (tmp_path / path).iterdir()] == [extension]


@pytest.mark.parametrize(
    ("path", "option"), [("out", "format"), ("out.gz", "format"), ("out/*.json", "path")]
)
def test_an_unusable_path_is_a_compile_error(path, option):
    with pytest.raises(OptionError) as raised:
        FileSink(FileSinkOptions(path=path), Table("t", SCHEMA, "/"))
    assert raised.value.option == option
