"""Logs that are renamed, copied and truncated, or compressed: each line is read once."""

import gzip
import os
import random
import shutil
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.connectors.file_reading import Run, file_source, read_all
from tailrace.connectors import RetryableError, Runtime, Scope, Split, TailraceError
from tailrace.connectors.filesystem.source.tracking.position import Position

V = {"v": pa.int64()}


class Log:
    """A writer, and what logrotate does to its files, a step at a time."""

    def __init__(self, folder, extension="json", *, copies=False, compresses=False, dated=False):
        self.path = folder / f"app.{extension}"
        self.count = self.rotations = 0
        self._copies, self._compresses, self._dated = copies, compresses, dated

    def write(self, count=1, path=None):
        path = path or self.path
        is_csv = self.path.suffix == ".csv"
        with path.open("a") as file:
            file.write("v\n" * (is_csv and not file.tell()))
            for value in range(self.count, self.count + count):
                file.write(f"{value}\n" if is_csv else f'{{"v":{value}}}\n')
        self.count += count

    def rotation_steps(self):
        folder, name = self.path.parent, self.path.name
        self.rotations += 1
        old = folder / f"{name}.1"
        if self._dated:
            old = folder / f"{name}-202403{self.rotations:02}"
        for number in range(self.rotations - 1, 0, -1):
            for path in folder.glob(f"{name}.{number}{'.gz' * self._compresses}"):
                path.rename(folder / path.name.replace(f".{number}", f".{number + 1}"))
                yield
        if self._copies:
            old.write_bytes(self.path.read_bytes()[:11])
            yield
            shutil.copyfile(self.path, old)
            yield
            os.truncate(self.path, 0)
        else:
            self.path.rename(old)
            yield
            self.write(path=old)  # The writer has not yet been told.
        self.write(0)
        yield
        if self._compresses:
            packed, content = folder / f"{old.name}.gz", gzip.compress(old.read_bytes())
            packed.write_bytes(content[:-12])
            yield
            packed.write_bytes(content)
            yield
            old.unlink()

    def rotate(self):
        list(self.rotation_steps())


class Attempt:
    """As in the engine, a running lister never learns the readers' positions."""

    def __init__(self, path, run, **options):
        self.lister, self.source = (file_source(path, V, options) for _ in range(2))
        self.lister.runtime = Runtime("job", Scope("0", "0", 1), f"memory://{path.parent}/own")
        self.run, self.known = run, run.splits and list(run.splits)

    def look(self):
        new = self.lister.splits(self.known)
        obsolete = self.lister.obsolete(known := [*(self.known or []), *new])
        self.known = [split for split in known if split.id not in obsolete]
        self.run.splits = [s for s in [*(self.run.splits or []), *new] if s.id not in obsolete]
        return self

    def read(self):
        return sorted(self.look().run.drain(self.source).values)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.soak) for n in range(1, 12))]
)
@pytest.mark.parametrize("watch", ["true", "false"])
@pytest.mark.parametrize("pattern", ["app.{}", "app.{}*"])
@pytest.mark.parametrize("compresses", [False, True], ids=["plain", "compressed"])
@pytest.mark.parametrize("copies", [False, True], ids=["create", "copytruncate"])
def test_each_line_once_wherever_looks_reads_and_restarts_fall(
    tmp_path, copies, compresses, pattern, watch, seed
):
    choose = random.Random(f"{seed}{copies}{compresses}{pattern}{watch}").choice
    extension, options = choose(["json", "csv"]), {"watch": watch}
    options["split_size"] = choose(["20", "1MB"])
    log = Log(tmp_path, extension, copies=copies, compresses=compresses, dated=choose([0, 1]))
    path, run = tmp_path / pattern.format(extension), Run()
    log.write(3)
    attempt = Attempt(path, run, **options).look()

    def interfere():
        nonlocal attempt
        for action in (choose(["look", "poll", "read", "restart", ""]) for _ in range(2)):
            unfinished = [place for place, split in enumerate(run.splits) if not split.finished]
            if action == "restart" or (watch == "false" and action in ("look", "read")):
                attempt = Attempt(path, run, **options).look()
            if action == "poll" and unfinished:
                run.poll(attempt.source, choose(unfinished), 1)
            elif action == "read":
                run.drain(attempt.source)
            elif action == "look" and watch == "true":
                attempt.look()

    for _ in range(4):
        for _ in log.rotation_steps():
            interfere()
        log.write(choose([1, 5]))
        if "*" not in pattern:  # Only a file that was seen under the name is looked for elsewhere.
            attempt = Attempt(path, run, **options).look() if watch == "false" else attempt.look()
        interfere()
        log.write()
    for _ in range(1 if watch == "true" else 2):
        values = (attempt if watch == "true" else Attempt(path, run, **options)).read()
    assert (values, run.bad) == (list(range(log.count)), [])


