"""Every port is on loopback and needs the token."""

import ipaddress

import grpc
import psutil
import pytest
from pyarrow import flight

from support.events import count_job, events
from support.workflows import publish, workflow_job
from support.workspace import free_port
from tailrace.protos.control_pb2 import Hello, WorkerMessage
from tailrace.protos.control_pb2_grpc import ControllerStub


def ports_of(process):
    addresses = [c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
    for host in (ipaddress.ip_address(address.ip) for address in addresses):
        assert (getattr(host, "ipv4_mapped", None) or host).is_loopback
    return {address.port for address in addresses}


def test_only_the_workers_of_a_run_listen_and_they_refuse_callers_without_its_token(workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    workspace.write("job.sql", count_job("watch = 'true'"))
    process = workspace.start("--workers", 2)
    workspace.await_checkpoints(process)

    assert not ports_of(psutil.Process(process.popen.pid))
    for worker in process.workers():
        (port,) = ports_of(worker)
        with (
            flight.connect(f"grpc://127.0.0.1:{port}") as client,
            pytest.raises(flight.FlightUnauthenticatedError),
        ):
            list(client.list_flights())
    assert "Recovering" not in process.stop().stderr


def test_the_grpc_port_of_a_run_with_a_workflow_refuses_callers_without_the_token(workspace):
    publish(workspace, range(1))
    workspace.write("job.sql", workflow_job("a"))
    http_port = free_port()
    process = workspace.start("--port", http_port)
    workspace.await_checkpoints(process)

    (port,) = ports_of(psutil.Process(process.popen.pid)) - {http_port}
    for headers in ([], [("authorization", "Bearer wrong")]):
        with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
            hello = WorkerMessage(hello=Hello(worker="stranger", slots=1))
            with pytest.raises(grpc.RpcError) as refusal:
                next(ControllerStub(channel).Attach(iter([hello]), metadata=headers))
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert "Recovering" not in process.stop().stderr
