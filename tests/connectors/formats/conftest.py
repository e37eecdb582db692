import pytest

from support.schema_registry import Registry
from tailrace.connectors.formats.values.missing_columns import warn_once


@pytest.fixture
def registry():
    with Registry() as running:
        yield running


@pytest.fixture(autouse=True)
def _warnings_not_yet_given():
    warn_once.cache_clear()
