"""Options, and tables that exist already."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from support.connectors.lake import numbered
from tailrace.connectors import OptionError, RetryableError, TailraceError
from tailrace.connectors.testing import SCHEMA


def refusal(lake, schema=SCHEMA, **options):
    with pytest.raises(TailraceError) as raised:
        lake.sink(schema, **options).open(lake.scope, 0)
    assert not isinstance(raised.value, RetryableError)
    return str(raised.value)


def test_columns_are_matched_by_name_and_widened(lake):
    theirs = {
        "extra": pa.string(),
        "TS": pa.timestamp("us", "UTC"),
        "Zone": pa.string(),
        "price": pa.decimal128(12, 4),
        "point": pa.struct([("y", pa.float64()), ("z", pa.int32()), ("x", pa.int64())]),
    }
    lake.create(pa.schema([*theirs.items(), pa.field("id", pa.int64(), False)]), ["Zone"])
    point = pa.struct([("x", pa.int32()), ("y", pa.float32())])
    ours = {
        "id": pa.array([1, None], pa.uint32()),
        "zone": ["a", "b"],
        "point": pa.array([{"x": 1, "y": 0.5}] * 2, point),
        "price": [Decimal("1.25")] * 2,
        "ts": [datetime(2024, 1, 1)] * 2,
    }
    lake.write(pa.table(ours))
    assert lake.rows() == [
        {
            "extra": None,
            "TS": datetime(2024, 1, 1, tzinfo=UTC),
            "Zone": "a",
            "price": Decimal("1.25"),
            "point": {"y": 0.5, "z": None, "x": 1},
            "id": 1,
        }
    ]
    assert [file.parent.name for file in lake.files_on_disk()] == ["Zone=a"]
    assert lake.refused == [(None, "column 'id': the table does not allow NULL")]


def test_a_table_that_does_not_fit_is_refused_by_name(lake):
    strict = pa.struct([pa.field("a", pa.int32(), False)])
    columns = [pa.field("id", pa.int32(), False), ("text", pa.string()), ("strict", strict)]
    lake.create(pa.schema([*columns, ("price", pa.decimal128(9, 2))]), ["text"])
    fitting = {"id": pa.int32(), "text": pa.string()}
    for given, complaint in [
        (fitting | {"id": pa.int64()}, "'id' is of type int32, which cannot hold every int64"),
        (fitting | {"id": pa.uint32()}, "cannot hold every uint32"),
        (fitting | {"price": pa.decimal128(9, 3)}, "'price' is of type decimal"),
        (fitting | {"price": pa.int32()}, "cannot hold every int32"),
        (fitting | {"other": pa.int32()}, "no column 'other'. Its columns are: id, text"),
        (fitting | {"strict": pa.struct([("a", pa.int32())])}, "NOT NULL inside a column"),
        ({"text": pa.string()}, "requires the column 'id'"),
        ({"id": pa.int32()}, "partitioned by text, which this sink lacks"),
    ]:
        assert complaint in refusal(lake, pa.schema(given))
    by_id = {"partitioning.fields": "id"}
    assert "partitioned by text, not by id" in refusal(lake, pa.schema(fitting), **by_id)


def with_rule(key, value):
    return SCHEMA.set(0, SCHEMA.field(0).with_metadata({key: value}))


@pytest.mark.parametrize(
    ("schema", "settings", "named"),
    [
        (SCHEMA, {"delta.columnMapping.mode": "name"}, "column mapping"),
        (SCHEMA, {"delta.setTransactionRetentionDuration": "interval 1 day"}, "setTransaction"),
        (with_rule("delta.generationExpression", "length(text)"), {}, "generated column in 'id'"),
        (with_rule("delta.invariants", '{"expression":{"expression":"id>0"}}'), {}, "invariant"),
    ],
)
def test_delta_features_that_we_cannot_honour_are_named(delta, schema, settings, named):
    delta.create(schema, **settings)
    assert named in refusal(delta)


def test_an_unknown_delta_feature_is_named(delta):
    delta.create(SCHEMA)
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["clustering"]}
    log = Path(delta.location, "_delta_log", f"{1:020}.json")
    log.write_text(json.dumps({"protocol": protocol}))
    assert "the feature clustering" in refusal(delta)


def test_a_constraint_added_since_the_rows_were_written_stops_their_commit(delta):
    tickets = delta.stage(numbered(-1))
    delta.table().alter.add_constraint({"positive": "id > 0"})
    with pytest.raises(TailraceError, match="the CHECK constraint 'positive'"):
        delta.commit(tickets)
    delta.table().alter.drop_constraint("positive")
    delta.commit(tickets)
    assert delta.ids() == [-1]


def test_delta_features_that_an_append_need_not_mind(delta):
    features = ("appendOnly", "enableChangeDataFeed", "enableDeletionVectors")
    delta.create(SCHEMA, **{f"delta.{name}": "true" for name in features})
    delta.write(numbered(1))
    assert delta.ids() == [1]
    with pytest.raises(TailraceError, match="appendOnly"):
        delta.sink().remove_earlier_output(delta.restart(fresh=True))


def test_an_iceberg_tables_own_settings_are_followed(iceberg):
    settings = {"write.data.path": f"{iceberg.location}/elsewhere", "format-version": "1"}
    iceberg.create(SCHEMA, ["id"], **settings, **{"write.metadata.metrics.column.text": "none"})
    iceberg.table().update_spec().remove_field("id").commit()  # Version 1 keeps it, as void.
    iceberg.write(numbered(1))
    [task] = iceberg.table().scan().plan_files()
    assert "/elsewhere/" in task.file.file_path
    assert list(task.file.upper_bounds) == [1]
    assert iceberg.ids() == [1]


@pytest.mark.parametrize("path", ["a b#c?é", "50%"])
def test_an_odd_folder_name_is_only_a_name(lake, path):
    lake.options["path"] = path
    lake.write(numbered(1))
    assert {each.name for each in lake.folder.iterdir()} == {path, "state"}
    assert len(lake.files_on_disk()) == 1


def test_a_path_that_is_a_file_is_named(lake):
    (lake.folder / "the").write_text("")
    assert "the/lake" in refusal(lake)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ("nope", "no column 'nope'"),
        ("text, TEXT", "by 'text' twice"),
        ("text,", "no column ''"),
        ("day(text)", "cannot be partitioned by day"),
        ("bucket(0, id)", "not a partition field"),
        ("week(id)", "not a partition field"),
        ("x", "whose column holds double"),
    ],
)
def test_bad_partitioning_is_a_compile_error(lake, fields, complaint):
    with pytest.raises(OptionError, match=complaint):
        lake.sink(SCHEMA.append(pa.field("x", pa.float64())), **{"partitioning.fields": fields})


@pytest.mark.parametrize(
    ("lake", "options", "complaint"),
    [
        ("delta", {"partitioning.fields": "bucket(4, id)"}, "partitioned by columns"),
        ("delta", {"partitioning.fields": "id, text"}, "needs a column"),
        ("delta", {"path": "a%20b"}, "'%20'"),
        ("delta", {"format": "json"}, "parquet"),
        ("iceberg", {"path": "s3://bucket/lake"}, "name a catalog"),
        ("iceberg", {"catalog.type": "rest"}, "needs catalog.rest.url"),
        ("iceberg", {"catalog.uri": "thrift://127.0.0.1"}, "starts with"),
        ("iceberg", {"table_name": "../up"}, "cannot name"),
        ("iceberg", {"namespace": ".."}, "cannot name"),
        ("delta", {"path": "ftp://127.0.0.1/lake"}, "local folder or an s3://"),
    ],
    indirect=["lake"],
)
def test_bad_options_are_compile_errors(lake, options, complaint):
    with pytest.raises(OptionError, match=complaint):
        lake.sink(**options)
