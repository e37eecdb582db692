import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from support.harnesses.stores import Subtasks, files_of
from tailrace.dataflow.errors import DamagedCheckpointError, TailraceError
from tailrace.dataflow.kernels.hashing import ALL_HASHES, hash_range
from tailrace.dataflow.storage.folder import Folder
from tailrace.protos.plan_pb2 import Accumulator
from tailrace.worker.state.layout import Layout
from tailrace.worker.state.limits import DEFAULT_LIMITS
from tailrace.worker.state.store import StateStore

SCHEMA = pa.schema({"key": pa.int64(), "time": pa.timestamp("us"), "total": pa.int64()})
SUMS = Layout(SCHEMA, 1, accumulators=(Accumulator.COUNT,), time_column=1)


def amounts(keys, amount=1, time=0):
    return pa.record_batch([list(keys), [time] * len(keys), [amount] * len(keys)], SCHEMA)


def started(path, limits=DEFAULT_LIMITS):
    subtasks = Subtasks(path, lambda store: store.table("sums", SUMS), limits)
    subtasks.restart(1)
    return subtasks


def add(subtasks, *arguments):
    for table, part in subtasks.route(amounts(*arguments), [0]):
        table.insert(part)


def totals(tables):
    rows = [row for table in tables for row in table.scan().to_pylist()]
    return sorted((row["key"], row["total"]) for row in rows)


def bytes_in(folder, names):
    return sum(len(folder.read(name)) for name in names)


def test_a_key_that_comes_back_to_a_subtask_is_not_stale(tmp_path):
    subtasks = started(tmp_path)
    for parallelism, amount in [(1, 1), (3, 10), (1, 100)]:
        subtasks.restart(parallelism)
        add(subtasks, range(20), amount)
        subtasks.checkpoint()
    subtasks.restart(2)
    assert totals(subtasks.members) == [(key, 111) for key in range(20)]


def test_clean_up_spares_a_key_that_has_long_been_quiet(tmp_path):
    subtasks = started(tmp_path)
    for key, amount in [(1, 5), *[(2, 1)] * 10]:
        add(subtasks, [key], amount)
        subtasks.checkpoint()
    subtasks.restart(1)
    add(subtasks, [1], 1)
    assert totals(subtasks.members) == [(1, 6), (2, 10)]


def test_only_what_changed_is_written(tmp_path):
    subtasks = started(tmp_path)
    add(subtasks, range(50_000))
    subtasks.checkpoint()
    (first,) = subtasks.folder.names()
    assert first == "000000000001-w0-0.arrow"

    for parallelism in (None, 5, 2):
        if parallelism:
            subtasks.restart(parallelism)
        subtasks.checkpoint()
        assert subtasks.folder.names() == [first]

    add(subtasks, range(500))
    subtasks.checkpoint()
    new = files_of(subtasks.snapshots) - {first}
    assert 0 < bytes_in(subtasks.folder, new) < bytes_in(subtasks.folder, [first]) / 50


def test_small_runs_of_all_tables_share_a_file_that_arrow_can_read(tmp_path):
    store = StateStore(Folder(str(tmp_path)), "w", ALL_HASHES, [])
    for number in range(3):
        store.table(f"table {number}", SUMS).insert(amounts([number], 7))
    snapshots = store.freeze(12).upload()
    (file,) = tmp_path.iterdir()
    for number, snapshot in enumerate(snapshots):
        (run,) = snapshot.runs
        stored = pa.ipc.open_file(file.read_bytes()[run.offset :][: run.length]).read_all()
        assert stored.column_names == ["__hash", "key", "time", "total"]
        assert (snapshot.state_name, stored["key"][0].as_py()) == (f"table {number}", number)

    restored = StateStore(Folder(str(tmp_path)), "v", ALL_HASHES, snapshots)
    assert totals([restored.table("table 1", SUMS)]) == [(1, 7)]
    assert totals([restored.table("a new table", SUMS)]) == []


