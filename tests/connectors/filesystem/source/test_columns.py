"""Files whose columns differ, and columns to which a sample gives no type."""

import json
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tailrace
from support.connectors.file_reading import file_source, read_all
from tailrace.connectors import TailraceError
from tailrace.connectors.filesystem.source import inferred_columns

TIERS = {"id": pa.int64(), "tier": pa.string()}
FORMATS = ["csv", "json", "parquet"]


@pytest.fixture
def write(tmp_path):
    def write(name, *rows):
        path = tmp_path / name
        if name.endswith("parquet"):
            pq.write_table(pa.Table.from_pylist(list(rows)), path)
        elif name.endswith("avro"):
            kinds = {int: "long", str: "string"}
            fields = [{"name": key, "type": kinds[type(value)]} for key, value in rows[0].items()]
            with path.open("wb") as file:
                fastavro.writer(file, {"type": "record", "name": "r", "fields": fields}, rows)
        elif name.endswith("json"):
            path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        else:
            lines = [rows[0], *(["" if v is None else v for v in row.values()] for row in rows)]
            path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))

    return write


@pytest.fixture
def query(tmp_path):
    def query(sql):
        script = f"CREATE TABLE t WITH (connector = 'filesystem', path = '{tmp_path}'); {sql}"
        return [tuple(row.values()) for row in tailrace.query(script, parallelism=1).to_pylist()]

    return query


@pytest.mark.parametrize("columns", [TIERS, None], ids=["declared", "inferred"])
@pytest.mark.parametrize("extension", FORMATS)
def test_a_column_is_null_for_the_files_that_lack_it(write, tmp_path, extension, columns):
    for number in range(12):
        write(f"{number}.{extension}", {"id": number} | ({"tier": "gold"} if number == 10 else {}))
    source = file_source(tmp_path, columns)
    write(f"12.{extension}", {"id": 12})
    assert read_all(source).rows == [(n, "gold" if n == 10 else None) for n in range(13)]


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_a_misspelt_or_renamed_column_is_not_taken_for_a_missing_one(write, tmp_path, extension):
    write(f"1.{extension}", {"id": 1, "tiers": "gold"})
    for _ in ("no file has it", "another has it"):
        with pytest.raises(TailraceError, match=r"Did you mean 'tiers'\?.*allow_missing_columns"):
            read_all(file_source(tmp_path, TIERS))
        write(f"2.{extension}", {"id": 2, "tier": "tin"})
    allowed = file_source(tmp_path, TIERS, allow_missing_columns="true")
    assert read_all(allowed).rows == [(1, None), (2, "tin")]


def test_a_parquet_struct_may_gain_a_member(write, tmp_path):
    write("1.parquet", {"s": {"a": 1, "b": None}})
    write("2.parquet", {"s": {"b": 2.5, "c": "x"}})
    expected = [{"a": 1, "b": None, "c": None}, {"a": None, "b": 2.5, "c": "x"}]
    assert read_all(file_source(tmp_path)).values == expected
    members = {"a": pa.int64(), "b": pa.float64(), "c": pa.string()}
    assert read_all(file_source(tmp_path, {"s": pa.struct(members)})).values == expected
    with pytest.raises(TailraceError, match=r'no column "s\.typo"'):
        read_all(file_source(tmp_path, {"s": pa.struct(members | {"typo": pa.int64()})}))


@pytest.mark.parametrize("extension", FORMATS)
def test_a_column_that_is_null_in_the_first_files_takes_its_type_from_others(
    write, query, extension
):
    for number in range(10):
        write(f"{number}.{extension}", {"id": number, "fee": None})
    write(f"10.{extension}", {"id": 10, "fee": 9.5}, {"id": 11, "fee": 10.25})
    assert query("SELECT max(fee) FROM t") == [(10.25,)]


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (pa.array([1], pa.int8()), pa.array([2**40])),
        (pa.array([1]), pa.array([1.5])),
        (pa.array([0.5], pa.float32()), pa.array([0.1])),
        (pa.array([0.5], pa.float32()), pa.array([2**24 + 1], pa.int32())),
        (pa.array([Decimal("1.5")]), pa.array([Decimal("1.255")])),
    ],
)
def test_a_parquet_type_that_widens_is_widened_or_else_refused(tmp_path, narrow, wide):
    for number in range(10):
        pq.write_table(pa.table({"v": narrow}), tmp_path / f"{number}.parquet")
    too_early = file_source(tmp_path)
    pq.write_table(pa.table({"v": wide}), tmp_path / "10.parquet")
    assert read_all(file_source(tmp_path)).values[-1] == wide[0].as_py()
    [(_, _, reason)] = read_all(too_early).bad
    assert "declare the table's columns" in reason


