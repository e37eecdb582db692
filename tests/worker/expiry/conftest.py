import itertools

import pytest

from support.harnesses.expiry import Job, plan_of
from support.harnesses.udfs import inspect_in_process

__all__ = ["inspect_in_process"]


@pytest.fixture
def start(tmp_path, monkeypatch, inspect_in_process):
    numbers = itertools.count()

    def started(query, *arguments, **options):
        plan = plan_of(query, *arguments, **options)
        return Job(plan, tmp_path / str(next(numbers)), monkeypatch)

    return started
