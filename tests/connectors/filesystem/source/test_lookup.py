import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.connectors.file_reading import change_source, event, file_source
from tailrace.connectors import TailraceError

COLUMNS = {"id": pa.int64(), "name": pa.string()}


def names(lookup, *ids):
    found = lookup.fetch(pa.record_batch({"id": pa.array(ids, pa.int64())}))
    assert found.schema.names == ["name"]
    return sorted(found["name"].to_pylist())


def by_id(source):
    assert source.supports_lookup
    return source.open_lookup(["id"], ["name"])


def test_every_row_of_a_key_is_found_in_any_file(tmp_path):
    (tmp_path / "a.csv").write_text("id,name\n1,a\n2,b\n,none\n")
    (tmp_path / "b.csv").write_text("name,id\nc,1\nd,3\n")
    lookup = by_id(file_source(tmp_path, COLUMNS))
    assert names(lookup, 3, 1, 9) == ["a", "c", "d"]
    assert names(lookup, 9) == names(lookup) == []


def test_a_key_may_have_several_columns(tmp_path):
    pq.write_table(pa.table({"id": [1, 1, 2], "name": ["a", "b", "a"]}), tmp_path / "a.parquet")
    source, keys = file_source(tmp_path), pa.record_batch({"name": ["a"], "id": [1]})
    assert source.open_lookup(["name", "id"], ["id"]).fetch(keys).to_pylist() == [{"id": 1}]
    assert source.open_lookup(["name", "id"], []).fetch(keys).num_rows == 1


@pytest.mark.parametrize(("interval", "expected"), [("0s", "new"), ("1 hour", "old")])
def test_changed_files_are_read_again_once_the_interval_is_over(tmp_path, interval, expected):
    (tmp_path / "a.csv").write_text("id,name\n1,old\n")
    lookup = by_id(file_source(tmp_path, COLUMNS, {"lookup.refresh_interval": interval}))
    assert names(lookup, 1) == ["old"]
    (tmp_path / "a.csv").write_text("id,name\n1,new\n")
    assert names(lookup, 1) == [expected]


@pytest.mark.parametrize(("line", "reason"), [("x,b", 'cannot read "x"'), (",b", "PRIMARY KEY")])
def test_a_bad_row_is_named(tmp_path, line, reason):
    (tmp_path / "a.csv").write_text(f"id,name\n1,a\n{line}\n")
    with pytest.raises(TailraceError, match=f"a.csv line 3: .*{reason}"):
        names(by_id(file_source(tmp_path, COLUMNS, primary_key=("id",))), 1)


def test_missing_files_are_an_error_unless_they_are_watched_for(tmp_path):
    with pytest.raises(TailraceError, match="no files"):
        names(by_id(file_source(tmp_path, COLUMNS)), 1)
    assert names(by_id(change_source(tmp_path, COLUMNS, watch="true")), 1) == []


@pytest.mark.parametrize("primary_key", [(), ("id",)])
def test_changes_are_applied_first(tmp_path, primary_key):
    a, b, c = {"id": 1, "name": "a"}, {"id": 1, "name": "b"}, {"id": 2, "name": "c"}
    lines = [event("c", None, a), event("c", None, c), event("u", a, b), event("d", c)]
    (tmp_path / "a.json").write_text("".join(lines))
    assert names(by_id(change_source(tmp_path, COLUMNS, primary_key)), 1, 2) == ["b"]
