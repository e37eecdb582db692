import contextlib

import pytest

from support.docs.reader import Reader
from support.harnesses.udfs import inspect_in_process

__all__ = ["inspect_in_process"]


@pytest.fixture
def reader(workspace, installed, tmp_path_factory):
    """One who has installed the wheel."""
    opened = Reader(workspace, installed.bin, tmp_path_factory.mktemp("typed"))
    with contextlib.closing(opened):
        yield opened
