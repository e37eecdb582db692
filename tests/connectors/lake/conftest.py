import pytest

from support.connectors.lake import LAKES


@pytest.fixture(params=LAKES)
def lake(request, tmp_path):
    return LAKES[request.param](tmp_path)


@pytest.fixture
def delta(tmp_path):
    return LAKES["delta"](tmp_path)


@pytest.fixture
def iceberg(tmp_path):
    return LAKES["iceberg"](tmp_path)
