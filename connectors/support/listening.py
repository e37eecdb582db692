"""For connectors that serve HTTP. It is apart from the package's root, since it loads uvicorn."""

from tailrace.dataflow.network.listening import MOST_CONNECTIONS, ImpatientProtocol, listen

__all__ = ["MOST_CONNECTIONS", "ImpatientProtocol", "listen"]
