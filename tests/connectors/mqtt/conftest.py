import secrets

import pytest

from support.brokers import bench  # noqa: F401
from support.mosquitto import Mosquitto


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
