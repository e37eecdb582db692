"""A Redis server on loopback, and a client of its own."""

import pytest
import redis

from support.connectors.brokers import Broker
from support.servers import program
from support.workspace import free_port


class Redis(Broker):
    def __init__(self, folder, *settings, port_flag="--port"):
        port = free_port()
        command = [program("redis-server", "redis-server"), "--bind", "127.0.0.1", "--port", 0]
        command += [port_flag, port, "--dir", folder, "--save", "", *settings]
        super().__init__(command, port, folder / "log")
        self.url = f"redis://127.0.0.1:{port}"
        self.client = redis.Redis("127.0.0.1", port, decode_responses=True)

    def strings(self, prefix):
        found = {key: self.client.get(key) for key in self.client.keys(f"{prefix}*")}
        return {key.removeprefix(prefix): text for key, text in found.items() if text is not None}


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as started:
        yield started


@pytest.fixture
def server(shared_server):
    shared_server.client.flushall()
    return shared_server
