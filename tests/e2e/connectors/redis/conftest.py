from support.servers.redis import server, shared_server  # noqa: F401