@pytest.mark.parametrize("fees", [[None, None], [9.5, 10.25, "free"]], ids=["null", "mixed"])
@pytest.mark.parametrize("extension", ["csv", "json"])
def test_a_column_with_no_one_type_is_read_but_not_put_in_order(write, query, extension, fees):
    write(f"a.{extension}", *({"id": 1, "fee": fee} for fee in fees))
    with pytest.raises(TailraceError, match="type of 'fee' could not be inferred"):
        query("SELECT max(fee) FROM t")
    top = fees[1]
    assert query("SELECT max(TRY_CAST(fee AS DOUBLE)), count(fee) FROM t") == [
        (top, 3 if top else 0)
    ]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM t ORDER BY fee LIMIT 1",
        "SELECT fee, count(*) FROM t GROUP BY fee ORDER BY 1",
        "SELECT id FROM t WHERE coalesce(fee, '0') > '9'",
        "SELECT arg_max(id, fee) FROM t",
        "SELECT max(o.fee) FROM t",
        "SELECT max(f) FROM (SELECT o.fee AS f FROM t)",
        "SELECT max(fee) FROM (SELECT name AS fee FROM t UNION ALL SELECT fee FROM t)",
        "SELECT max(f) FROM (SELECT coalesce(fee, '0') AS f FROM t)",
        "SELECT max(f) FROM (SELECT any_value(fee) AS f FROM t GROUP BY id)",
        "WITH c AS (SELECT any_value(fee) f FROM t GROUP BY id) SELECT max(a.f) FROM c a, c b",
        "SELECT max(f) FROM (SELECT lag(fee) OVER (PARTITION BY id ORDER BY name) AS f FROM t)",
        "SELECT max(f) FROM (SELECT unnest([fee, name]) AS f FROM t)",
        "SELECT max(fee) OVER (PARTITION BY id) FROM t",
        "SELECT (SELECT b.fee FROM t b WHERE b.id = a.id) AS f FROM t a ORDER BY f",
        "SELECT trim(fee) AS f FROM t ORDER BY f",
        "SELECT min(b.fee) FROM t a JOIN t b USING (id)",
        "SELECT * FROM t QUALIFY row_number() OVER (PARTITION BY id ORDER BY fee DESC) = 1",
    ],
)
def test_every_way_to_order_such_a_column_is_refused(write, query, sql):
    for number, fee in enumerate([9.5, "free"]):
        write(f"{number}.parquet", {"id": 1, "name": "a", "fee": fee, "o": {"fee": fee}})
    with pytest.raises(TailraceError, match="fee' could not be inferred"):
        query(sql)


def test_such_a_column_is_matched_grouped_and_ordered_once_cast(write, query):
    write("a.json", {"id": "9"}, {"id": "10"}, {"id": "10"})
    assert query(
        "SELECT a.id, count(*) FROM t a JOIN (SELECT DISTINCT trim(id) AS id FROM t) b USING (id) "
        "WHERE a.id IN ('9', '10') GROUP BY a.id HAVING count(a.id) > 0 ORDER BY CAST(a.id AS TEXT)"
    ) == [("10", 2), ("9", 1)]


