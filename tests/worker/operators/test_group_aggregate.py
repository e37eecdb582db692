import pyarrow as pa

from support.engine import Engine
from support.harnesses.sql_cases import compile_script
from tailrace.dataflow.changes.changelog import WEIGHT

SCRIPT = """
CREATE TABLE changes (k BIGINT, v BIGINT)
WITH (connector = 'filesystem', path = 'changes.json', format = 'debezium_json');
CREATE TABLE out WITH (connector = 'blackhole');
INSERT INTO out
SELECT k, sum(v) AS total FROM changes GROUP BY k QUALIFY rank() OVER (ORDER BY count(*)) = 1
"""


def test_a_first_sum_of_no_values_is_retracted_as_it_was_emitted(tmp_path):
    engine = Engine(compile_script(SCRIPT), tmp_path)
    for key, weight in ((1, 1), (1, -1), (2, 1)):
        change = {"k": [key], "v": pa.nulls(1, pa.int64()), WEIGHT.name: [weight]}
        engine.feed("changes", pa.record_batch(change))
        engine.checkpoint()
    emitted = pa.Table.from_batches(engine.committed["out"])
    assert emitted.select(["k", WEIGHT.name]).to_pydict() == {
        "k": [1, 1, 2],
        WEIGHT.name: [1, -1, 1],
    }
