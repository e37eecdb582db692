"""The `http` source through a pipeline's life, with the real command."""

import signal
import socket

import pytest

from support.connectors.web import post
from support.servers import is_listening
from support.workspace import free_port, wait_until


def write_job(workspace, port, columns="id INT", options="", query="SELECT id FROM events"):
    workspace.write(
        "job.sql",
        f"""
        CREATE TABLE events ({columns}) WITH (connector = 'http', port = '{port}' {options});
        CREATE TABLE copy WITH (connector = 'filesystem', path = 'out', format = 'json');
        INSERT INTO copy {query};
        """,
    )


def ids(workspace):
    return sorted(row["id"] for row in workspace.output())


def start(workspace, port, *flags):
    process = workspace.start(*flags)
    process.wait_until(lambda: is_listening(port), "the port")
    return process


def test_a_table_that_is_read_twice_listens_once_and_a_fresh_start_warns(workspace):
    port = free_port()
    twice = "SELECT a.id FROM events a JOIN events b ON a.id = b.id"
    write_job(workspace, port, query=twice)
    process = start(workspace, port)
    assert post(port, [{"id": 1}, {"id": 2}]) == 200
    process.wait_until(lambda: ids(workspace) == [1, 2])
    process.stop()
    process = start(workspace, port, "--fresh", "--overwrite")
    assert post(port, {"id": 3}) == 200
    process.wait_until(lambda: ids(workspace) == [3])
    assert "starts over without its first 2 events" in process.stop().stderr


def test_bad_data_is_turned_away_unless_the_table_sets_it_aside(workspace):
    port = free_port()
    columns = "id INT NOT NULL, ts TIMESTAMP, share AS 6 / id, WATERMARK FOR ts AS ts"
    query = "SELECT share AS id FROM events GROUP BY share, tumble(INTERVAL '1 day')"
    bad = [
        {"id": "one", "ts": "2024-01-01"},
        {"ts": "2024-01-01"},
        {"id": 0, "ts": "2024-01-01"},
        {"id": 1},
        {"id": 1, "ts": "2999-01-01"},
    ]
    for options, status in (("", 400), (", bad_data = 'reject'", 200)):
        write_job(workspace, port, columns, options, query)
        process = start(workspace, port)
        for event in bad:
            assert post(port, [{"id": status // 200, "ts": "2024-01-01"}, event]) == status
        assert post(port, [7]) == 400
        if status == 200:
            assert post(port, {"id": 3, "ts": "2024-02-01"}) == 200
            process.wait_until(lambda: ids(workspace) == [6])
        process.stop()
    assert len(workspace.rejects()) == len(bad)


def test_a_stop_reads_what_was_acknowledged_just_before_it(workspace):
    port = free_port()
    write_job(workspace, port)
    process = start(workspace, port)
    workspace.await_checkpoints(process, 20)  # By now the silent log is polled seldom.
    assert post(port, {"id": 1}) == 200
    process.stop()
    assert ids(workspace) == [1]


@pytest.mark.soak
def test_a_taken_port_fails_a_first_start(workspace):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        write_job(workspace, port := holder.getsockname()[1])
        assert f"127.0.0.1:{port}: the port is in use" in workspace.run(expect=1).stderr


@pytest.mark.soak
def test_an_acknowledged_event_that_fails_the_pipeline_can_be_set_aside(workspace):
    write_job(workspace, port := free_port(), query="SELECT 6 / id AS id FROM events")
    process = start(workspace, port)
    assert post(port, [{"id": 2}, {"id": 0}, {"id": 3}]) == 200
    assert "event 2" in process.finish(expect=1).stderr
    workspace.write("job.sql", f"SET on_error = 'reject'; {(workspace / 'job.sql').read_text()}")
    process = workspace.start()
    process.wait_until(lambda: ids(workspace) == [2, 3])
    process.stop()
    assert [each["row"] for each in workspace.rejects()] == ['{"id": 0}']


@pytest.mark.soak
def test_a_frozen_worker_a_rescale_and_a_rewind(cluster, workspace):
    write_job(workspace, port := free_port())
    cluster.serve("--scheduler", "fleet")
    workers = cluster.add_workers(2, 2)
    cluster.submit(parallelism=1)
    wait_until(lambda: post(port, {"id": 1}) == 200)
    frozen = cluster.signal_a_worker_of("job", signal.SIGSTOP)
    cluster.await_status(lambda status: status["restarts"] >= 2)
    assert "the port is in use" in cluster.tailrace("logs", "job").stdout
    next(each for each in workers if each.popen.pid == frozen).signal_group(signal.SIGCONT)
    cluster.await_checkpoint()
    assert post(port, {"id": 2}) == 200
    cluster.tailrace("rescale", "job", 2)
    early = cluster.client.savepoint("job")
    wait_until(lambda: post(port, {"id": 3}) == 200)
    wait_until(lambda: ids(workspace) == [1, 2, 3])
    cluster.tailrace("stop", "job")
    cluster.tailrace("start", "job", "--from-checkpoint", early["number"], expect=None)
    status = cluster.await_status(lambda status: status["status"] == "Failed")
    assert "to 3 again" in status["error"]