@pytest.mark.parametrize(
    "text", ["Name, first;kg\nDoe, J;1\nRoe, K;2\n", "Report, March\nid;kg\n1;1,5\n2;2,5\n"]
)
def test_a_delimiter_in_doubt_is_not_guessed(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(TailraceError, match=r"could be ',' or ';'.*csv\.delimiter"):
        file_source(tmp_path)
    assert file_source(tmp_path, options={"csv.delimiter": ";"}).table.schema.names[1] == "kg"


def test_numbers_in_json_strings_are_put_in_order_only_if_text_has_the_same_one(write, query):
    write("a.json", {"id": "101", "price": "9.50"}, {"id": "102", "price": "10.50"})
    assert query("SELECT max(id) FROM t") == [("102",)]
    with pytest.raises(TailraceError, match="'price' could not be inferred"):
        query("SELECT max(price) FROM t")


@pytest.mark.parametrize(
    ("text", "line"), [("id,kg\n{}Total,9\n", 5), ("id,kg\n,in kg\n{}", 2)], ids=["totals", "units"]
)
def test_a_row_of_labels_is_bad_and_makes_no_column_text(tmp_path, text, line):
    (tmp_path / "a.csv").write_text(text.format("1,2\n2,3\n3,4\n"))
    run = read_all(file_source(tmp_path))
    assert (run.rows, run.bad_lines) == ([(1, 2), (2, 3), (3, 4)], [line])


def test_text_with_a_few_numbers_and_codes_are_put_in_order(write, query):
    rows = [("1984", "01234"), ("Emma", "12345"), ("Kim", "99999")]
    write("a.csv", *({"title": title, "zip": code} for title, code in rows))
    assert query("SELECT max(title), min(zip) FROM t") == [("Kim", "01234")]


def test_an_object_whose_keys_are_data_is_a_map(write, query, tmp_path):
    for number in range(1, 11):
        write(f"{number}.json", {"id": number, "stock": {f"sku{number}": number}})
    found = query("SELECT id, to_json(stock) ->> ('sku' || id), stock.sku1 FROM t")
    assert sorted(found) == [(n, str(n), 1 if n == 1 else None) for n in range(1, 11)]
    source = file_source(tmp_path)
    write("11.json", {"id": 11, "stock": {"new": 7}})
    assert read_all(source).rows[-1] == (11, [("new", 7)])


@pytest.mark.parametrize(
    ("late", "refused", "fine"),
    [
        ({"extra": 1}, "SELECT * FROM t", "SELECT id, o FROM t"),
        ({"o": {"a": 1, "extra": 2}}, "SELECT to_json(o) FROM t", "SELECT id, o.a FROM t"),
    ],
)
def test_a_key_beyond_the_sample_is_refused_where_it_would_show(
    write, query, monkeypatch, late, refused, fine
):
    monkeypatch.setattr(inferred_columns, "SAMPLED_BYTES", 99)
    usual = {"id": 1, "o": {"a": 1}}
    write("a.json", *[usual] * 9, usual | late, *[usual] * 9)
    with pytest.raises(
        TailraceError, match=r'line 10: the key "(o\.)?extra" was not in the sample'
    ):
        query(refused)
    assert len(query(fine)) == 19


@pytest.mark.parametrize("extension", [*FORMATS, "avro"])
def test_a_star_refuses_a_column_in_a_file_that_was_not_sampled(
    write, query, monkeypatch, extension
):
    monkeypatch.setattr(inferred_columns, "spread_over", lambda *_: [])
    for number in range(9):
        write(f"{number}.{extension}", {"id": number} | ({"tier": "gold"} if number == 8 else {}))
    with pytest.raises(TailraceError, match='"tier" was not in the sample'):
        query("SELECT * FROM t")


def test_a_key_that_a_large_file_gains_is_found_at_its_end(write, tmp_path, monkeypatch):
    monkeypatch.setattr(inferred_columns, "SAMPLED_BYTES", 99)
    write("a.json", *[{"id": 1}] * 9000, {"id": 2, "tier": "gold"})
    assert read_all(file_source(tmp_path)).rows[-1] == (2, "gold")


@pytest.mark.parametrize("extension", ["csv", pytest.param("parquet", marks=pytest.mark.soak)])
def test_a_later_run_names_a_new_column_and_reads_it_once_declared(
    workspace, write, tmp_path, extension
):
    script = (
        f"CREATE TABLE t {{}} WITH (connector = 'filesystem', path = '{tmp_path}/*.{extension}');"
        "CREATE TABLE o WITH (connector = 'filesystem', path = 'out', format = 'json');"
        "INSERT INTO o SELECT * FROM t"
    )
    write(f"1.{extension}", {"id": 1})
    workspace.write("job.sql", script.format(""))
    workspace.tailrace("run", "job.sql")
    write(f"2.{extension}", {"id": 2, "tier": "gold"})
    assert 'column "tier"' in workspace.tailrace("run", "job.sql").stderr
    write(f"3.{extension}", {"id": 3, "tier": "gold"})
    workspace.write("job.sql", script.format("(id BIGINT, tier TEXT)"))
    workspace.tailrace("run", "job.sql")
    written = sorted(path.read_text() for path in (workspace / "out").glob("*.json"))
    assert written == ['{"id":1}\n', '{"id":2}\n', '{"id":3,"tier":"gold"}\n']
