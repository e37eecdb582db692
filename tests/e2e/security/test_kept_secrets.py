"""Secrets that a script spells out work, and are nowhere to be read."""

import base64
import os
import shutil
import zlib

import psycopg
import pytest

from support.connectors.plugins import install_plugin
from support.connectors.web import WebServer
from support.processes import released
from support.soak import in_soak
from support.workspace import wait_until
from tailrace.connectors import Folder
from tailrace.connectors.filesystem.source.known_files import DeletedFiles

HOOK = """
CREATE TABLE ticks WITH (connector = 'impulse', event_rate = '20');
CREATE TABLE hook WITH (connector = 'webhook', endpoint = '{url}/hunter2-path',
    headers = 'Authorization: Bearer ${{pin}}');
INSERT INTO hook SELECT counter FROM ticks;
"""
VIEWS = ("", "/script", "/versions", "/graph", "/logs", "/checkpoints", "/rejects")


def leaks(workspace):
    """The files that Tailrace wrote, and its output, that hold a secret."""
    files = [*(workspace / ".tailrace").rglob("*"), *workspace.folder.parent.glob("logs/**/*")]
    return [file for file in files if file.is_file() and b"hunter" in file.read_bytes()]


def assert_none_is_served(cluster):
    for view in VIEWS:
        assert "hunter" not in cluster.http.get(f"/pipelines/job{view}").raise_for_status().text


def await_pin(hook, pin):
    seen = len(hook.requests)

    def has_come():
        sent = [(each.path, each.headers["Authorization"]) for each in hook.requests[seen:]]
        return ("/hunter2-path", f"Bearer {pin}") in sent

    wait_until(has_come, f"a request with {pin}")


@pytest.fixture
def hook():
    with WebServer(lambda _: 200) as server:
        yield server


@pytest.mark.parametrize("scheduler", ["embedded", in_soak("fleet")])
def test_a_servers_secrets_outlast_edits_and_a_lost_key(cluster, workspace, hook, scheduler):
    text, client = HOOK.format(url=hook.url), cluster.client
    here = {"base_folder": str(workspace.folder)}
    cluster.serve("--scheduler", scheduler)
    if scheduler == "fleet":
        cluster.add_workers(1)
    cluster.submit(text, variables={"pin": "hunter2"})
    await_pin(hook, "hunter2")

    fetched = cluster.http.get("/pipelines/job/script").json()
    for same in (fetched, {"query": text, "variables": {"pin": "hunter2"}}):
        assert cluster.http.patch("/pipelines/job", json=same).json()["effect"]["changed"] == []
    assert client.update("job", variables={"pin": "hunter3"})["version"] == 2
    await_pin(hook, "hunter3")
    assert client.update("job", fetched["query"] + "-- edited", **here)["version"] == 3
    client.rollback("job", 1)
    await_pin(hook, "hunter2")
    assert_none_is_served(cluster)

    cluster.server.stop()
    cluster.environment["TAILRACE_SECRET_KEY"] = "a key of its own"
    cluster.serve()
    await_pin(hook, "hunter2")
    assert cluster.http.get("/pipelines/job/script").json()["query"] != fetched["query"]

    cluster.kill_server()
    cluster.environment["TAILRACE_SECRET_KEY"] = "a wrong one"
    cluster.serve()
    failed = cluster.await_status(lambda status: status["status"] == "Failed")
    assert "tailrace update" in failed["error"]
    mended = client.update("job", text, variables={"pin": "hunter2"}, **here)
    assert mended["effect"]["dropped"] == mended["effect"]["new"] == []
    await_pin(hook, "hunter2")
    assert leaks(workspace) == []


@pytest.mark.parametrize("database_url", ["sqlite", in_soak("postgresql")], indirect=True)
def test_what_the_released_server_stored_in_clear_is_sealed(cluster, workspace, hook, database_url):
    flags = ("--scheduler", "embedded")
    flags += ("--database", database_url) if database_url.startswith("postgres") else ()
    ports = ("--port", cluster.port, "--grpc-port", cluster.grpc_port)
    cluster.server = released.spawn(
        workspace, "serve", *ports, *flags, environment=cluster.environment
    )
    cluster.await_serving()
    cluster.submit(HOOK.format(url=hook.url), variables={"pin": "hunter2"})
    cluster.http.patch("/pipelines/job", json={"variables": {"pin": "hunter3"}}).raise_for_status()
    await_pin(hook, "hunter3")
    cluster.client.savepoint("job")
    cluster.server.stop()
    assert leaks(workspace)

    cluster.serve(*flags)
    assert leaks(workspace) == []
    assert_none_is_served(cluster)
    await_pin(hook, "hunter3")
    cluster.client.rollback("job", 1)
    await_pin(hook, "hunter2")
    assert leaks(workspace) == []


