import pyarrow as pa
import pytest

from support.connectors.file_reading import file_source, read_all
from tailrace.connectors import OptionError

UNSTRUCTURED = {"json.unstructured": "true"}


def test_each_record_is_kept_as_written(tmp_path):
    (tmp_path / "a.log").write_bytes(b'{"a": 1.10}\r\n\n[1]\n{"a":\n\xff\n"text"')
    run = read_all(file_source(tmp_path, options=UNSTRUCTURED))
    assert (run.values, run.bad_lines) == (['{"a": 1.10}', "[1]", '"text"'], [4, 5])


@pytest.mark.parametrize(
    ("columns", "format"),
    [({"line": pa.string()}, "json"), ({"value": pa.int64()}, "json"), (None, "csv")],
)
def test_other_columns_and_formats_are_refused(tmp_path, columns, format):
    with pytest.raises(OptionError, match=r"json\.unstructured"):
        file_source(tmp_path, columns, UNSTRUCTURED, format=format)


def test_a_query_takes_fields_out_of_the_value(workspace):
    workspace.write("in.json", '[{"a": {"b": 1}},\n {"a": {"b": 2}}]')
    sql = """
        CREATE TABLE raw (value TEXT) WITH (
          connector = 'filesystem', path = 'in.json', format = 'json', 'json.unstructured' = 'true'
        );
        SELECT json_extract_string(value, '$.a.b') AS b FROM raw
    """
    assert workspace.tailrace("run", "-e", sql).rows == [{"b": "1"}, {"b": "2"}]
