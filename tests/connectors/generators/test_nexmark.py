from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from support.connectors.file_reading import read_all
from tailrace.connectors import Chunk, NoRows, OptionError, Table
from tailrace.connectors.api.registry import parse_options
from tailrace.connectors.generators.nexmark import NexmarkOptions, NexmarkSource


def nexmark(columns=None, **written):
    options = parse_options(NexmarkOptions, {key: str(value) for key, value in written.items()})
    inferred = NexmarkSource(options, Table("t", pa.schema([]), "/")).infer_schema()
    return NexmarkSource(options, Table("t", pa.schema(columns) if columns else inferred, "/"))


def table_of(**options):
    source = nexmark(splits=1, **options)
    reader = source.open(source.splits(None)[0], source.table.schema.names, [])
    return reader.poll(1_000_000).batch


def test_rows_do_not_depend_on_batches_splits_or_restores():
    whole = read_all(nexmark(event_count=333, splits=1), metadata=["timestamp"]).rows
    pieces = read_all(nexmark(event_count=120, splits=3), 17, metadata=["timestamp"])
    assert len(pieces.rows) == 120
    pieces.resume(nexmark(event_count=333, splits=3), 29, metadata=["timestamp"])
    assert sorted(map(repr, pieces.rows)) == sorted(map(repr, whole))
    assert nexmark(event_count=333, splits=3).splits(pieces.splits) == []


@pytest.mark.parametrize(("kind", "count"), [("person", 21), ("auction", 61), ("bid", 920)])
def test_flat_tables_are_the_kinds_of_one_stream(kind, count):
    flat = table_of(kind=kind, event_count=1002)
    nested = table_of(event_count=1002)[kind].drop_null()
    assert flat.num_rows == count
    assert flat.columns == nested.flatten()
    assert [
        name.replace("date_time", "datetime") for name in flat.schema.names
    ] == nested.type.names


def test_the_seed_and_the_events_number_fix_its_values():
    [bid] = table_of(kind="bid", event_count=5).select(["auction", "price"]).to_pylist()
    assert bid == {"auction": 1000, "price": 770}
    assert table_of(kind="bid", event_count=5, seed=1)["price"][0].as_py() != bid["price"]


def test_bids_mostly_name_auctions_that_exist_and_some_are_hot():
    auctions, bids = (table_of(kind=kind, event_count=50_000) for kind in ("auction", "bid"))
    assert auctions["id"].to_pylist() == list(range(1000, 4000))
    assert pc.all(pc.greater(auctions["expires"], auctions["date_time"])).as_py()
    assert pc.mean(pc.is_in(bids["auction"], auctions["id"])).as_py() > 0.99
    assert (bids["auction"].to_numpy() % 100 == 0).mean() == pytest.approx(0.5, abs=0.02)
    assert bids["date_time"][-1].as_py() == datetime(2025, 1, 1, 0, 0, 4, 999_000)


def test_the_rate_paces_the_rows_and_the_runtime_ends_them():
    source = nexmark(event_rate=0.1, splits=2)
    first, second = (source.open(split, [], []) for split in source.splits(None))
    assert not source.bounded
    assert isinstance(chunk := first.poll(100), Chunk)
    assert (chunk.record_count, first.poll(100), second.poll(100)) == (1, *[NoRows.CAUGHT_UP] * 2)
    assert nexmark(event_rate=50, runtime=3).options.row_count == 150


def test_a_table_may_declare_some_of_a_structs_fields():
    declared = {"Bid": pa.struct([("PRICE", pa.int64())])}
    prices = table_of(columns=declared, event_count=60)["Bid"].flatten()
    assert prices[0].drop_null() == table_of(kind="bid", event_count=60)["price"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"columns": {"price": pa.int64()}}, "It has: person, auction, bid"),
        ({"columns": {"price": pa.int32()}, "kind": "bid"}, "must be a BIGINT"),
        ({"columns": {"bid": pa.struct([("cost", pa.int64())])}}, "no column 'bid.cost'"),
        ({"runtime": 1, "event_count": 1}, "not both"),
    ],
)
def test_mistakes_are_named(options, complaint):
    with pytest.raises(OptionError, match=complaint):
        nexmark(**options)


@pytest.mark.parametrize(
    ("columns", "options", "price", "parallelism"),
    [
        ("", "", "bid.price", 1),
        ("(WATERMARK FOR date_time AS date_time)", ", kind = 'bid'", "price", 3),
    ],
)
def test_windows_over_the_stream(workspace, columns, options, price, parallelism):
    sql = f"""
        CREATE TABLE events {columns} WITH (connector = 'nexmark', runtime = '3'{options});
        SELECT count({price}) AS bids, max({price}) AS top FROM events
        GROUP BY tumble(INTERVAL '1 second')
    """
    rows = workspace.tailrace("run", "-e", sql, "--parallelism", parallelism).rows
    tops = table_of(kind="bid", runtime=3)["price"].to_numpy().reshape(3, -1).max(axis=1)
    assert sorted((row["bids"], row["top"]) for row in rows) == [
        (9200, top) for top in sorted(tops)
    ]
