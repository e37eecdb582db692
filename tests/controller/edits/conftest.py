import itertools

import pytest

from support.editing import Pipeline, plan_of
from support.udfs import inspect_in_process

__all__ = ["inspect_in_process"]


@pytest.fixture
def pipeline(tmp_path):
    """Starts a script, gives it some instalments and takes a checkpoint."""
    numbers = itertools.count()

    def started(script, instalments=(), parallelism=1, udfs=""):
        running = Pipeline(plan_of(script, udfs), tmp_path / str(next(numbers)), parallelism)
        for each in instalments:
            running.read(each)
        running.checkpoint()
        return running

    return started