@pytest.mark.soak
def test_another_controller_takes_over_with_only_the_token(
    controllers, workspace, hook, monkeypatch
):
    controllers.start("a")
    controllers["a"].submit(HOOK.format(url=hook.url), variables={"pin": "hunter2"})
    await_pin(hook, "hunter2")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(workspace / "another-machine"))
    (heir,) = controllers.start("b")
    controllers["a"].kill_server()
    wait_until(lambda: controllers.owners(heir) == {"job": "b"}, "the takeover", pause=0.1)
    await_pin(hook, "hunter2")


def test_run_resumes_from_the_release_and_without_its_key(workspace, postgres, monkeypatch):
    rows = b'{"k": 1}\n{"k": 1}\n'
    login = "Basic " + base64.b64encode(b"me:hunter2").decode()
    url = postgres.new_database()
    with (
        psycopg.connect(url, autocommit=True) as database,
        WebServer(lambda r: (200, rows) if r.headers["Authorization"] == login else 401) as files,
    ):
        workspace.write(
            "job.sql",
            f"""CREATE TABLE totals (k BIGINT PRIMARY KEY, n BIGINT) WITH (connector = 'sql',
                url = '{url.replace("tailrace@", "tailrace:hunter3@")}', table = 'totals');
            INSERT INTO totals SELECT k, count(*)
            FROM '{files.url.replace("//", "//me:hunter2@")}/a.json' GROUP BY k""",
        )
        released.run(workspace)
        assert leaks(workspace)
        for _ in range(2):
            assert "No new input" in workspace.run("--keep-open").stderr
            shutil.rmtree(os.environ["XDG_CONFIG_HOME"])
        assert database.execute("TABLE totals").fetchall() == [(1, 2)]
        workspace.tailrace("explain", "job.sql")
    workspace.tailrace("state", "job", "--state-dir", ".tailrace", "--json")
    assert leaks(workspace) == []


def test_a_missing_file_is_remembered_without_its_password(tmp_path):
    folder, name = Folder(str(tmp_path)), "http://me:hunter2@127.0.0.1/a.json"
    DeletedFiles(folder, 0, []).add([name])
    assert b"hunter2" not in zlib.decompress(folder.read("deleted-files"))
    assert DeletedFiles(folder, 0, [name]).expired() == [name]


PLUGIN = """
import logging
from pydantic import SecretStr
from tailrace.connectors import Connector, Options, Sink, TailraceError

class Settings(Options):
    pin: SecretStr
    password: str

class Vault(Sink):
    options_model = Settings
    def open(self, *_, **__):
        pin, password = self.options.pin.get_secret_value(), self.options.password
        assert (pin[-1], password[-1]) == ("2", "3")
        logging.getLogger("driver").warning("Trying %s", pin)
        raise TailraceError(f"Refused {pin} and {password}.")

vault = Connector(sink=Vault)
"""


def test_a_plugins_secrets_are_not_stored_or_echoed(workspace, monkeypatch):
    install_plugin(workspace, monkeypatch, PLUGIN, "vault")
    workspace.write(
        "job.sql",
        """CREATE TABLE o WITH (connector = 'vault', pin = '${a}', password = 'hunter3');
        INSERT INTO o SELECT 1 AS n""",
    )
    stderr = workspace.run("--set", "a=hunter2", expect=1).stderr
    assert "Trying ***" in stderr and "Refused *** and ***." in stderr
    assert leaks(workspace) == []


@pytest.mark.soak
def test_a_folder_of_scripts_mends_a_lost_key_by_itself(cluster, workspace, hook):
    workspace.write("jobs/job.sql", "-- tailrace: --set pin=hunter2" + HOOK.format(url=hook.url))
    for key, version in (("first", 1), ("first", 1), ("second", 2)):
        cluster.environment["TAILRACE_SECRET_KEY"] = key
        cluster.serve("--scheduler", "embedded", "--pipelines", "jobs")
        await_pin(hook, "hunter2")
        assert cluster.client.status("job")["version"] == version
        assert_none_is_served(cluster)
        cluster.server.stop()
    assert leaks(workspace) == []
