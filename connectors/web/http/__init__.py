"""The `http` source: a server that stores the events posted to it, and then answers."""

from tailrace.connectors import Connector
from tailrace.connectors.web.http.source import HttpSource

connector = Connector(
    source=HttpSource, summary="Events posted over HTTP: each acknowledged one, exactly once."
)
