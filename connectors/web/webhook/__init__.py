"""The `webhook` sink, which posts rows to a URL."""

from tailrace.connectors import Connector
from tailrace.connectors.web.webhook.sink import WebhookSink

connector = Connector(
    sink=WebhookSink, summary="Posts rows to a URL: at least once, with idempotency keys."
)
