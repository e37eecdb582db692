"""An MQTT broker on loopback, and clients of its own."""

import contextlib
import getpass
import json
import secrets

import pytest
from paho.mqtt import publish
from paho.mqtt.client import CallbackAPIVersion, Client

from support.connectors.brokers import Broker
from support.servers import program
from support.workspace import free_port, wait_until


class Mosquitto(Broker):
    def __init__(self, folder, settings="allow_anonymous true"):
        port, config, self.log = free_port(), folder / "mosquitto.conf", folder / "log"
        config.write_text(
            f"user {getpass.getuser()}\nset_tcp_nodelay true\npersistence_location {folder}/\n"
            f"listener {port} 127.0.0.1\n{settings}\n"
        )
        super().__init__([program("mosquitto", "mosquitto"), "-c", config], port, self.log)
        self.url = f"tcp://127.0.0.1:{port}"

    def options(self, topic, **more):
        return {"url": self.url, "topic": topic, **more}

    def publish(self, topic, messages, qos=1, retain=False):
        publish.multiple([(topic, each, qos, retain) for each in messages], "127.0.0.1", self.port)

    @contextlib.contextmanager
    def subscriber(self, topic):
        """Gives a function that returns the rows so far. Its session outlasts a restart."""
        rows, answers = [], []
        client = Client(CallbackAPIVersion.VERSION2, f"test-{topic}", clean_session=False)
        client.on_message = lambda _client, _data, message: rows.append(json.loads(message.payload))
        client.on_subscribe = lambda *_: answers.append(1)
        client.connect("127.0.0.1", self.port)

        def read():
            """A broker answers in order, so all that it has sent comes before this answer."""
            count = None
            while count != len(rows):
                count = len(rows)
                answers.clear()
                while client.subscribe("nothing")[0]:
                    client.reconnect()
                wait_until(lambda: client.loop(0.1) or answers, pause=0)
                count = count if answers else None
            return list(rows)

        client.subscribe(topic, 1)
        wait_until(lambda: client.loop(0.1) or answers, pause=0)
        try:
            yield read
        finally:
            client.disconnect()


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("mqtt")) as started:
        yield started


@pytest.fixture
def start_broker(tmp_path_factory, request):
    def start(settings=""):
        own = Mosquitto(tmp_path_factory.mktemp("mqtt"), f"allow_anonymous true\n{settings}")
        own.start()
        request.addfinalizer(own.kill)
        return own

    return start


@pytest.fixture
def topic():
    return f"t{secrets.token_hex(5)}"
