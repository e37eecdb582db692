"""PaneAggregate and WindowAggregate together, against DuckDB's batch answer."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from support.harnesses.stores import TINY, Subtasks, record_sorts
from support.harnesses.typed_values import VALUES, sample
from support.harnesses.windows import SHAPES, TIMESTAMP, assert_same_rows, windowed_sql
from tailrace.dataflow import times
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.kernels.buffers import as_microseconds
from tailrace.dataflow.plan.schemas import schema_to_bytes
from tailrace.protos import plan_pb2
from tailrace.protos.plan_pb2 import Accumulator, Node, Window
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Rows
from tailrace.worker.operators.window import window_aggregate
from tailrace.worker.operators.window.window_aggregate import PaneAggregate, WindowAggregate
from tailrace.worker.state.limits import DEFAULT_LIMITS

COUNT_ALL = [("COUNT", "")]
TUMBLE = Window(size_us=10, slide_us=10)
HOP = Window(size_us=10, slide_us=2)


class Job:
    """Both operators with a shuffle between them. The time column is `t`."""

    def __init__(self, path, window, rows, keys, calls, limits=DEFAULT_LIMITS):
        quoted = [*map(duck.quote_name, keys)]
        selected = [
            f"{f}({duck.quote_name(c) if c else '*'}) a{n}" for n, (f, c) in enumerate(calls)
        ]
        self.sql = (
            f"SELECT {', '.join(['window_start', 'window_end', *quoted, *selected])} "
            f"FROM ({windowed_sql(window)}) "
            f"GROUP BY {', '.join(['window_start', 'window_end', *quoted])}"
        )
        self.rows, self.key_places = rows, range(1, len(keys) + 1)
        self.schema = duck.query(self.sql, rows[:1]).schema
        accumulators = [Accumulator(function=f, column=c) for f, c in calls]
        pane_plan = plan_pb2.PaneAggregate(
            time_column="t", window=window, keys=keys, accumulators=accumulators
        )
        self.panes = PaneAggregate(
            Node(schema=schema_to_bytes(self.schema.remove(1)), pane_aggregate=pane_plan)
        )
        plan = plan_pb2.WindowAggregate(
            window=window, key_count=len(keys), functions=[f for f, _ in calls]
        )
        node = Node(schema=schema_to_bytes(self.schema), window_aggregate=plan, state={"name": "w"})
        self.subtasks = Subtasks(path, lambda store: WindowAggregate(node, store), limits)
        self.subtasks.restart(1)
        self.output = []

    def feed(self, start=0, count=None):
        for partial in self.panes.on_rows(Rows(self.rows.slice(start, count))):
            for operator, part in self.subtasks.route(partial.batch, self.key_places):
                assert list(operator.on_rows(Rows(part))) == []

    def advance(self, watermark):
        """Returns the ends of the windows emitted, one for each row."""
        all_ends = []
        for operator in self.subtasks.members:
            batches = [rows.batch for rows in operator.on_watermark(watermark)]
            assert all(0 < len(b) <= MAX_BATCH_ROWS and b.schema == self.schema for b in batches)
            ends = [end for batch in batches for end in as_microseconds(batch[1]).tolist()]
            assert ends == sorted(ends)
            all_ends += ends
            self.output += batches
        return all_ends

    def rescale(self, parallelism):
        self.subtasks.checkpoint()
        self.subtasks.restart(parallelism)

    def closed_until(self):
        self.subtasks.checkpoint()
        snapshots = self.subtasks.snapshots
        return max(
            (s.closed_until_us for s in snapshots if s.HasField("closed_until_us")), default=None
        )

    def assert_batch_answer(self):
        ours = pa.Table.from_batches(self.output, self.schema)
        assert_same_rows(ours, duck.query(self.sql, self.rows))

    def stream(self, batch_rows):
        """With the highest watermarks that make no row late, and two rescales on the way."""
        event_times = np.append(as_microseconds(self.rows["t"]), times.END)
        starts = range(0, len(self.rows), batch_rows)
        passed = times.BEGINNING
        for step, start in enumerate(starts):
            self.feed(start, batch_rows)
            if step in (len(starts) // 3, len(starts) * 2 // 3):
                self.rescale(3 if step == len(starts) // 3 else 2)
                assert self.advance(max(passed - 50, times.BEGINNING)) == []
            watermark = int(event_times[min(start + batch_rows, len(self.rows)) :].min())
            assert all(passed < end <= watermark for end in self.advance(watermark))
            passed = watermark
        self.assert_batch_answer()


def events(event_times, **columns):
    return pa.record_batch({"t": pa.array(event_times, TIMESTAMP), **columns})


def disorderly_times(count, seed=0):
    """From before 1970 on, with bursts, silences and stragglers."""
    random = np.random.default_rng(seed)
    steps = random.choice([0, 1, 3, 90], count, p=[0.6, 0.25, 0.13, 0.02])
    return np.cumsum(steps) - random.integers(25, size=count) - count


@pytest.fixture
def small_passes(monkeypatch):
    monkeypatch.setattr(window_aggregate, "PASS_ROWS", 60)


@pytest.mark.parametrize("batch_rows", [5, 40, 1000])
@pytest.mark.parametrize("shape", SHAPES)
def test_windows_equal_the_batch_answer(shape, batch_rows, tmp_path, small_passes):
    columns = {"k": "VARCHAR", 'odd "name"': "BOOLEAN", "n": "BIGINT", "x": "DOUBLE"}
    values = {name: sample(kind, 200, len(name + kind)) for name, kind in columns.items()}
    rows = events(disorderly_times(200, batch_rows), quarter=np.arange(200) / 4, **values)
    calls = [*COUNT_ALL, ("COUNT", "n"), ("SUM", "n"), ("SUM", "quarter"), ("MAX", "x")]
    calls += [("MIN", 'odd "name"'), ("MAX", "t")]
    Job(tmp_path, SHAPES[shape], rows, ["k", 'odd "name"'], calls, TINY).stream(batch_rows)


@pytest.mark.parametrize("type_name", VALUES)
def test_every_type_as_key_and_as_extreme(type_name, tmp_path):
    rows = events(np.arange(90) // 3, k=sample(type_name, 90), v=sample(type_name, 90, 1))
    Job(tmp_path, HOP, rows, ["k"], [("MIN", "v"), ("MAX", "v"), ("COUNT", "v")]).stream(30)


@pytest.mark.parametrize("keys", [[], ["k"]], ids=str)
@pytest.mark.parametrize("calls", [[], COUNT_ALL], ids=str)
@pytest.mark.parametrize("window", [TUMBLE, HOP], ids=["tumble", "hop"])
def test_keys_and_accumulators_are_optional(keys, calls, window, tmp_path, small_passes):
    rows = events(disorderly_times(150), k=sample("INTEGER", 150))
    Job(tmp_path, window, rows, keys, calls, TINY).stream(25)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_first_and_last_years_and_far_jumps(shape, tmp_path):
    event_times = [times.EARLIEST, times.EARLIEST + 1, -1, 0, 10**17, times.LATEST]
    Job(tmp_path, SHAPES[shape], events(event_times), [], COUNT_ALL).stream(3)


def test_a_restored_window_closes_though_its_key_never_returns(tmp_path):
    job = Job(tmp_path, TUMBLE, events([1, 30], k=["a", "b"]), ["k"], COUNT_ALL)
    job.feed(0, 1)
    job.rescale(2)
    job.feed(1, 1)
    assert job.advance(9) == []
    assert job.advance(10) == [10]
    assert job.output[0]["k"].to_pylist() == ["a"]


def test_the_end_of_input_leaves_later_windows_open(tmp_path):
    job = Job(tmp_path, HOP, events([1, 5, 14], k=["a", "b", "a"]), ["k"], COUNT_ALL)
    assert job.advance(times.END) == []
    assert job.closed_until() is None
    job.rescale(3)
    job.feed(0, 2)
    job.advance(times.END)
    assert job.closed_until() == 14

    job.rescale(2)
    job.feed(2, 1)
    assert job.advance(3) == []
    assert job.advance(40) == [16, 18, 20, 22, 24]
    assert job.advance(times.END) == []
    assert job.closed_until() == 40
    assert not any(snapshot.runs for snapshot in job.subtasks.snapshots)
    job.assert_batch_answer()


def test_a_sum_that_overflows_only_in_the_window_is_an_error(tmp_path):
    rows = events([0, 2], v=pa.array([6 * 10**37] * 2, pa.decimal128(38)))
    job = Job(tmp_path, HOP, rows, [], [("SUM", "v")])
    job.feed()
    with pytest.raises(TailraceError, match="overflows"):
        job.advance(times.END)


def test_a_watermark_costs_what_it_closes(tmp_path, monkeypatch):
    minute = 60_000_000
    minutes = np.random.default_rng(0).permutation(500_000)
    job = Job(tmp_path, Window(size_us=minute, slide_us=minute), events(minutes * minute), [], [])
    sorts = record_sorts(monkeypatch)
    for start in range(0, 500_000, MAX_BATCH_ROWS):
        job.feed(start, MAX_BATCH_ROWS)
    assert job.advance(minute) == [minute]
    assert len(sorts) < 100

    sorts.clear()
    assert (job.advance(2 * minute - 1), sorts) == ([], [])
    assert (len(job.advance(6 * minute)), sorts) == (5, [5])
    assert len(job.advance(times.END)) == 500_000 - 6
    assert len(sorts) < 20


@pytest.mark.parametrize(
    ("key_count", "pane_count", "windows_per_pane"),
    [(200_000, 1, 1), (1, 1, 200_000), (1, 200_000, 1), (400, 250, 251)],
)
def test_closing_much_at_once_takes_little_memory(
    key_count, pane_count, windows_per_pane, tmp_path, monkeypatch
):
    monkeypatch.setattr(window_aggregate, "PASS_ROWS", 10_000)
    panes, keys = np.divmod(np.arange(key_count * pane_count), key_count)
    window = Window(size_us=windows_per_pane, slide_us=1)
    limits = replace(DEFAULT_LIMITS, bucket_rows=2500, merge_step_bytes=300_000)
    job = Job(tmp_path, window, events(panes, k=keys), ["k"], COUNT_ALL, limits)
    job.feed()
    emitted = counted = 0
    tracemalloc.start()  # It sees NumPy's arrays, and every result row has its bounds in those.
    try:
        for rows in job.subtasks.members[0].on_watermark(times.END):
            emitted += rows.batch.num_rows
            counted += rows.batch["a0"].to_numpy().sum()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (emitted, counted) == (200_000, len(keys) * windows_per_pane)
    assert peak < 200_000 * 16
