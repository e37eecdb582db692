import contextlib
import json
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from support.processes.cluster import TOKEN, Cluster
from support.soak import in_soak
from support.workspace import open_workspace

TICKS = """
    CREATE TABLE ticks WITH (connector = 'impulse', event_rate = '1');
    CREATE TABLE nowhere WITH (connector = 'blackhole');
    INSERT INTO nowhere SELECT counter FROM ticks
"""


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def shared(request, tmp_path_factory):
    with (
        open_workspace(tmp_path_factory.mktemp("rest")) as workspace,
        contextlib.closing(Cluster(workspace)) as cluster,
    ):
        flags = ["--scheduler", "fleet"]
        if request.param == "postgresql":
            flags += ["--database", request.getfixturevalue("postgres").new_database()]
        cluster.serve(*flags)
        yield cluster


@pytest.fixture
def http(shared):
    yield shared.http
    for pipeline in shared.client.list():
        shared.client.delete(pipeline["name"], force=True)


def problem(response, status):
    assert response.status_code == status, response.text
    assert response.json()["error"].keys() >= {"code", "message"}
    return response.json()["error"]


def test_all_but_the_health_check_needs_the_token(shared):
    with httpx.Client(base_url=shared.url, trust_env=False) as anonymous:
        assert anonymous.get("/healthz").status_code == 200
        for path in ("/x", "/metrics", "/openapi.json", "/api/v1/pipelines", "/healthz/../metrics"):
            for token in ("", "Bearer", "Bearer wrong", TOKEN, "Bearer é".encode()):
                problem(anonymous.get(path, headers={"Authorization": token}), 401)


def test_invalid_sql_gives_its_position_and_creates_nothing(http):
    query = TICKS.replace("SELECT counter", "SELECT countr")
    for path, body in (("/validate", {}), ("/pipelines", {"name": "job"})):
        error = problem(http.post(path, json={"query": query, **body}), 400)
        assert (error["code"], error["line"], error["column"]) == ("invalid_sql", 4, 32)
    assert http.get("/pipelines").json() == {"items": [], "next": None}
    assert "impulse" in http.post("/validate", json={"query": TICKS}).json()["plan"]


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        *(({"name": name}, 400, "cannot name") for name in ("", "..", "../x", "a/b", "a\0", "a\n")),
        ({"name": "a" * 61}, 400, "cannot name"),
        ({"name": "\ud800"}, 422, "name"),
        *(({"parallelism": n}, 422, "parallelism") for n in (0, -1, 10**9, 1.5, "2", True)),
        ({"paralelism": 2}, 422, "paralelism"),
        ({"checkpoint_interval": "soon"}, 422, "not a duration"),
        ({"checkpoint_interval": float("nan")}, 422, "checkpoint_interval"),
        ({"memory": "1e400GB"}, 422, "memory"),
        ({"base_folder": "relative"}, 422, "absolute"),
        ({"query": ""}, 400, ":1:1:"),
        ({"query": "(" * 100_000}, 400, ":1:"),
        ({"query": TICKS.replace("INSERT INTO nowhere", "")}, 400, "bare SELECT"),
        ({"query": "x" * (2 << 20)}, 413, "2 MiB"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_submission_is_refused_by_name(http, fields, status, words):
    body = json.dumps({"name": "job", "query": TICKS} | fields)
    response = http.post("/pipelines", content=body, headers={"Content-Type": "application/json"})
    assert words in problem(response, status)["message"]
    assert http.get("/pipelines").json()["items"] == []


def test_a_body_that_is_not_json_or_never_ends_is_refused(http):
    json_type = {"Content-Type": "application/json"}
    for body, headers in ((b"{", json_type), (b"name=job", {})):
        response = http.post("/pipelines", content=body, headers=headers)
        assert "JSON" in problem(response, 422)["message"]
    problem(http.post("/pipelines", content=b"[" * 1_000_000, headers=json_type), 400)
    problem(http.post("/pipelines", content=iter([b" " * 65536] * 40), headers=json_type), 413)
    problem(http.put("/pipelines"), 405)
    problem(http.get("/pipelines/absent"), 404)


def test_pages_skip_nothing_when_the_list_changes(http):
    for name in ("c", "a", "é", "b", "d"):
        assert http.post("/pipelines", json={"name": name, "query": TICKS}).status_code == 201
    first = http.get("/pipelines", params={"limit": 3}).json()
    assert http.delete("/pipelines/a").status_code == 204
    second = http.get("/pipelines", params={"limit": 2, "after": first["next"]}).json()
    assert [each["name"] for each in first["items"] + second["items"]] == list("abcdé")
    assert second["next"] is None


def test_commands_need_no_body_and_a_patch_keeps_what_it_leaves_out(http):
    http.post("/pipelines", json={"name": "job", "query": TICKS, "max_restarts": 3})
    for command, status in (
        ("stop", "Stopped"),
        ("start", "Scheduling"),
        ("restart", "Scheduling"),
    ):
        assert http.post(f"/pipelines/job/{command}").json()["status"] == status
    patched = http.patch("/pipelines/job", json={"parallelism": 4, "memory": "1GB"}).json()
    assert (patched["parallelism"], patched["memory"], patched["max_restarts"]) == (4, 10**9, 3)
    for wait in (True, False):
        refused = http.post("/pipelines/job/savepoint", params={"wait": wait})
        assert "Scheduling" in problem(refused, 409)["message"]


@pytest.mark.parametrize("shared", ["sqlite", in_soak("postgresql")], indirect=True)
def test_no_request_gives_a_server_error(shared, http, tmp_path):
    shared.add_workers(4)
    shared.submit(TICKS)
    # Most requests name a pipeline that exists, and none of those deletes it.
    (tmp_path / "schemathesis.toml").write_text(
        '[dictionaries.names]\nvalues = ["job"]\n'
        '[parameters]\n"path.name" = { dictionary = "names", probability = 0.7 }\n'
        '[[operations]]\ninclude-operation-id = "delete"\nparameters = { "path.name" = "ticks" }\n'
        # Each would start a process.
        '[[operations]]\ninclude-operation-id = ["list_state", "query_state"]\nenabled = false\n'
        '[[operations]]\ninclude-operation-id = "preview"\nenabled = false\n'
    )
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{shared.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {TOKEN}", "--seed", "1", "--max-examples", "15"),
        *("--phases", "examples,coverage,fuzzing"),
        *("--checks", "not_a_server_error,status_code_conformance,response_schema_conformance"),
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert shared.client.status("job")["version"] > 1, result.stdout
