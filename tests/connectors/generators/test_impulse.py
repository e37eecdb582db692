from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from tailrace.connectors import NoRows, OptionError, Table, TailraceError
from tailrace.connectors.api.registry import parse_options
from tailrace.connectors.generators import impulse
from tailrace.connectors.generators.impulse import ImpulseOptions, ImpulseSource

COLUMNS = pa.schema([("counter", pa.int64()), ("subtask_index", pa.int64())])


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0.0, since_1970=0.0)
    clocks = SimpleNamespace(monotonic=lambda: clock.seconds, time=lambda: clock.since_1970)
    monkeypatch.setattr(impulse, "time", clocks)
    return clock


def source(schema=COLUMNS, **options):
    return ImpulseSource(parse_options(ImpulseOptions, options), Table("ticks", schema, "/"))


def reader(ticks, split=None):
    return ticks.open(split or ticks.splits(None)[0], ticks.table.schema.names, ["timestamp"])


def counters(chunk):
    return chunk.batch.column(0).to_pylist()


def test_it_counts_to_message_count_and_ends():
    ticks = source(message_count="5")
    rows = reader(ticks)
    first = rows.poll(3)
    assert (counters(first), first.batch["subtask_index"].to_pylist()) == ([0, 1, 2], [0, 0, 0])
    assert counters(rows.poll(3)) == [3, 4]
    assert rows.poll(3) is NoRows.ENDED
    assert ticks.bounded
    assert not source().bounded
    assert reader(source(message_count="0")).poll(3) is NoRows.ENDED


def test_a_replay_is_identical_whatever_the_batches_and_the_clock(clock):
    [split] = source(event_rate="7").splits(None)
    rows = reader(source(event_rate="7"), split)
    clock.seconds += 100
    whole = rows.poll(100).batch

    pieces = []
    for size in (1, 33, 66):
        rows = reader(source(event_rate="7"), split)
        clock.seconds += 500
        pieces.append(rows.poll(size).batch)
        split = replace(split, position=rows.position())
    assert pa.concat_batches(pieces) == whole


def test_the_first_rows_make_up_for_the_time_that_starting_took(clock):
    ticks = source(event_rate="10")
    [split] = ticks.splits(None)
    clock.since_1970 = reader(ticks, split).poll(1).batch["timestamp"][0].value / 1e6 + 0.35
    assert counters(reader(ticks, split).poll(100)) == [0, 1, 2, 3]


def test_it_keeps_its_rate_and_resumes_without_a_burst(clock):
    ticks = source(event_rate="10")
    [split] = ticks.splits(None)
    rows = reader(ticks, split)
    assert counters(rows.poll(100)) == [0]
    assert rows.poll(100) is NoRows.CAUGHT_UP
    clock.seconds = 0.35
    assert counters(rows.poll(100)) == [1, 2, 3]
    assert rows.poll(100) is NoRows.CAUGHT_UP

    clock.seconds = 3600
    resumed = reader(ticks, replace(split, position=rows.position()))
    assert counters(resumed.poll(100)) == [4]


@pytest.mark.parametrize(
    ("options", "step"),
    [
        ({"event_time_interval": "2 seconds", "event_rate": "4"}, timedelta(seconds=2)),
        ({"event_time_interval": "1500"}, timedelta(microseconds=1500)),
        ({"event_time_interval": "0"}, timedelta()),
        ({"event_rate": "4"}, timedelta(milliseconds=250)),
        ({}, timedelta(microseconds=1)),
    ],
)
def test_times_step_from_the_start_time(clock, options, step):
    rows = reader(source(start_time="2025-01-01T02:00:00+02:00", **options))
    clock.seconds = 10
    times = rows.poll(3).batch["timestamp"].to_pylist()
    assert times == [datetime(2025, 1, 1) + n * step for n in range(3)]


def test_the_default_start_is_the_first_start():
    before = datetime.now(UTC)
    [first] = reader(source()).poll(1).batch["timestamp"].to_pylist()
    assert before <= first.replace(tzinfo=UTC) <= datetime.now(UTC)


def test_a_raised_message_count_goes_on_where_the_last_run_ended():
    ticks = source(message_count="2")
    [split] = ticks.splits(None)
    assert ticks.splits([split]) == []
    rows = reader(ticks, split)
    rows.poll(10)
    done = replace(split, position=rows.position(), finished=True)
    assert ticks.splits([done]) == []

    longer = source(message_count="4")
    [rest] = longer.splits([done])
    assert rest.id != done.id
    assert counters(reader(longer, rest).poll(10)) == [2, 3]
    assert longer.splits([done, rest]) == []


def test_columns_are_inferred_or_any_integer_subset():
    assert source(pa.schema([])).infer_schema() == COLUMNS
    narrow = pa.schema([pa.field("Counter", pa.uint8(), nullable=False)])
    rows = reader(source(narrow))
    batch = rows.poll(256).batch
    assert batch.schema.field(0) == narrow.field(0)
    assert batch["Counter"].to_pylist() == list(range(256))
    with pytest.raises(TailraceError, match="'Counter' is too narrow for 256"):
        rows.poll(1)


def test_rows_are_counted_and_described_with_no_columns():
    ticks = source()
    rows = ticks.open(ticks.splits(None)[0], [], [])
    rows.poll(10)
    chunk = rows.poll(5)
    assert (chunk.batch.num_rows, chunk.batch.num_columns) == (5, 0)
    positions, raw = chunk.describe(np.array([2]))
    assert (positions.to_pylist(), raw.to_pylist()) == (["impulse row 12"], ['{"counter":12}'])


def test_a_time_out_of_range_fails_instead_of_wrapping():
    with pytest.raises(TailraceError, match="past the year 9999"):
        reader(source(event_time_interval="100000 weeks")).poll(1000)


@pytest.mark.parametrize(
    ("column", "message"),
    [(("count", pa.int64()), "no column 'count'"), (("counter", pa.string()), "integer type")],
)
def test_other_columns_are_refused(column, message):
    with pytest.raises(OptionError, match=message):
        source(pa.schema([column]))


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("event_rate", "0"),
        ("event_rate", "nan"),
        ("message_count", "-1"),
        ("event_time_interval", "-5"),
        ("start_time", "1735689600"),
    ],
)
def test_bad_options_are_named(option, value):
    with pytest.raises(OptionError, match=f"Bad value for '{option}'"):
        source(**{option: value})
