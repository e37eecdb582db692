import pytest

from tailrace.connectors.web import endpoint
from tailrace.connectors.web.feed import source as feed
from tailrace.connectors.web.http import server
from tailrace.connectors.web.webhook import sender


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    """For connectors in this process. Those of the real command keep their own."""
    monkeypatch.setattr(endpoint.RETRY, "first_pause", 0.01)
    monkeypatch.setattr(feed, "UNREACHED_SECONDS", 0.1)
    monkeypatch.setattr(sender, "UNREACHED_SECONDS", 0.1)
    monkeypatch.setattr(server.PORT_RETRY, "seconds", 0.1)
