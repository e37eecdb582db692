"""What a query of state may do, and what becomes of one while files go or are damaged."""

import contextlib
import json
import os
import re
from types import SimpleNamespace

import pytest

from support.workspace import TAILRACE, is_alive, open_workspace, wait_until
from tailrace.controller.checkpoints import inspection
from tailrace.controller.checkpoints.inspection import Question, inspect_state
from tailrace.controller.checkpoints.state_folder import StateFolder
from tailrace.dataflow.errors import NotFoundError, TailraceError, UsageError
from tailrace.dataflow.messages.inspection import rows_in
from tailrace.dataflow.storage import paths
from tailrace.dataflow.storage.folder import Folder
from tailrace.worker.inspection import answers
from tailrace.worker.inspection.database import Database
from tailrace.worker.inspection.tables import Stored

pytestmark = pytest.mark.xdist_group("queries of state")

JOB = """
CREATE TABLE t (k TEXT, v INT) WITH (connector = 'filesystem', path = 'in', format = 'json');
CREATE TABLE out WITH (connector = 'blackhole');
INSERT INTO out SELECT k, sum(v) AS total FROM t GROUP BY k;
"""
TOTALS = "SELECT * FROM group_aggregate_1 ORDER BY k"
FIRST_TOTALS = [{"k": "a", "total": 4}, {"k": "b", "total": 2}]


@contextlib.contextmanager
def finished_job(path):
    with open_workspace(path) as workspace:
        workspace.write("job.sql", JOB)
        workspace.write_rows("in/1.json", [{"k": k, "v": v} for v, k in enumerate("aba", 1)])
        workspace.run()
        with contextlib.closing(StateFolder(workspace / ".tailrace", create=False)) as folder:
            stored = folder.existing("job")
            archive = folder.archive(stored)
            yield SimpleNamespace(
                workspace=workspace,
                number=stored.latest.number,
                manifest=archive.read(stored.latest),
                files=paths.state(archive.folder_in(None), stored.latest.lineage),
                ask=lambda *a, **k: json.loads(inspect_state(folder, stored, Question(*a, **k))),
            )


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    with finished_job(tmp_path_factory.mktemp("job")) as finished:
        yield finished


@pytest.fixture(scope="module")
def database(job, tmp_path_factory):
    return Database(Stored(job.manifest, job.files), str(tmp_path_factory.mktemp("spill")))