@pytest.mark.parametrize("watch", ["true", "false"])
def test_old_files_may_be_deleted_and_their_names_taken(tmp_path, watch):
    log, run = Log(tmp_path), Run()
    log.write()
    log.rotate()
    log.write()
    attempt = Attempt(tmp_path, run, watch=watch)
    for _ in range(3):
        assert attempt.read() == list(range(log.count))
        log.rotate()
        (tmp_path / "app.json.2").unlink()
        log.write()
        attempt = attempt if watch == "true" else Attempt(tmp_path, run)
    assert attempt.read() == Attempt(tmp_path, run, watch=watch).read() == list(range(log.count))


@pytest.mark.parametrize("watch", ["true", "false"])
def test_lines_that_were_read_between_a_copy_and_its_truncation(tmp_path, watch):
    log, run = Log(tmp_path), Run()
    log.write(2)
    attempt = Attempt(tmp_path, run, watch=watch).look()
    shutil.copyfile(log.path, tmp_path / "app.json.1")
    log.write()
    assert attempt.read() == [0, 1, 2]
    os.truncate(log.path, 0)
    log.write()
    attempt = attempt if watch == "true" else Attempt(tmp_path, run)
    assert attempt.read() == Attempt(tmp_path, run, watch=watch).read() == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["app-2024-03-04T10-00-00.000.json", "app.1.json"])
def test_a_stamp_may_come_before_the_extension(tmp_path, name):
    log = Log(tmp_path)
    log.write(2)
    run = read_all(file_source(tmp_path, V))
    log.write()
    log.path.rename(tmp_path / name)
    log.write()
    assert sorted(run.resume(file_source(tmp_path, V)).values) == [0, 1, 2, 3]


@pytest.mark.parametrize("copies", [False, True], ids=["create", "copytruncate"])
def test_each_log_may_start_with_the_same_line(tmp_path, copies):
    log, watch = Log(tmp_path, copies=copies), Attempt(tmp_path, Run(), watch="true")
    for banner_count in (1, 2, 3):
        log.path.write_text('{"v":-1}\n')
        watch.read()
        log.write(2)
        assert watch.read() == [-1] * banner_count + list(range(log.count))
        log.rotate()


@pytest.mark.parametrize("watch", ["true", "false"])
@pytest.mark.parametrize("is_half_read", [False, True])
@pytest.mark.parametrize("extension", ["json", "parquet"])
def test_any_other_rename_reads_no_row_again(tmp_path, extension, is_half_read, watch):
    log, run = Log(tmp_path, extension), Run()
    if extension == "json":
        log.write(2)
        Attempt(tmp_path, run).read()
        log.write(3)
    else:
        pq.write_table(pa.table({"v": range(5)}), log.path)
    attempt = Attempt(tmp_path, run, watch=watch).look()
    run.poll(attempt.source, -1, 1 if is_half_read else 9)
    (tmp_path / "done").mkdir()
    moved = log.path.rename(tmp_path / f"done/other.{extension}")
    if watch == "true":
        with pytest.raises(RetryableError, match="was renamed"):
            attempt.look()
    assert Attempt(tmp_path, run, watch=watch).read() == list(range(5))
    if extension == "json":
        log.write(1, moved)
        assert Attempt(tmp_path, run, watch=watch).read() == list(range(6))


def test_a_watched_file_that_grows_and_is_then_renamed_is_refused(tmp_path):
    log, watch = Log(tmp_path), Attempt(tmp_path, Run(), watch="true")
    for _ in range(2):
        log.write()
        watch.read()
    log.path.rename(tmp_path / "final.json")
    with pytest.raises(TailraceError, match="after it had grown"):
        watch.read()


