import pytest

from support.servers.schema_registry import registry  # noqa: F401
from tailrace.connectors.formats.values.columns import warn_once


@pytest.fixture(autouse=True)
def _warnings_not_yet_given():
    warn_once.cache_clear()
