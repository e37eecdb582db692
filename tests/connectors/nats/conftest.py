from support.connectors.brokers import bench  # noqa: F401
from support.servers.nats import own_server, server, stream  # noqa: F401
