"""POST /preview on a real server."""

import contextlib
import json
import os
import signal
from decimal import Decimal

import httpx
import pytest

from support.processes.cluster import Cluster
from support.workspace import free_port, is_alive, open_workspace, wait_until
from tailrace import UsageError
from tailrace.controller.server.compilation.previews import AT_ONCE

LINES = {"Accept": "application/x-ndjson"}
TICKS = "CREATE TABLE ticks WITH (connector = 'impulse', event_rate = '200');"
SILENT = f"{TICKS} SELECT counter FROM ticks WHERE counter > 1000000000"

pytestmark = pytest.mark.xdist_group("preview")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("preview")
    with open_workspace(folder) as workspace, contextlib.closing(Cluster(workspace)) as cluster:
        cluster.scratch = folder / "scratch"
        cluster.scratch.mkdir()
        cluster.environment |= {"TMPDIR": str(cluster.scratch), "XDG_CONFIG_HOME": str(folder)}
        cluster.http.timeout = 60
        cluster.serve()
        yield cluster


@pytest.fixture
def server(served):
    yield served
    wait_until(lambda: not served.server.workers() and not os.listdir(served.scratch), "clean-up")
    assert served.client.list() == served.client.workflows() == served.client.workers() == []


def streaming(server, query, **more):
    return server.http.stream("POST", "/preview", json={"query": query, **more}, headers=LINES)


def test_it_shows_every_sink_and_workflow_and_writes_to_none(server):
    rows = [{"type": "new", "k": "<b>", "v": 1}, {"type": "old", "k": "<b>", "v": 2}]
    server.workspace.write_rows("in.json", [*rows, {"type": "new", "k": "c", "v": "x"}])
    script = """
        CREATE TABLE t (type TEXT, k TEXT, v INT)
          WITH (connector = 'filesystem', path = '${input}', bad_data = 'reject');
        CREATE TABLE out WITH (connector = 'filesystem', path = 'out', format = 'json');
        CREATE TABLE sums WITH (connector = 'filesystem', path = 's', format = 'debezium_json');
        CREATE WORKFLOW greet ON t TRIGGERS ('new') STAGES (hello);
        INSERT INTO out SELECT k, 12345678901234567890.12 AS exact FROM t;
        CREATE WORKFLOW part ON t TRIGGERS ('old') STAGES (bye);
        CREATE TABLE done WITH (connector = 'blackhole');
        INSERT INTO done SELECT instance_id, completed_at FROM part;
        INSERT INTO sums SELECT k, count(*) AS n FROM t GROUP BY k;
    """
    body = {"query": script, "variables": {"input": "in.json"}, "max_rows": 5}
    answer = server.http.post("/preview", json=body).json(parse_float=Decimal)
    out = [{"k": "<b>", "exact": Decimal("12345678901234567890.12")}] * 2
    shown = {"out": out, "sums": [{"k": "<b>", "n": 2}], "greet": rows[:1]}
    shown |= {"part": rows[1:], "done": []}
    assert {table["table"]: table["rows"] for table in answer["tables"]} == shown
    assert answer["rows"] == [row for table in answer["tables"] for row in table["rows"]]
    assert (answer["end"], answer["error"]) == ("finished", None)
    assert answer["warnings"] == ["Left out 1 bad row of t."]
    assert not (server.workspace / "out").exists() and not (server.workspace / "s").exists()


@pytest.mark.soak
def test_changes_stream_until_the_time_limit(server):
    query = f"{TICKS} SELECT 'a' AS k, count(*) AS n FROM ticks GROUP BY 1"
    with streaming(server, query, seconds=2, max_rows=2) as answer:
        heading, *changes, end = map(json.loads, answer.iter_lines())
    columns = [{"name": "k", "type": "TEXT"}, {"name": "n", "type": "BIGINT"}]
    assert heading == {"table": "result", "columns": columns, "updating": True}
    assert end == {"end": "time_limit", "error": None}
    weights = [weight for each in changes for weight in each["weights"]]
    assert -1 in weights and sum(weights) == 1


@pytest.mark.soak
def test_it_stops_at_the_row_limit(server):
    answer = server.client.preview(f"{TICKS} SELECT counter FROM ticks", max_rows=7, seconds=60)
    assert answer["rows"] == [{"counter": n} for n in range(7)]
    assert answer["end"] == "row_limit"


