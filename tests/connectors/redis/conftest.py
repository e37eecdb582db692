import pytest

from support.connectors.brokers import bench  # noqa: F401
from support.servers.redis import server, shared_server  # noqa: F401


@pytest.fixture
def table(bench, server):  # noqa: F811
    """Builds a side of a table whose keys start with 'k:'."""

    def build(side, options=(), **more):
        written = {"address": server.url, "target.key_prefix": "k:", **dict(options)}
        return bench.build(side, "redis", written, **{"key": ("id",)} | more)

    return build
