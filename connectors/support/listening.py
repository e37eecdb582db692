"""A listening socket and an HTTP protocol with limits, for connectors that serve HTTP."""

from tailrace.dataflow.network.listening import MOST_CONNECTIONS, TimeoutProtocol, listen

__all__ = ["MOST_CONNECTIONS", "TimeoutProtocol", "listen"]
