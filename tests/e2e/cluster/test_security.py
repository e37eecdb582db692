import contextlib
import resource
import socket

import httpx
import pytest
import trustme

from support.events import count_job, counted, events
from support.processes.cluster import TOKEN
from support.soak import in_soak
from tailrace import Client, TailraceError, query


def test_a_server_makes_a_private_token_that_its_users_commands_find(cluster, tmp_path):
    del cluster.environment["TAILRACE_TOKEN"]
    cluster.serve()
    file = tmp_path / "config/tailrace/token"
    token = file.read_text().strip()
    assert file.stat().st_mode & 0o777 == 0o600
    assert cluster.json("list") == []
    with pytest.raises(TailraceError, match="refused the token"):
        cluster.client.list()
    refused = cluster.tailrace("worker", expect=1)
    assert "--scheduler fleet" in refused.stderr
    stopped = cluster.server.stop()
    assert str(file) in stopped.stdout and token not in stopped.stdout + stopped.stderr
    cluster.serve()
    assert file.read_text().strip() == token
    with pytest.raises(TailraceError, match="no token"):
        Client("http://elsewhere.invalid").list()  # Refused before any request is made.


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["serve", "--host", "0.0.0.0"], "--insecure"),
        (["worker", "--host", "0.0.0.0"], "--insecure"),
        (["serve", "--tls-cert", "absent.pem", "--tls-key", "absent.key"], "absent.pem"),
        (["serve", "--database", "mysql://me:hunter2@localhost/db"], "postgresql://"),
    ],
)
def test_unsafe_or_unusable_flags_are_refused(cluster, arguments, words):
    stderr = cluster.tailrace(*arguments, expect=2).stderr
    assert words in stderr and "hunter2" not in stderr


def test_tls_covers_http_grpc_and_flight(cluster, workspace):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(workspace / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(workspace / "cert.pem")
    issued.private_key_pem.write_to_path(workspace / "key.pem")
    url = cluster.url.replace("http:", "https:")
    files = {"TAILRACE_TLS_CA": "ca.pem", "TAILRACE_TLS_CERT": "cert.pem"}
    cluster.environment |= files | {"TAILRACE_TLS_KEY": "key.pem", "TAILRACE_URL": url}
    cluster.client = Client(url, TOKEN, tls_ca=workspace / "ca.pem")
    cluster.serve("--scheduler", "fleet")
    cluster.add_workers(1, 1)

    workspace.write_rows("in/a.json", events(*(f"key{n}@1" for n in range(100))))
    workspace.write("job.sql", count_job().replace("count(*)", "count(DISTINCT k)"))
    cluster.tailrace("submit", "job.sql", "--parallelism", 2)
    cluster.client.wait("job", "Finished")
    assert counted(workspace) == [(0, 100)]

    with pytest.raises(httpx.TransportError):
        cluster.http.get("/pipelines")
    with pytest.raises(TailraceError, match="CERTIFICATE_VERIFY_FAILED"):
        Client(url, TOKEN).list()
    cluster.environment = {"TAILRACE_TOKEN": TOKEN}
    plain = cluster.spawn("worker", "--controller", f"127.0.0.1:{cluster.grpc_port}")
    plain.wait_until(lambda: "No controller" in plain.stderr)
    assert len(cluster.client.workers()) == 2


@pytest.mark.parametrize("sent", [b"", in_soak(b"GET /api")], ids=["silent", "half a request"])
def test_idle_connections_are_capped_and_closed_and_fail_no_pipeline(cluster, workspace, sent):
    files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, files[1]))
    try:
        cluster.launch()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, files)
    cluster.await_serving()
    cluster.submit(
        "CREATE TABLE t WITH (connector = 'impulse', event_rate = '100');"
        "CREATE TABLE o WITH (connector = 'blackhole') AS SELECT * FROM t"
    )
    cluster.await_checkpoint()
    address = "127.0.0.1", httpx.URL(cluster.url).port
    with contextlib.ExitStack() as closing:
        idle = [closing.enter_context(socket.create_connection(address, 30)) for _ in range(300)]
        for connection in idle:
            with contextlib.suppress(ConnectionError):
                connection.sendall(sent)
        for connection in idle:
            with contextlib.suppress(ConnectionError):
                assert connection.recv(1) == b""
    cluster.await_checkpoint()
    assert cluster.client.status("job")["restarts"] == 0
    assert "Traceback" not in cluster.server.stop().stderr


def test_a_new_state_folder_is_private(cluster, workspace):
    cluster.serve()
    [database] = workspace.folder.rglob("metadata.db")
    assert database.parent.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    "option",
    [
        "client_configs = 'sasl.username=me,sasl.password=hunter2'",
        "'properties.sasl.jaas.config' = 'Plain required password=\"hun ter2\";'",
        "url = 'postgresql://localhost/shop?password=hunter2&sslmode=require'",
    ],
)
def test_a_compile_error_shows_no_password_inside_an_option(option):
    with pytest.raises(TailraceError, match=r"password=\*+") as refused:
        query(f"CREATE TABLE t (v INT) WITH ({option} oops)")
    assert "ter2" not in str(refused.value)
