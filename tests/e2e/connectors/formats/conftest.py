from support.servers.schema_registry import registry  # noqa: F401
