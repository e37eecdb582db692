from support.connectors.brokers import bench  # noqa: F401
from support.servers.mosquitto import broker, start_broker, topic  # noqa: F401
