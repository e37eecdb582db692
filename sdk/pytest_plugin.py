"""The pytest fixture. Every pytest run loads this, so the engine is imported only on use."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from tailrace.testing import Pipeline


@pytest.fixture
def tailrace_pipeline(request: pytest.FixtureRequest) -> Iterator[Callable[..., "Pipeline"]]:
    """Starts a `tailrace.testing.Pipeline`, with paths from the test's folder, and closes it."""
    from tailrace.testing import Pipeline

    folder = request.path.parent
    with contextlib.ExitStack() as started:

        def start(script: str | os.PathLike[str], udfs: Any = (), **options: Any) -> Pipeline:
            if not isinstance(udfs, Mapping):
                paths = [udfs] if isinstance(udfs, str | os.PathLike) else udfs
                udfs = [folder / path for path in paths]
            return started.enter_context(Pipeline(folder / script, udfs=udfs, **options))

        yield start
