from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest

from support.harnesses.windows import SHAPES, TIMESTAMP, assert_same_rows, windowed_sql
from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import WEIGHT
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.plan.schemas import schema_to_bytes
from tailrace.protos import plan_pb2
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Rows
from tailrace.worker.operators.window import assign as assign_windows

SCHEMA = pa.schema(
    {"id": pa.int64(), "t": TIMESTAMP, "window_start": TIMESTAMP, "window_end": TIMESTAMP}
)


@dataclass
class RowNumbers:
    numbers: np.ndarray

    def take(self, indices):
        return RowNumbers(self.numbers[indices])


def numbered(event_times):
    return pa.record_batch({"id": range(len(event_times)), "t": pa.array(event_times, TIMESTAMP)})


def assign(window, batch, schema=SCHEMA):
    node = plan_pb2.Node(
        schema=schema_to_bytes(schema),
        updating=WEIGHT.name in schema.names,
        assign_windows=plan_pb2.AssignWindows(time_column="t", window=window),
    )
    rows = Rows(batch, RowNumbers(np.arange(len(batch))))
    chunks = list(assign_windows.AssignWindows(node).on_rows(rows))
    for chunk in chunks:
        assert 0 < chunk.batch.num_rows <= MAX_BATCH_ROWS
        assert np.array_equal(chunk.origin.numbers, chunk.batch["id"])
    return pa.Table.from_batches([chunk.batch for chunk in chunks], schema)


@pytest.mark.parametrize("chunk_rows", [1, 7, MAX_BATCH_ROWS])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_row_gets_each_window_that_holds_it(shape, chunk_rows, monkeypatch):
    monkeypatch.setattr(assign_windows, "MAX_BATCH_ROWS", chunk_rows)
    rows = numbered([times.EARLIEST, *range(-25, 25), times.LATEST])
    assert_same_rows(assign(SHAPES[shape], rows), duck.query(windowed_sql(SHAPES[shape]), rows))


@pytest.mark.parametrize("shape", SHAPES)
def test_a_row_with_no_time_comes_out_once(shape):
    assigned = assign(SHAPES[shape], numbered([None, 3, None]))
    assert assigned.filter(assigned["t"].is_null()).to_pylist() == [
        {"id": row, "t": None, "window_start": None, "window_end": None} for row in (0, 2)
    ]
    assert assigned["window_start"].null_count == assigned["window_end"].null_count == 2


def test_one_row_in_very_many_windows_is_cut_into_chunks():
    assigned = assign(plan_pb2.Window(size_us=150_000, slide_us=1), numbered([0]))
    assert np.array_equal(assigned["window_end"].cast(pa.int64()), np.arange(150_000) + 1)


def test_rows_between_windows_give_nothing():
    assert assign(SHAPES["gaps of whole windows"], numbered([4, 11])).num_rows == 0


def test_a_weight_stays_the_last_column():
    retraction = numbered([3]).append_column(WEIGHT, pa.array([-1]))
    assigned = assign(SHAPES["hop"], retraction, SCHEMA.append(WEIGHT))
    assert assigned[WEIGHT.name].to_pylist() == [-1] * 5
