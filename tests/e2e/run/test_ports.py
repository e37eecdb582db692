"""Every port is on loopback and needs the token."""

import ipaddress

import grpc
import psutil
import pytest
from pyarrow import flight

from support.events import count_job, events
from tailrace.protos.control_pb2 import Hello, WorkerMessage
from tailrace.protos.control_pb2_grpc import ControllerStub


def only_port(process):
    (address,) = [c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
    host = ipaddress.ip_address(address.ip)
    assert (getattr(host, "ipv4_mapped", None) or host).is_loopback
    return f"127.0.0.1:{address.port}"


def test_the_ports_of_a_run_refuse_callers_without_its_token(workspace):
    workspace.write_rows("in/a.json", events("a@1"))
    workspace.write("job.sql", count_job("watch = 'true'"))
    process = workspace.start("--workers", 2)
    workspace.await_checkpoints(process)

    for headers in ([], [("authorization", "Bearer wrong")]):
        with grpc.insecure_channel(only_port(psutil.Process(process.popen.pid))) as channel:
            hello = WorkerMessage(hello=Hello(worker="stranger", slots=1))
            with pytest.raises(grpc.RpcError) as refusal:
                next(ControllerStub(channel).Attach(iter([hello]), metadata=headers))
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
    for worker in process.workers():
        with (
            flight.connect(f"grpc://{only_port(worker)}") as client,
            pytest.raises(flight.FlightUnauthenticatedError),
        ):
            list(client.list_flights())
    assert "Recovering" not in process.stop().stderr
