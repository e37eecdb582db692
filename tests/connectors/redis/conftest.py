import pytest

from support.brokers import bench  # noqa: F401
from support.redis_server import Redis


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as started:
        yield started


@pytest.fixture
def server(shared_server):
    shared_server.client.flushall()
    return shared_server


@pytest.fixture
def table(bench, server):  # noqa: F811
    """Builds a side of a table whose keys start with 'k:'."""

    def build(side, options=(), **more):
        written = {"address": server.url, "target.key_prefix": "k:", **dict(options)}
        return bench.build(side, "redis", written, **{"key": ("id",)} | more)

    return build