@pytest.mark.parametrize(
    "sql, reason",
    [
        ("", "one SELECT"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("DROP VIEW group_aggregate_1", "one SELECT"),
        ("WITH gone AS (DELETE FROM group_aggregate_1 RETURNING *) FROM gone", "one SELECT"),
        ("SET memory_limit = '1TB'", "one SELECT"),
        ("LOAD json", "one SELECT"),
        ("COPY group_aggregate_1 TO '{folder}/copy.csv'", "one SELECT"),
        ("ATTACH '{folder}/other.db'", "one SELECT"),
        ("SHOW TABLES", "the tables are listed"),
        ("FROM read_text('{folder}/job.sql')", "cannot call read_text"),
        ("FROM '{folder}/in/1.json'", "no table"),
        (
            "WITH \"{folder}/in/1.json\" AS (FROM '{folder}/in/1.json') FROM '{folder}/in/1.json'",
            "",
        ),
        ("SELECT (SELECT count(*) FROM duckdb_settings())", "cannot call duckdb_settings"),
        ("SELECT 'threads'.current_setting()", "cannot call current_setting"),
        ("WITH pg_settings AS (FROM pg_settings) FROM pg_settings", "no table 'pg_settings'"),
        ("FROM query('SELECT 1')", "cannot call query"),
        ("FROM group_agregate_1", "Did you mean 'group_aggregate_1'"),
        ("SELECT totl FROM group_aggregate_1", "totl"),
        ("SELEC 1", "syntax error"),
        ("SELECT k::INT FROM group_aggregate_1", "Could not convert"),
        ("SELECT (CASE WHEN range < 500000 THEN '1' ELSE 'x' END)::INT FROM range(600000)", "'x'"),
        ("FROM range(10000000000)", "more than 1,000,000 rows or 64 MiB"),
        ("SELECT repeat('x', 1000) FROM range(100000)", "Filter it"),
    ],
)
def test_a_query_is_refused_with_its_reason(sql, reason, job, database):
    with pytest.raises(UsageError, match=re.escape(reason) or "disabled"):
        database.query(sql.format(folder=job.workspace.folder))
    assert database.query(TOTALS).to_pylist() == FIRST_TOTALS


def test_a_query_may_use_all_of_select(job, database):
    rows = database.query("""
        WITH big AS (FROM Group_Aggregate_1 WHERE total > 2)
        SELECT big.k, every.k, 7 / 2 AS half, [n] AS list, DATE '2024-03-01' AS day, 1.50 AS exact
        FROM big, group_aggregate_1 every, range(1) AS numbers(n) ORDER BY ALL LIMIT 1; -- done""")
    assert json.loads(answers.result(job.manifest, rows, "json"))["rows"] == [
        {"k": "a", "k_1": "a", "half": 3, "list": [0], "day": "2024-03-01", "exact": 1.5}
    ]
    described = database.query("DESCRIBE group_aggregate_1")
    assert described["column_type"].to_pylist() == ["VARCHAR", "BIGINT"]


def test_types_that_arrow_would_spoil_come_as_text(database):
    rows = database.query(f"SELECT {2**128 - 1}::UHUGEINT AS a, '101'::BIT AS b, 7 AS c")
    assert rows.to_pylist() == [{"a": str(2**128 - 1), "b": "101", "c": 7}]


def test_rows_that_cannot_be_counted_in_time_are_not(database):
    assert database.count("range(10000000000000)", 0.05) is None
    assert database.count("group_aggregate_1", 60) == 2


def test_the_command_lists_state_with_no_server(job):
    listed = job.workspace.tailrace("state", "job").stdout
    assert re.search(r"group_aggregate_1: 2 rows, [\d,]+ bytes\n  sum\(v\) by k\n", listed)
    assert "(k VARCHAR, total BIGINT)" in listed
    size = (job.workspace / "in/1.json").stat().st_size
    assert re.search(rf"t +1.json#0 +yes +- +offset {size}, count 3", listed)


@pytest.mark.soak
def test_the_command_queries_with_no_server(job):
    flags = ("--state-dir", ".tailrace", "--checkpoint", job.number, "--output", "csv")
    printed = job.workspace.tailrace("state", "job", "-e", TOTALS, *flags).stdout
    assert printed.splitlines() == ["k,total", "a,4", "b,2"]


def test_a_query_that_takes_too_long_is_stopped(job):
    with pytest.raises(TailraceError, match=r"more than 0.2 s"):
        job.ask(sql="SELECT count(*) FROM range(10000000000000)", seconds=0.2)


@pytest.mark.soak
def test_a_query_gets_no_secrets_and_ends_with_the_command(job):
    endless = "SELECT count(*) FROM range(10000000000000)"
    arguments = ("state", "job", "-e", endless, "--timeout", "1h")
    secrets = {"AWS_SECRET_ACCESS_KEY": "made-up"}
    command = job.workspace.spawn(TAILRACE, *arguments, env=os.environ | secrets)
    (child,) = command.wait_until(command.workers, "the query's process")
    wait_until(lambda: child.cpu_times().user > 1.5, "the query to run")
    assert not secrets.keys() & child.environ().keys()
    command.popen.kill()
    wait_until(lambda: not is_alive(child), "the query's process to end")


def test_bad_questions_start_no_process(job):
    with pytest.raises(NotFoundError, match=rf"no checkpoint 999. It keeps: .*{job.number}"):
        job.ask(999)
    with pytest.raises(UsageError, match="longer than 100,000"):
        job.ask(sql=" " * 100_001)
    with pytest.raises(UsageError, match="UTF-8"):
        job.ask(sql="SELECT '\udcff'")
    for timeout in ("soon", "0s", -1):
        with pytest.raises(UsageError, match="--timeout"):
            inspection.seconds_in(timeout)


@pytest.mark.parametrize(
    "damage, problem",
    [
        (lambda content: None, "it is missing"),
        (lambda content: content[:200] + b"?" + content[201:], "its checksum does not match"),
        pytest.param(lambda content: content[:100], "it is shorter", marks=pytest.mark.soak),
    ],
)
def test_a_damaged_file_fails_by_name(damage, problem, job):
    name = next(run.file for part in job.manifest.snapshot.states for run in part.runs)
    content = job.files.read(name)
    job.files.delete(name)
    try:
        if damaged := damage(content):
            job.files.write(name, [damaged])
        with pytest.raises(TailraceError, match=f"{job.files.url_of(name)} is damaged: {problem}"):
            job.ask(sql=TOTALS)
    finally:
        job.files.write(name, [content])


@pytest.mark.parametrize("is_latest", [True, pytest.param(False, marks=pytest.mark.soak)])
def test_retention_may_take_a_checkpoint_while_it_is_read(is_latest, tmp_path, monkeypatch):
    read = Folder.read

    def read_after_a_fresh_run(folder, name, *bounds):
        if name.endswith(".arrow"):
            monkeypatch.undo()
            job.workspace.write_rows("in/2.json", [{"k": "b", "v": 10}])
            job.workspace.run("--fresh")
            assert read(folder, name) is None
        return read(folder, name, *bounds)

    with finished_job(tmp_path) as job:
        monkeypatch.setattr(Folder, "read", read_after_a_fresh_run)
        if is_latest:
            answer = job.ask(sql=TOTALS)
            assert answer["checkpoint"] > job.number
            assert rows_in(answer)["total"].to_pylist() == [4, 12]
        else:
            with pytest.raises(NotFoundError, match=f"keeps no checkpoint {job.number}"):
                job.ask(job.number, TOTALS)


@pytest.mark.soak
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT len(range(2000000000))",
        "SELECT length(repeat('x', 3000000000))",
        "SELECT len(list(md5(range::TEXT))) FROM range(1000000000)",
    ],
)
def test_a_query_that_needs_too_much_memory_fails(sql, job):
    with pytest.raises(TailraceError, match="needs more memory"):
        job.ask(sql=sql)


