"""Redis: lookups by key, and a sink that keeps keys equal to a query's answer."""

from tailrace.connectors import Connector
from tailrace.connectors.redis.lookup import RedisSource
from tailrace.connectors.redis.sink import RedisSink

connector = Connector(
    RedisSource, RedisSink, summary="Redis: lookups, and upserts that are applied exactly once."
)
