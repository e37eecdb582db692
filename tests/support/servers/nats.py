"""A NATS server on loopback, and a client of its own."""

import asyncio
import json
import secrets

import nats
import pytest

from support.connectors.brokers import Broker
from support.servers import program
from support.workspace import free_port


class Nats(Broker):
    def __init__(self, folder, settings=""):
        port, config = free_port(), folder / "nats.conf"
        config.write_text(
            f'listen: "127.0.0.1:{port}"\njetstream {{ store_dir: "{folder}" }}\n{settings}\n'
        )
        super().__init__(
            [program("nats-server", "nats-server"), "-c", config], port, folder / "log"
        )
        self.url = f"nats://127.0.0.1:{port}"
        self.login = {}

    def call(self, work):
        async def connected():
            async with await nats.connect(self.url, **self.login) as client:
                return await work(client)

        return asyncio.run(connected())

    def api(self, endpoint, **request):
        body = json.dumps(request).encode() if request else b""
        answer = json.loads(self.call(lambda c: c.request(f"$JS.API.{endpoint}", body, 10)).data)
        assert "error" not in answer, answer
        return answer

    def new_stream(self, name=None, **config):
        """It takes its name as a subject, and all the subjects below that."""
        name = name or f"s{secrets.token_hex(5)}"
        self.api(f"STREAM.CREATE.{name}", name=name, subjects=[name, f"{name}.>"], **config)
        return name

    def options(self, stream, **more):
        return {"servers": self.url, "stream": stream, **more}

    def publish(self, subject, messages, headers=None):
        async def send(client):
            stream = client.jetstream(timeout=30)
            for message in messages:
                await stream.publish(subject, message, headers=headers)

        self.call(send)

    def state(self, stream):
        return self.api(f"STREAM.INFO.{stream}")["state"]

    def messages(self, stream):
        count = self.state(stream)["messages"]

        async def read(client):
            inbox = await client.jetstream(timeout=30).subscribe(stream, ordered_consumer=True)
            return [await inbox.next_msg(30) for _ in range(count)]

        return self.call(read)

    def rows(self, stream):
        return [json.loads(message.data) for message in self.messages(stream)]


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Nats(tmp_path_factory.mktemp("nats")) as started:
        yield started


@pytest.fixture
def own_server(tmp_path_factory):
    with Nats(tmp_path_factory.mktemp("nats")) as started:
        yield started


@pytest.fixture
def stream(server):
    return server.new_stream()