@pytest.mark.soak
@pytest.mark.timeout(1200)
def test_state_may_be_larger_than_the_memory_of_the_process_that_reads_it(workspace):
    count = 2_400_000  # Of a kilobyte each, in either table.
    workspace.write(
        "job.sql",
        f"""
        CREATE TABLE ticks WITH (connector = 'impulse', message_count = '{count}');
        CREATE VIEW wide AS SELECT counter, repeat(md5(counter::TEXT), 32) AS text FROM ticks;
        CREATE TABLE out WITH (connector = 'blackhole');
        INSERT INTO out SELECT counter, max(text) AS most FROM wide GROUP BY counter;
        INSERT INTO out SELECT counter, text FROM wide
        QUALIFY row_number() OVER (PARTITION BY counter ORDER BY text) = 1;""",
    )
    assert workspace.spawn(TAILRACE, "run", "job.sql", "--memory", "1GB").popen.wait(600) == 0
    folder = StateFolder(workspace / ".tailrace", create=False)
    for table, column in (("group_aggregate_1", "most"), ("top_n_1", "text")):
        sql = f"SELECT count(*) n, sum(counter)::BIGINT s, min(length({column})) l FROM {table}"
        answer = inspect_state(folder, folder.existing("job"), Question(None, sql, "json", 300))
        rows = json.loads(answer)["rows"]
        assert rows == [{"n": count, "s": count * (count - 1) // 2, "l": 1024}]


@pytest.mark.soak
def test_a_udfs_results_are_shown_without_running_its_file(workspace):
    workspace.write(
        "udfs.py",
        "import pathlib, tailrace\npathlib.Path('imported').touch()\n"
        "@tailrace.udf\ndef shout(k: str) -> str: return k.upper()\n",
    )
    workspace.write(
        "job.sql",
        """
        CREATE TABLE t (k TEXT)
        WITH (connector = 'filesystem', path = 'in', format = 'debezium_json');
        CREATE TABLE out WITH (connector = 'blackhole');
        INSERT INTO out SELECT shout(k) AS loud FROM t;""",
    )
    workspace.write_rows("in/1.json", [{"op": "c", "after": {"k": "a"}}])
    workspace.run("--udf", "udfs.py")
    (workspace / "imported").unlink()
    (split,) = json.loads(workspace.tailrace("state", "job", "--json").stdout)["sources"]
    assert split["position"]["1.json"]["count"] == 1
    rows = workspace.tailrace("state", "job", "-e", "FROM remember_1").rows
    assert rows == [{"k": "a", "loud": "A"}]
    assert not (workspace / "imported").exists()


@pytest.mark.soak
def test_open_windows_are_read_from_an_object_store(workspace, s3_bucket):
    workspace.write(
        "job.sql",
        """
        CREATE TABLE t (ts TIMESTAMP, WATERMARK FOR ts AS ts)
        WITH (connector = 'filesystem', path = 'in.json');
        CREATE TABLE out WITH (connector = 'blackhole');
        INSERT INTO out SELECT window_start, window_end, count(*) AS n
        FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR) GROUP BY ALL;""",
    )
    workspace.write_rows(
        "in.json", [{"ts": f"2024-03-01 {t}"} for t in ("01:10", "02:20", "02:30")]
    )
    workspace.run("--checkpoint-url", s3_bucket, "--keep-open")
    (split,) = json.loads(workspace.tailrace("state", "job", "--json").stdout)["sources"]
    assert split["watermark"] == "2024-03-01T02:30:00"
    assert workspace.tailrace("state", "job", "-e", "FROM window_aggregate_1").rows == [
        {"window_start": "2024-03-01T02:00:00", "window_end": "2024-03-01T03:00:00", "n": 2}
    ]
