import contextlib
import itertools

import pytest

from tailrace.testing import Pipeline


@pytest.fixture
def start(tmp_path):
    """Starts a Pipeline from the text of its script."""
    numbers = itertools.count()
    with contextlib.ExitStack() as started:

        def start(sql, **options):
            (script := tmp_path / f"job{next(numbers)}.sql").write_text(sql)
            return started.enter_context(Pipeline(script, **options))

        yield start