def test_closing_the_request_stops_it(server):
    query = f"{TICKS} SELECT 'a' AS k FROM ticks WHERE counter = 0"
    with streaming(server, query, seconds=60) as answer:
        lines = map(json.loads, answer.iter_lines())
        assert next(lines)["columns"] == [{"name": "k", "type": "TEXT"}]
        assert next(lines) == {"table": "result", "rows": [{"k": "a"}], "weights": [1]}
    wait_until(lambda: not server.server.workers(), "its process to end", timeout=30)


def test_mistakes_are_refused_before_anything_runs(server):
    error = server.http.post("/preview", json={"query": "SELECT\n nope"}).json()["error"]
    assert (error["code"], error["line"], error["column"]) == ("invalid_sql", 2, 2)
    for limit in ({"max_rows": 0}, {"max_rows": 10**6}, {"seconds": 0}, {"seconds": 61}):
        assert server.http.post("/preview", json={"query": "SELECT 1", **limit}).status_code == 422


@pytest.mark.parametrize(
    "options",
    [
        "connector = 'http', port = '{port}', token = 'secret-of-the-test'",
        "connector = 'mqtt', url = 'mqtt://127.0.0.1:{port}', topic = '$share/g/t'",
        "connector = 'polling_http', endpoint = 'http://127.0.0.1:{port}', method = 'post'",
    ],
)
def test_a_source_that_it_would_disturb_is_refused(server, options):
    table = f"CREATE TABLE t (k TEXT) WITH ({options.format(port=free_port())}, format = 'json');"
    with pytest.raises(UsageError, match="The table t cannot be previewed"):
        server.client.preview(f"{table} SELECT * FROM t")


@pytest.mark.soak
@pytest.mark.parametrize(
    ("body", "end", "error"),
    [
        ("print('noise'); raise ValueError('no')", "failed", "ValueError: no"),
        ("os.abort()", "failed", "Aborted"),
        ("bytearray(8 << 30)", "failed", "MemoryError"),
        ("subprocess.Popen(['sleep', '100']); 10 ** 10 ** 9", "time_limit", None),
    ],
)
def test_a_function_cannot_harm_the_server(server, body, end, error):
    source = f"import os, subprocess, tailrace\n@tailrace.udf\ndef f(x: int) -> int: {body}"
    answer = server.client.preview("SELECT f(1)", udfs={"f.py": source}, seconds=5)
    assert answer["end"] == end
    assert error in answer["error"] if error else answer["error"] is None


@pytest.mark.soak
def test_the_bytes_are_bounded(server):
    answer = server.client.preview(f"{TICKS} SELECT repeat('é', 500000) || counter FROM ticks")
    assert (answer["end"], len(answer["rows"])) == ("row_limit", 8)


@pytest.mark.soak
def test_only_so_many_run_at_once(server):
    with contextlib.ExitStack() as requests:
        for _ in range(AT_ONCE):
            assert requests.enter_context(streaming(server, SILENT, seconds=60)).is_success
        assert server.http.post("/preview", json={"query": "SELECT 1"}).status_code == 503


@pytest.mark.soak
def test_a_client_that_gives_up_on_the_document_stops_it(server):
    with pytest.raises(httpx.ReadTimeout):
        server.http.post("/preview", json={"query": SILENT, "seconds": 60}, timeout=3)
    wait_until(lambda: not server.server.workers(), "its process to end", timeout=30)


@pytest.mark.soak
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_it_does_not_outlive_its_server(cluster, tmp_path, ending):
    (scratch := tmp_path / "scratch").mkdir()
    cluster.environment["TMPDIR"], cluster.http.timeout = str(scratch), 60
    cluster.serve()
    with streaming(cluster, SILENT, seconds=60) as answer:
        lines = answer.iter_lines()
        next(lines)
        (process,) = cluster.server.workers()
        cluster.server.popen.send_signal(ending)
        cluster.server.finish(0 if ending == signal.SIGTERM else -ending)
    wait_until(lambda: not is_alive(process) and not os.listdir(scratch), "clean-up", timeout=30)


def test_a_limit_finishes_the_preview_of_endless_input(server):
    with streaming(server, f"{TICKS} SELECT counter FROM ticks LIMIT 2") as response:
        _, *changes, end = map(json.loads, response.iter_lines())
    assert (sum(len(each["rows"]) for each in changes), end["end"]) == (2, "finished")
