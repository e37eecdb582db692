import gc
import os

import numpy as np
import psutil
import pyarrow as pa
import pytest

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.kernels.hashing import ALL_HASHES
from tailrace.dataflow.storage.folder import Folder
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.limits import Budget, Limits
from tailrace.worker.state.store import StateStore

LIMIT_BYTES = 2 << 20
LAYOUT = Layout(by_place([pa.int64(), pa.string()], weighted=True), 1)


def rows(start, stop, weight=1):
    keys = pa.arange(start, stop)
    weights = np.full(stop - start, weight)
    return pa.record_batch([keys, keys.cast(pa.string()), weights], schema=LAYOUT.schema)


def open_table(folder, budget, restored=()):
    limits = Limits(merge_step_bytes=1 << 20, budget=budget)
    store = StateStore(Folder(str(folder)), "1", ALL_HASHES, restored, limits)
    return store, store.table("t", LAYOUT)


@pytest.mark.slow
def test_state_past_the_budget_is_in_files_that_need_no_name_or_descriptor(tmp_path, monkeypatch):
    (tmp_path / "spill").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "spill"))
    descriptors, allocated = psutil.Process().num_fds(), pa.total_allocated_bytes()
    store, table = open_table(tmp_path, budget := Budget(LIMIT_BYTES))
    for start in range(0, 1_000_000, 20_000):
        table.insert(rows(start, start + 20_000))
    table.insert(rows(10, 500_000, weight=-1))
    snapshots = store.freeze(1).upload()
    _, restored = open_table(tmp_path, budget, snapshots)

    assert table.size_bytes > 10 * LIMIT_BYTES
    assert pa.total_allocated_bytes() - allocated < 2 * LIMIT_BYTES
    assert psutil.Process().num_fds() <= descriptors and not os.listdir(tmp_path / "spill")
    for each in (table, restored):
        found = each.seek([pa.array([9, 10, 499_999, 999_999])], 4)
        assert found.rows.column(1).to_pylist() == ["9", "999999"]
    del store, table, restored, each, _
    gc.collect()
    assert budget.resident_bytes == 0


def test_a_folder_that_cannot_take_state_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    _, table = open_table(tmp_path, Budget(0))
    with pytest.raises(TailraceError, match=r"Cannot keep state in .*absent"):
        table.insert(rows(0, 100_000))
