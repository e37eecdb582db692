from support.connectors.kafka import broker  # noqa: F401
