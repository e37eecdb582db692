"""Settings for a process of Tailrace's own that shorten its start, most of which is imports."""

import gc
import os
import sys

# Starting makes about 300,000 objects, nearly all of which last as long as the process.
_START_UP_OBJECTS = 500_000
_USUAL_THRESHOLDS = gc.get_threshold()


def begin_start_up() -> None:
    """Call it before the imports. Garbage is then not collected until `end_start_up`.

    A process that never calls that ends its start-up once it has made many more objects.
    """
    gc.set_threshold(_START_UP_OBJECTS)
    gc.callbacks.append(_on_collection)
    # NumPy's matrix library starts a thread for each core, which would spin for 0.1 s.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # httpx does without its own command line, for which it would import click, rich and Pygments.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


def end_start_up() -> None:
    """Collect garbage as usual from now on, but only among new objects.

    Walking the imported modules would stop every thread for 70 ms at each full collection.
    """
    gc.freeze()
    if _on_collection in gc.callbacks:
        gc.callbacks.remove(_on_collection)
        gc.set_threshold(*_USUAL_THRESHOLDS)


def _on_collection(phase: str, _: object) -> None:
    if phase == "stop":
        end_start_up()
