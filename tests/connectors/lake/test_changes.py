"""New columns, the check before an update, keys, and commits that the table loses."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import fsspec
import pyarrow as pa
import pytest

from support.connectors.lake import LAKES, numbered
from support.processes import released
from tailrace.compiler import CompileError, compile_sql
from tailrace.connectors import TailraceError
from tailrace.connectors.testing import SCHEMA

NOON = datetime(2024, 1, 1, 12)


def wide(*ids):
    rows = numbered(*ids).append_column("tier", [["gold"] * len(ids)])
    return rows.append_column("at", [[NOON] * len(ids)])


def by_id(lake, *columns):
    return {row["id"]: tuple(row[name] for name in columns) for row in lake.rows()}


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_racing_writers_add_columns_around_a_pending_commit_and_a_rollback(lake):
    pending = lake.stage(numbered(0), **{"partitioning.fields": "text"})
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda number: lake.write(wide(number), writer=number), (1, 2, 3)))
    lake.commit(pending)
    lake.write(numbered(4))
    old, new = (None, None), ("gold", NOON)
    assert by_id(lake, "tier", "at") == {0: old, 1: new, 2: new, 3: new, 4: old}


@pytest.mark.slow
def test_structs_gain_members_but_not_in_a_map(lake):
    def rows(key, member):
        return pa.table({"id": [key], "s": [member], "l": [[{"inner": member}]]})

    def with_map(member):
        kind = pa.map_(pa.string(), pa.scalar(member).type)
        return pa.table({"id": [3], "m": pa.array([[("k", member)]], kind)})

    lake.write(rows(1, {"a": 1}))
    lake.write(rows(2, {"a": 2, "b": "new"}))
    old, new = {"a": 1, "b": None}, {"a": 2, "b": "new"}
    assert by_id(lake, "s", "l") == {1: (old, [{"inner": old}]), 2: (new, [{"inner": new}])}
    lake.write(with_map({"a": 1}))
    with pytest.raises(TailraceError, match="has no member 'b'"):
        lake.write(with_map(new))


def test_another_table_gains_a_column_only_when_the_option_says_so(lake):
    lake.create(SCHEMA)
    lake.write(numbered(1))
    with pytest.raises(TailraceError, match="schema_evolution = 'add_columns'"):
        lake.write(wide(2))
    lake.write(wide(2), schema_evolution="add_columns")
    assert by_id(lake, "tier") == {1: (None,), 2: ("gold",)}


def test_a_check_raises_what_a_start_would_and_changes_nothing(lake):
    lake.sink().check()
    assert not files_in(lake.folder)
    lake.write(numbered(1))
    before, wider = files_in(lake.folder), wide(1).schema
    lake.sink(wider).check()
    for schema, options, complaint in [
        (wider, {"schema_evolution": "none"}, "no column 'tier'"),
        (wider, {"partitioning.fields": "tier"}, "partitioned by nothing"),
        (wider.set(2, pa.field("tier", pa.string(), False)), {}, "without NOT NULL"),
        (wider.set(0, pa.field("id", pa.string())), {}, "cannot hold every string"),
        (wider, {"path": f"{lake.files_on_disk()[0]}/below"}, "below"),
    ]:
        sink = lake.sink(schema, **options)
        with pytest.raises(TailraceError, match=complaint):
            sink.check()
        with pytest.raises(TailraceError, match=complaint):
            sink.open(lake.scope, 0)
    assert files_in(lake.folder) == before


def test_a_check_makes_no_tables_in_an_empty_catalog(iceberg):
    (catalog := iceberg.folder / "catalog.db").touch()
    iceberg.sink(**{"catalog.uri": f"sqlite:///{catalog}"}).check()
    assert files_in(iceberg.folder) == {catalog: b""}


def test_rolled_back_rows_come_back_once_and_others_do_not(lake):
    lake.write(numbered(1), **{"partitioning.fields": "text"})
    first = lake.version()
    lake.write(pa.table({"id": [2, 3], "text": ["a/b %20", None]}))
    lake.append(numbered(9))
    lake.table().delete("id = 1")
    pending = lake.stage(numbered(4))
    lake.roll_back(first)
    lake.commit(pending)
    assert lake.ids() == [1, 2, 3, 4]
    assert lake.read("text = 'a/b %20'")["id"].to_pylist() == [2]
    lake.roll_back(first)
    for _ in range(2):
        lake.stage(numbered())
        assert lake.ids() == [1, 2, 3, 4]


@pytest.mark.parametrize("way", ["option", "rewind"])
def test_rolled_back_rows_can_be_given_up(lake, way):
    lake.write(numbered(1))
    first = lake.version()
    lake.write(numbered(2))
    lake.roll_back(first)
    if way == "rewind":
        lake.restart(fresh=True)
    else:
        lake.options["on_rollback"] = "ignore"
    lake.write(numbered(3))
    lake.options.pop("on_rollback", None)
    lake.write(numbered(4))
    assert lake.ids() == [1, 3, 4]


def test_rolled_back_rows_that_were_cleaned_up_are_named(lake):
    lake.write(numbered(1))
    first = lake.version()
    lake.write(numbered(2))
    second = lake.version()
    lake.roll_back(first)
    if lake.name == "iceberg":
        lake.table().maintenance.expire_snapshots().by_id(second).commit()
    else:
        lake.compact_and_clean()
    with pytest.raises(TailraceError, match=r"a rollback .* on_rollback = 'ignore'"):
        lake.write(numbered(3))


def test_a_commit_that_another_writer_overwrote_on_s3_is_made_again(delta, s3_bucket):
    def overwrite_the_last_commit():
        entry = f"{delta.location}/_delta_log/{delta.version():020}.json"
        with fsspec.open(entry, "w", skip_instance_cache=True) as file:
            json.dump({"commitInfo": {"operation": "OPTIMIZE", "timestamp": 1}}, file)

    delta.move_to(s3_bucket)
    sink = delta.sink()
    writer = sink.open(delta.scope, 0)
    for number in (1, 2):
        writer.write(numbered(number).to_batches()[0])
        sink.commit(*writer.prepare(number))
        overwrite_the_last_commit()
    assert delta.ids() == [1]
    delta.restart()
    for number in (3, 4):
        delta.write(numbered(number))
    assert delta.ids() == [1, 2, 3, 4]


def test_young_snapshots_stay_however_many_there_are(iceberg):
    iceberg.write(numbered(0))
    settings = {"tailrace.snapshots-to-keep": "1"}
    iceberg.table().transaction().set_properties(settings).commit_transaction()
    for number in range(1, 4):
        iceberg.write(numbered(number))
    assert iceberg.commit_count() == 4


def compiled(query, folder, name="delta"):
    script = f"""CREATE TABLE t (id INT, v TEXT, ts TIMESTAMP, WATERMARK FOR ts AS ts)
          WITH (connector = 'filesystem', path = 'in.json');
        CREATE TABLE changes (id INT PRIMARY KEY, v TEXT, ts TIMESTAMP)
          WITH (connector = 'filesystem', path = 'in.json', format = 'debezium_json');
        CREATE TABLE out (id BIGINT, ts TIMESTAMPTZ, v TEXT, PRIMARY KEY (id, ts))
          WITH (connector = '{name}', path = 'out');
        INSERT INTO out {query}"""
    return compile_sql(script, filename="job.sql", base_folder=str(folder), variables={})


HOURS = "FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR)) GROUP BY window_start"
FIRST = "SELECT id, ts, v FROM t QUALIFY row_number() OVER (PARTITION BY id ORDER BY ts)"


@pytest.mark.parametrize(
    ("query", "is_unique"),
    [
        ("SELECT id, ts, v FROM t", False),
        ("SELECT DISTINCT id, ts, 'x' FROM t", True),
        ("SELECT DISTINCT id, ts, v FROM t", False),
        (f"SELECT id, window_start, max(v) {HOURS}, window_end, id", True),
        (f"SELECT id % 2, window_start, max(v) {HOURS}, window_end, id", False),
        (f"SELECT id, window_start, v {HOURS}, window_end, id, v", False),
        (f"{FIRST} = 1", True),
        (f"{FIRST} <= 2", False),
        (f"{FIRST} = 1; INSERT INTO out {FIRST} = 1", False),
    ],
)
def test_a_key_needs_a_query_that_gives_it_once(query, is_unique, tmp_path):
    if is_unique:
        assert compiled(query, tmp_path)
    else:
        with pytest.raises(CompileError, match="cannot enforce its PRIMARY KEY"):
            compiled(query, tmp_path)


def test_no_window_is_advised_for_a_mirror(tmp_path):
    with pytest.raises(CompileError, match="takes only new rows") as refusal:
        compiled("SELECT id, ts, v FROM changes", tmp_path, "iceberg")
    assert "window" not in str(refusal.value)


def write_job(workspace, name, columns):
    workspace.write(
        "job.sql",
        f"""CREATE TABLE t (id INT, tier TEXT) WITH (connector = 'filesystem', path = 'in.json');
        CREATE TABLE rows WITH (connector = '{name}', path = 'the/lake');
        INSERT INTO rows SELECT {columns} FROM t""",
    )


def test_a_query_gains_a_column_and_a_refused_overwrite_keeps_the_state(workspace):
    delta = LAKES["delta"](workspace.folder)
    workspace.write_rows("in.json", [{"id": 1}])
    write_job(workspace, "delta", "id")
    workspace.run()
    delta.append(pa.table({"id": pa.array([9], pa.int32())}))
    delta.compact_and_clean()
    assert "cannot be told" in workspace.run("--fresh", "--overwrite", expect=1).stderr
    workspace.append_rows("in.json", [{"id": 2, "tier": "gold"}])
    write_job(workspace, "delta", "id, tier")
    workspace.run()
    assert delta.ids() == [1, 2, 9]
    assert by_id(delta, "tier") == {1: (None,), 2: ("gold",), 9: (None,)}


@pytest.mark.soak
def test_an_iceberg_table_of_the_released_version_is_known_and_restored(workspace):
    iceberg, versions = LAKES["iceberg"](workspace.folder), []
    write_job(workspace, "iceberg", "id")
    for number in (1, 2):
        workspace.append_rows("in.json", [{"id": number}])
        released.run(workspace)
        versions.append(iceberg.version())
    iceberg.roll_back(versions[0])
    workspace.append_rows("in.json", [{"id": 3, "tier": "gold"}])
    write_job(workspace, "iceberg", "id, tier")
    workspace.run()
    assert by_id(iceberg, "tier") == {1: (None,), 2: (None,), 3: ("gold",)}
