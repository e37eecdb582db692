"""What a seed stands for: a query, its inputs, and when to flush, checkpoint and restart."""

import contextlib
import random

from sql.random_joins import query_for
from sql.random_tables import RandomTables
from sql.tiny_limits import tiny_limits
from sql.trial import SINK, Trial
from support.harnesses.sql_cases import compile_script

_PARALLELISMS = (1, 2, 3)
_MOST_RESTARTS = 2


def run_seed(seed):
    pick = random.Random(seed)
    tables, query = RandomTables(pick), query_for(seed, pick)
    script = "".join(map(tables.declaration, sorted(query.tables)))
    script += f"CREATE TABLE {SINK} WITH (connector = 'blackhole');\nINSERT INTO {SINK} {query.sql}"
    try:
        _run(pick, compile_script(script), query, tables)
    except Exception as error:
        error.add_note(f"Seed {seed}:\n{script}")
        raise


def _run(pick, plan, query, tables):
    runs_twice, is_tiny = pick.random() < 0.2, pick.random() < 0.25
    # The end of input makes times final, so a second run's rows must come after them. A join
    # with no bounds on time would bring the old times back.
    pauses = runs_twice and any(node.HasField("reject_late") for node in plan.nodes)
    if pauses and any(n.HasField("join") and not n.join.HasField("interval") for n in plan.nodes):
        runs_twice = False
    inputs = {name: tables.input(name, pauses_halfway=pauses) for name in sorted(query.tables)}
    with (
        tiny_limits() if is_tiny else contextlib.nullcontext(),
        Trial(plan, query.batch_sql, inputs, pick.choice(_PARALLELISMS)) as trial,
    ):
        if runs_twice:
            _feed(pick, trial, 0.5)
            trial.end()
            trial.restart(pick.choice(_PARALLELISMS))
        _feed(pick, trial, 1.0)
        trial.end()


def _feed(pick, trial, share):
    restarts = 0
    while unfed := trial.unfed(share):
        table = pick.choice(list(unfed))
        trial.feed(table, min(unfed[table], pick.choice([1, 4, 8, 8, 12, 16])))
        draw = pick.random()
        if draw < 0.25:
            trial.engine.flush(lambda task: pick.random() < 0.6)
        elif draw < 0.6:
            trial.checkpoint()
        # Half of these follow a checkpoint, and the others drop work.
        if (draw < 0.07 or 0.48 < draw < 0.65) and restarts < _MOST_RESTARTS:
            restarts += 1
            trial.restart(pick.choice(_PARALLELISMS))
