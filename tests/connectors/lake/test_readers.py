"""What others make of a table's folder."""

import pyarrow as pa
import pytest

import tailrace
from support.connectors.lake import DeltaLake
from tailrace.connectors.testing import SCHEMA

ROWS = pa.table({"id": [1, 2, 3], "text": ["t1", None, "a/b %20"]})


def test_the_change_data_feed_can_be_read_past_an_overwrite(tmp_path):
    lake = DeltaLake(tmp_path)
    lake.create(SCHEMA, ["text"], **{"delta.enableChangeDataFeed": "true"})
    lake.write(ROWS)
    lake.sink().remove_earlier_output(lake.restart(fresh=True))
    changes = pa.table(lake.table().load_cdf(0)).to_pylist()
    assert lake.ids() == []
    assert {(row["_change_type"], row["id"], row["text"]) for row in changes} == {
        (kind, row["id"], row["text"]) for kind in ("insert", "delete") for row in ROWS.to_pylist()
    }


@pytest.mark.parametrize("below", ["", "/**/*.parquet", "/**/text=t1", "/.."])
def test_a_table_is_not_read_as_plain_files(lake, below):
    lake.write(ROWS, **{"partitioning.fields": "text"})
    table = f"CREATE TABLE t WITH (connector = 'filesystem', path = '{lake.location}{below}')"
    with pytest.raises(tailrace.TailraceError, match=f"(?i)belong to the {lake.name} table"):
        tailrace.query(f"{table}; SELECT * FROM t")
    one = lake.files_on_disk()[0]
    assert len(tailrace.query(f"SELECT id FROM '{one}'")) == 1