@pytest.mark.parametrize("name", ["x.tmp", "x.json.part"])
def test_a_file_that_is_delivered_by_a_rename_is_read_once_it_has_its_name(tmp_path, name):
    watch = Attempt(tmp_path, Run(), watch="true")
    for text in ('{"v":0}\n', '{"v":0}\n{"v":1}\n'):
        (tmp_path / name).write_text(text)
        assert watch.read() == []
    for path in (tmp_path / name, tmp_path / f"*{name[1:]}"):
        assert read_all(file_source(path, V, format="json")).values == [0, 1]
    (tmp_path / name).rename(tmp_path / "x.json")
    assert watch.read() == [0, 1]


def test_files_with_the_same_rows_are_not_taken_for_rotations(tmp_path):
    run = Run()
    for number in range(3):
        (tmp_path / f"part-{number}.json").write_text('{"v":7}\n')
        (tmp_path / f"part-{number - 1}.json").unlink(missing_ok=True)
        run.resume(file_source(tmp_path, V))
    assert run.values == [7, 7, 7]


def test_a_log_is_followed_from_a_position_that_has_no_head(tmp_path):
    log = Log(tmp_path)
    log.write(2)
    run = read_all(file_source(tmp_path, V))
    [split] = run.splits
    stored = (
        Position.of(split)
        ._replace(head_length=0, head_checksum=0, file_id=0, last_line=0)
        .to_bytes()
    )
    assert stored[0] == 1
    run.splits = [Split(split.id, stored, finished=True)]
    log.rotate()
    log.write()
    assert sorted(run.resume(file_source(tmp_path, V)).values) == [0, 1, 2, 3]


def test_a_rotation_in_the_middle_of_a_read_takes_no_bytes_from_the_new_file(tmp_path, monkeypatch):
    log = Log(tmp_path)
    log.write(3)
    monkeypatch.setattr(time, "time_ns", lambda: 0)  # The file's stamp is settled at once.
    source = file_source(tmp_path, V)
    run, files = Run().discover(source), source._inputs.files
    read = files.read

    def rotate_first(*where):
        if not log.rotations:
            log.rotate()
            log.write(9)
        return read(*where)

    monkeypatch.setattr(files, "read", rotate_first)
    assert run.drain(source).values == [0, 1, 2, 3]


def test_a_log_whose_old_lines_are_nowhere_names_the_way_on(tmp_path):
    log, run = Log(tmp_path), Run()
    log.write(3)
    watch = Attempt(tmp_path, run, watch="true", changed_files="reread")
    assert watch.read() == [0, 1, 2]
    os.truncate(log.path, 0)
    log.write()
    with pytest.raises(TailraceError, match="changed_files = 'reread'"):
        Attempt(tmp_path, run).read()
    with pytest.raises(RetryableError):
        watch.read()
    assert Attempt(tmp_path, run, changed_files="reread").read() == [0, 1, 2, 3]
    assert Attempt(tmp_path, run).read() == [0, 1, 2, 3]


def test_a_file_that_was_deleted_half_read_can_be_given_up(tmp_path):
    log = Log(tmp_path)
    log.write(3)
    attempt = Attempt(tmp_path, run := Run()).look()
    run.poll(attempt.source, 0, 1)
    log.path.unlink()
    with pytest.raises(TailraceError, match=r"is gone.*changed_files = 'reread'"):
        Attempt(tmp_path, run).read()
    assert Attempt(tmp_path, run, changed_files="reread").read() == [0]
    assert [split.id for split in run.splits] == ["forgotten-files"]


def test_the_command_follows_a_log_through_rotations_and_a_kill(workspace):
    (workspace / "in").mkdir()
    log = Log(workspace / "in", compresses=True)
    log.write(2)
    workspace.write(
        "job.sql",
        "CREATE TABLE t (v INT) WITH (connector = 'filesystem', path = 'in/app.json*',"
        "watch = 'true');"
        "CREATE TABLE o WITH (connector = 'filesystem', path = 'out', format = 'json');"
        "INSERT INTO o SELECT * FROM t",
    )

    def values():
        return sorted(row["v"] for row in workspace.output())

    for _ in range(2):
        process = workspace.start()
        for _ in range(2):
            process.wait_until(lambda: len(values()) >= log.count)
            log.rotate()
            log.write(2)
        process.kill()
    process = workspace.start()
    process.wait_until(lambda: len(values()) >= log.count)
    workspace.await_checkpoints(process)
    assert values() == list(range(log.count))
