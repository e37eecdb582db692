import pytest

from tailrace.connectors.web import endpoint, feed, http_server, webhook_sender


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    """For connectors in this process. Those of the real command keep their own."""
    monkeypatch.setattr(endpoint.RETRY, "first_pause", 0.01)
    monkeypatch.setattr(feed, "UNREACHED_SECONDS", 0.1)
    monkeypatch.setattr(webhook_sender, "UNREACHED_SECONDS", 0.1)
    monkeypatch.setattr(http_server.PORT_RETRY, "seconds", 0.1)
