"""The real command."""

import contextlib

import nats
import pytest

from support.connectors.brokers import PASSWORD, counting_job, ids_in, payloads, with_clause
from support.processes.crashes import after, run_until_crash
from support.servers.nats import Nats
from support.workspace import free_port, wait_until
from tailrace.connectors.nats.sink import NatsSink


def test_a_copy_is_whole_through_a_kill_a_rescale_and_a_server_restart(workspace, own_server):
    server = own_server
    given, out = server.new_stream(), server.new_stream()
    workspace.write(
        "job.sql",
        f"""CREATE TABLE given (
          id BIGINT, place BIGINT METADATA FROM 'sequence',
          headers MAP(TEXT, TEXT) METADATA FROM 'headers'
        ) {with_clause("nats", server.options(given, bad_data="reject"))};
        CREATE TABLE out {with_clause("nats", {"servers": server.url, "subject": out})};
        INSERT INTO out SELECT id, place, headers['Tag'] AS tag FROM given""",
    )
    messages = [*payloads([1]), b'{"id":', *payloads([3]), b"\xff", *payloads([5])]
    server.publish(given, messages, {"Tag": "early"})
    step = after(NatsSink.publish)
    run_until_crash(workspace, step, 1, "--parallelism", "1")

    server.publish(given, payloads([6]))
    process = workspace.start("--parallelism", "3")
    process.wait_until(lambda: server.state(out)["messages"] == 4)
    server.kill()
    process.wait_until(lambda: f"Cannot reach NATS at 127.0.0.1:{server.port}" in process.stderr)
    server.start()
    server.publish(given, payloads([7]))
    process.wait_until(lambda: server.state(out)["messages"] == 5)
    stderr = process.stop().stderr
    assert "Recovering" not in stderr
    assert server.rows(out) == [
        {"id": n, "place": n, "tag": "early" if n <= 5 else None} for n in (1, 3, 5, 6, 7)
    ]
    rejects = "".join(path.read_text() for path in workspace.folder.glob("**/rejects/*.json"))
    assert [rejects.count(f"stream {given} sequence {n}") for n in (2, 3, 4)] == [1, 0, 1]


@pytest.mark.soak
def test_the_sink_rides_out_a_restart_and_kills(workspace, own_server):
    server, out = own_server, own_server.new_stream()
    workspace.write("job.sql", counting_job("nats", {"servers": server.url, "subject": out}, 9000))
    run_until_crash(workspace, "marked_complete", 4)
    run_until_crash(workspace, "sinks_prepared", 9, "--parallelism", "3")
    before, process = server.state(out)["messages"], workspace.start("--parallelism", "1")
    process.wait_until(lambda: server.state(out)["messages"] > before)
    server.stop()
    process.wait_until(lambda: "Trying again" in process.stderr)
    server.start()
    process.finish()
    assert sorted(ids_in(server.rows(out))) == list(range(9000))


@pytest.mark.soak
def test_a_killed_pipeline_leaves_no_consumer(workspace, server, stream):
    table = f"CREATE TABLE given (id BIGINT) {with_clause('nats', server.options(stream))}"
    workspace.write("job.sql", f"{table}; SELECT * FROM given")
    process = workspace.start()
    process.wait_until(lambda: server.state(stream)["consumer_count"] == 1)
    process.kill()
    wait_until(lambda: server.state(stream)["consumer_count"] == 0, pause=0.5)


@pytest.mark.soak
def test_an_unreachable_server_ends_the_first_run(workspace):
    port = free_port()
    options = {"servers": f"nats://u:{PASSWORD}@127.0.0.1:{port}", "subject": "a"}
    workspace.write("job.sql", counting_job("nats", options, 1))
    stderr = workspace.run(expect=1).stderr
    assert f"Cannot reach NATS at 127.0.0.1:{port}" in stderr
    assert PASSWORD not in stderr and "Recovering" not in stderr


def eventually(action):
    """A cluster refuses requests while it elects a leader."""

    def attempt():
        with contextlib.suppress(AssertionError, nats.errors.Error):
            return action()

    return wait_until(attempt, timeout=120, pause=0.5)


@pytest.mark.soak
def test_a_copy_is_whole_when_a_clusters_leader_dies(workspace, tmp_path_factory):
    ports = [free_port() for _ in range(3)]
    routes = ", ".join(f'"nats://127.0.0.1:{port}"' for port in ports)
    with contextlib.ExitStack() as running:
        nodes = {}
        for port in ports:
            cluster = f'cluster {{ name: c, listen: "127.0.0.1:{port}", routes: [{routes}] }}'
            node = Nats(tmp_path_factory.mktemp("nats"), f"server_name: n{port}\n{cluster}")
            nodes[f"n{port}"] = running.enter_context(node)
        given, out = (eventually(lambda: node.new_stream(num_replicas=3)) for _ in range(2))
        node.publish(given, payloads(range(3000)))
        servers = {"servers": ",".join(each.url for each in nodes.values())}
        workspace.write(
            "job.sql",
            f"""CREATE TABLE given (id BIGINT)
            {with_clause("nats", servers | {"stream": given, "rate_limit": 500})};
            CREATE TABLE out {with_clause("nats", servers | {"subject": out})};
            INSERT INTO out SELECT id FROM given""",
        )
        process = workspace.start()
        process.wait_until(lambda: node.state(out)["messages"])
        leader = nodes.pop(node.api(f"STREAM.INFO.{given}")["cluster"]["leader"])
        leader.kill()
        node = next(iter(nodes.values()))
        eventually(lambda: node.state(out)["messages"] >= 3000)
        process.stop()
        leader.start()
        assert sorted(ids_in(eventually(lambda: node.rows(out)))) == list(range(3000))


def test_messages_that_expire_soon_are_read_before_they_go(workspace, server):
    stream = server.new_stream(max_age=2 * 10**9, duplicate_window=10**9)
    workspace.write(
        "job.sql",
        f"""CREATE TABLE given (id BIGINT) {with_clause("nats", server.options(stream))};
        CREATE TABLE out WITH (connector = 'filesystem', path = 'out', format = 'json');
        INSERT INTO out SELECT id FROM given""",
    )
    process = workspace.start("--checkpoint-interval", "1h")
    process.wait_until(lambda: server.state(stream)["consumer_count"])
    for number in range(6):
        server.publish(stream, payloads([number]))
        process.wait_until(lambda: not server.state(stream)["messages"])
    process.stop()
    assert ids_in(workspace.output()) == list(range(6))
