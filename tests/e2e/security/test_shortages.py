"""Idle connections, or a passing lack of descriptors, do not end a pipeline."""

import contextlib
import resource
import socket
import time

import psutil
import pytest

from support.workspace import wait_until

COUNTS = """
CREATE TABLE t WITH (connector = 'impulse', event_rate = '100');
CREATE TABLE o WITH (connector = 'blackhole')
AS SELECT counter % 7 AS k, count(*) n FROM t GROUP BY k
"""


@contextlib.contextmanager
def open_files(count):
    """For the processes that start meanwhile."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def ports_of(process):
    connections = psutil.Process(process.popen.pid).net_connections()
    return {each.laddr.port for each in connections if each.status == psutil.CONN_LISTEN}


@pytest.mark.soak
def test_idle_connections_to_the_grpc_and_flight_ports_are_closed(cluster):
    with open_files(200):
        cluster.serve("--scheduler", "fleet")
        workers = cluster.add_workers(1, 1)
    cluster.submit(COUNTS, parallelism=2)
    cluster.await_checkpoint()
    with contextlib.ExitStack() as closing:
        idle = [
            closing.enter_context(socket.create_connection(("127.0.0.1", port), 30))
            for port in (cluster.grpc_port, *ports_of(workers[0]))
            for _ in range(250)
        ]
        assert len(idle) == 500
        for connection in idle[::2]:
            with contextlib.suppress(ConnectionError):
                connection.sendall(b"PRI * HTTP/2.0\r\n")
        cluster.await_checkpoint()
        for connection in idle:
            with contextlib.suppress(ConnectionError):
                while connection.recv(1024):
                    pass
    cluster.add_workers(1)
    assert cluster.await_checkpoint()["restarts"] == 0


def test_a_pipeline_outlasts_a_server_with_no_free_descriptor(cluster):
    cluster.serve("--scheduler", "embedded")
    cluster.submit(COUNTS, max_restarts=2)
    cluster.await_checkpoint()
    server = psutil.Process(cluster.server.popen.pid)
    limits = server.rlimit(psutil.RLIMIT_NOFILE)
    server.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
    wait_until(lambda: "Recovering" in cluster.server.stderr, "the failure")
    time.sleep(2)  # Longer than its restarts would last.
    server.rlimit(psutil.RLIMIT_NOFILE, limits)
    assert cluster.await_checkpoint()["status"] == "Running"
