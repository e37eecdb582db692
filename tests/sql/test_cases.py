"""Every case in batches of several sizes, with a restore and rescale halfway."""

import contextlib
import itertools
import zlib

import pytest

from sql.case_files import CASES, IS_THOROUGH
from sql.case_tables import inputs, with_tables
from sql.tiny_limits import tiny_limits
from sql.trial import SINK, Trial, is_updating
from support.harnesses.sql_cases import compile_script

# The sizes of batches in turn, the parallelism before and after, and the limits.
SCHEDULES = [
    ((1, 40), (1, 3), contextlib.nullcontext),
    ((25, 40), (2, 1), tiny_limits),
]


def feed(trial, sizes, share):
    sizes = itertools.cycle(sizes)
    while unfed := trial.unfed(share):
        size = next(sizes)
        for table, count in unfed.items():
            trial.feed(table, min(size, count))
        if trial.unfed(share):
            trial.engine.flush()


@pytest.mark.quick_sample(40)
@pytest.mark.parametrize("case", CASES, ids=[case.name for case in CASES])
def test_a_case_gives_the_batch_answer(case):
    answer = case.answer()
    assert (answer.num_rows == 0) == case.is_empty
    script = case.inserting(SINK, "connector = 'blackhole'", answer.num_columns)
    plan = compile_script(with_tables(script))
    assert is_updating(plan) == case.is_updating

    own = SCHEDULES[zlib.crc32(case.name.encode()) % len(SCHEDULES)]
    for sizes, (before, after), limits in SCHEDULES if IS_THOROUGH else [own]:
        with limits(), Trial(plan, case.batch_query, inputs(), before) as trial:
            feed(trial, sizes, 0.5)
            trial.checkpoint(compares=case.is_checked_early)
            trial.restart(after)
            feed(trial, sizes, 1.0)
            trial.end()
