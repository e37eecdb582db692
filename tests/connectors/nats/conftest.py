import pytest

from support.brokers import bench  # noqa: F401
from support.nats_server import Nats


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
