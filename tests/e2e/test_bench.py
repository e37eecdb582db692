import os
import re
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from support.harnesses.sql_cases import compile_script

BENCH = Path(__file__).parents[2] / "bench"


def run_script(name, *arguments, **environment):
    command = [sys.executable, BENCH / name, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    run_script("nexmark_data.py", "1000", folder).check_returncode()
    return folder


@pytest.mark.parametrize(
    ("change", "is_right"),
    [("", True), ("OFFSET 1", False), ("UNION ALL (FROM bids LIMIT 1)", False)],
)
def test_the_check_notices_a_lost_or_doubled_row(events, tmp_path, change, is_right):
    bids = (
        f"SELECT auction, bidder, price, date_time::TIMESTAMP AS date_time, extra "
        f"FROM '{events}/bid/*.json'"
    )
    rows = duckdb.connect().sql(f"WITH bids AS ({bids}) FROM bids {change}")
    rows.write_parquet(str(tmp_path / "part.parquet"))
    checked = run_script("batch.py", "check", "q0", events, tmp_path)
    assert (checked.returncode == 0) == is_right, checked.stderr
    assert ("differs from DuckDB" in checked.stderr) != is_right


@pytest.mark.parametrize(("name", "event_count"), [("nexmark", 120_000), ("clicks", 20_000)])
def test_every_query_gives_the_batch_answer(workspace, monkeypatch, name, event_count):
    monkeypatch.syspath_prepend(BENCH)
    from batch import differences
    from workload import checked_sink, load_queries

    events = workspace / "events"
    run_script(f"{name}_data.py", str(event_count), events).check_returncode()
    queries = [query for query in load_queries().values() if query.workload.name == name]
    script = queries[0].workload.definitions(events, list(queries[0].workload.tables))
    for query in queries:
        script += f"CREATE TABLE {query.name} WITH ({checked_sink(query, query.name)});"
        script += f"INSERT INTO {query.name} {query.sql};"
    workspace.write("job.sql", script)
    workspace.run("--checkpoint-interval", "500ms")
    for query in queries:
        assert any((workspace / query.name).iterdir()), query.name
        assert not differences(query, events, workspace / query.name), query.name


@pytest.mark.soak
def test_the_benchmark_checks_and_times_a_query(tmp_path):
    flags = ["--events", "1000", "--repeats", "1", "--queries", "q5_count", "--no-flink"]
    finished = run_script("run.py", *flags, XDG_CACHE_HOME=str(tmp_path))
    assert finished.returncode == 0, finished.stderr
    assert re.search(r"q5_count +\| +-?\d", finished.stdout)


@pytest.fixture
def tpc(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    import tpc_queries

    return tpc_queries


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "numbers"), [("h", range(1, 23)), ("ds", (13, 17, 41, 48, 64, 72, 85, 95))]
)
def test_no_tpc_query_stores_a_cross_product(tpc, suite, numbers):
    folder = tpc.folder_of(suite, 10)
    queries = tpc.queries_in(folder)
    for number in numbers:
        plan = compile_script(tpc.definitions(queries[number], folder) + queries[number])
        keyless = sum(node.HasField("join") and not node.join.nulls_match for node in plan.nodes)
        # These compare rows with the one row of a subquery, or ask whether it has a NULL.
        assert keyless == (suite == "h" and number in (11, 16, 22)), number


@pytest.mark.soak
@pytest.mark.parametrize(("suite", "count"), [("h", 22), ("ds", 99)])
def test_every_tpc_query_gives_the_batch_answer(suite, count):
    finished = run_script("tpc.py", "--suite", suite, "--scale", "0.01", "--repeats", "1")
    assert f"All {count} agree." in finished.stdout, finished.stderr


@pytest.mark.soak
def test_the_cluster_benchmark_reports_pauses_and_idle_cost():
    sizes = ["--state-mb=1", "--repeats=1", "--idle-pipelines=2", "--idle-seconds=0.1"]
    finished = run_script("cluster.py", *sizes)
    assert finished.returncode == 0, finished.stderr
    assert re.search(r"killed: \d.*\n2 idle pipelines", finished.stdout)


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_the_wide_benchmark_checks_and_times_every_format_and_connector():
    flags = ["--rows", "20000", "--repeats", "1", "--only", "^(read|write|look up): "]
    finished = run_script("wide.py", *flags)
    assert finished.returncode == 0, finished.stderr
    assert re.search(r"(?s)read: json .*The answers agree", finished.stdout)
