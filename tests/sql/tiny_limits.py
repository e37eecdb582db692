"""Sizes so small that a few dozen rows are merged, bucketed, held and cut as millions are."""

import contextlib
from unittest import mock

from tailrace.dataflow.kernels import sorting
from tailrace.worker.operators import base, batching, staging
from tailrace.worker.operators.aggregate import accumulators
from tailrace.worker.operators.join import interval, pairing
from tailrace.worker.operators.rank import blocks, ties
from tailrace.worker.operators.scalar import unnest
from tailrace.worker.operators.window import assign, window_aggregate
from tailrace.worker.state import ranks
from tailrace.worker.state.limits import Limits
from tailrace.worker.state.store import StateStore
from tailrace.worker.tasks import chain

_STATE = Limits(
    buffer_rows=2,
    fanout=2,
    smallest_tier_rows=2,
    merge_step_bytes=512,
    bucket_rows=4,
    pack_bytes=2048,
)
_BATCH_ROWS, _PASS_ROWS = 13, 9


def _tiny_store(folder, writer, hashes, restored, limits):
    return StateStore(folder, writer, hashes, restored, _STATE)


@contextlib.contextmanager
def tiny_limits():
    replacements = [
        (chain, "StateStore", _tiny_store),
        (sorting, "FEWEST_PACKED", 2),
        (accumulators, "LONGEST_WHOLE_LIST", 0),
        (ranks, "MOST_PARTS", 2),
        (batching, "HELD_ROWS", _PASS_ROWS),
        (blocks, "BLOCK_ROWS", 2),
        (staging, "STEP_ROWS", _PASS_ROWS),
        (ties, "LARGE_TIE_ROWS", 1),
        (base, "PASS_ROWS", _PASS_ROWS),
        (window_aggregate, "PASS_ROWS", _PASS_ROWS),
    ]
    for module in (assign, base, interval, pairing, unnest, window_aggregate):
        replacements.append((module, "MAX_BATCH_ROWS", _BATCH_ROWS))
    with contextlib.ExitStack() as patches:
        for replacement in replacements:
            patches.enter_context(mock.patch.object(*replacement))
        yield