def test_a_mostly_dead_file_is_let_go(tmp_path):
    subtasks = started(tmp_path, replace(DEFAULT_LIMITS, buffer_rows=1, bucket_rows=1000))
    add(subtasks, range(5000), 1, 10)
    add(subtasks, [3], 4, 20)
    subtasks.checkpoint()
    size_before = subtasks.stores[0].size_bytes
    subtasks.members[0].expire_before(11)
    subtasks.checkpoint()
    assert subtasks.stores[0].size_bytes < size_before / 1000
    assert bytes_in(subtasks.folder, subtasks.folder.names()) < 2000
    subtasks.restart(1)
    assert totals(subtasks.members) == [(3, 4)]


def test_a_failed_upload_is_made_up_for_by_the_next(tmp_path):
    subtasks = started(tmp_path)
    add(subtasks, [1, 2])
    subtasks.folder.writes_left = 0
    with pytest.raises(TailraceError, match="No space"):
        subtasks.checkpoint()
    subtasks.folder.writes_left = None
    subtasks.checkpoint()
    subtasks.restart(2)
    assert totals(subtasks.members) == [(1, 1), (2, 1)]


def test_uploads_in_the_background_hold_the_state_at_their_barrier(tmp_path):
    folder = Folder(str(tmp_path))
    store = StateStore(folder, "w", ALL_HASHES, [])
    table = store.table("sums", SUMS)
    with ThreadPoolExecutor(1) as background:
        uploads = []
        for checkpoint in range(1, 13):
            table.insert(amounts(range(300)))
            uploads.append(background.submit(store.freeze(checkpoint).upload))
    for checkpoint, upload in enumerate(uploads, 1):
        restored = StateStore(folder, "v", ALL_HASHES, upload.result()).table("sums", SUMS)
        assert totals([restored]) == [(key, checkpoint) for key in range(300)]


DAMAGE = {
    "it is missing": lambda content: None,
    "it is shorter": lambda content: content[:-1],
    "it is shorter than its": lambda content: b"",
    "its checksum does not match": lambda content: content.replace(b"\x77\x77", b"\x77\x76"),
}


@pytest.mark.parametrize("problem", DAMAGE)
@pytest.mark.parametrize("place", ["tmp_path", "s3_bucket"])
def test_a_damaged_file_is_named(problem, place, request):
    folder = Folder(str(request.getfixturevalue(place)))
    store = StateStore(folder, "w", ALL_HASHES, [])
    store.table("first", SUMS).insert(amounts([1]))
    store.table("sums", SUMS).insert(amounts([1, 2], 0x7777))
    snapshots = store.freeze(1).upload()
    (name,) = folder.names()
    damaged = DAMAGE[problem](folder.read(name))
    folder.delete(name)
    if damaged is not None:
        folder.write(name, [damaged])
    expected = re.escape(f"{folder.url_of(name)} is damaged: {problem}")
    with pytest.raises(DamagedCheckpointError, match=expected):
        StateStore(folder, "v", ALL_HASHES, snapshots).table("sums", SUMS)


def test_state_with_other_columns_is_refused(tmp_path):
    subtasks = started(tmp_path)
    add(subtasks, [1])
    subtasks.checkpoint()
    other = replace(SUMS, schema=SCHEMA.set(0, pa.field("key", pa.string())))
    with pytest.raises(DamagedCheckpointError, match="its columns are not"):
        StateStore(subtasks.folder, "v", ALL_HASHES, subtasks.snapshots).table("sums", other)


def test_mistakes_that_would_lose_or_double_rows_are_refused(tmp_path):
    store = StateStore(Folder(str(tmp_path)), "w", hash_range(0, 2), [])
    table = store.table("sums", SUMS)
    with pytest.raises(ValueError, match="Two operators"):
        store.table("sums", SUMS)
    table.insert(amounts(np.arange(50)))
    with pytest.raises(ValueError, match="does not own its key"):
        store.freeze(1)
