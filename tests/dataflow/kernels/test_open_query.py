import random

import duckdb
import pyarrow as pa
import pytest

from tailrace.compiler.bind.expressions import functions
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.kernels.duck import OpenQuery
from tailrace.worker.operators.scalar.expressions import CLOCK_NAMES, Expressions

SCHEMA = pa.schema([pa.field("n", pa.int64(), nullable=False), ("text", pa.string())])


def batches(seed, count=40):
    chance, first = random.Random(seed), 0
    for _ in range(count):
        numbers = range(first, first := first + chance.choice([1, 2, 255, 256, 257, 3000, 5000]))
        texts = [None if n % 7 == 0 else f"t{n}" for n in numbers]
        yield pa.record_batch([list(numbers), texts], schema=SCHEMA)


@pytest.mark.parametrize("seed", range(3))
def test_an_open_query_gives_each_batch_its_own_results(seed):
    sql = "SELECT n + 1, upper(text), [n, n], {'a': text} FROM input"
    opened = OpenQuery(duck.connection().cursor(), sql, SCHEMA)
    for batch in batches(seed):
        assert opened.map(batch) == duck.query(sql, batch)


@pytest.mark.parametrize(
    ("sqls", "predicate"),
    [
        (["n", "text || 'x'"], ""),
        (["n"], "n % 3 = 0 AND text LIKE 't1%'"),
        (["n"], "false"),
        (["100 // n"], "n <> 0"),
        (["coalesce(n, error('no row is NULL'))"], ""),
        (["[n, 1]::BIGINT[2]", "map([1], [text])", "NULL", "1.5::DECIMAL(4, 2)"], "n > 300"),
    ],
)
def test_expressions_give_the_same_after_many_small_batches(sqls, predicate):
    seasoned = Expressions(sqls, ["n", "text"], predicate)
    for batch in batches(0, 60):
        fresh = Expressions(sqls, ["n", "text"], predicate)
        assert seasoned.evaluate(batch) == fresh.evaluate(batch)


def test_a_run_of_small_batches_is_planned_no_more(monkeypatch):
    expressions, batch = Expressions(["n * 2"], ["n"], "n > 0"), next(batches(0))[:1]
    for _ in range(2 * duck.TRICKLE_BATCHES + 1):
        expressions.evaluate(batch)
    monkeypatch.delattr(duck.Prepared, "run")
    assert expressions.evaluate(pa.record_batch([[4], [""]], schema=SCHEMA))[0].to_pylist() == [8]


def test_a_failing_row_among_small_batches_is_named_and_spoils_no_later_one():
    expressions = Expressions(["text::INT"], ["text"])
    for number in range(100):
        if number % 30 == 29:
            with pytest.raises(duckdb.ConversionException, match="'seven'"):
                expressions.evaluate(pa.record_batch({"text": ["1", "seven"]}))
        found = expressions.evaluate(pa.record_batch({"text": [str(number)]}))
        assert found[0].to_pylist() == [number]


def test_the_clock_moves_on_through_small_batches():
    expressions, batch = Expressions(["epoch_us(now())"], ["n"]), next(batches(0))[:1]
    times = [expressions.evaluate(batch)[0][0].as_py() for _ in range(4 * duck.TRICKLE_BATCHES)]
    assert times == sorted(times) and times[-1] > times[2 * duck.TRICKLE_BATCHES + 2]


def test_every_function_that_reads_the_clock_is_known_by_its_name():
    listed = "SELECT function_name FROM duckdb_functions() WHERE stability = 'VOLATILE'"
    for_each_row = [name for (name,) in duckdb.sql(listed).fetchall()]
    _, macros = functions._catalogue()
    clocks = [
        name
        for name in filter(functions.in_duckdb, functions.callable_names())
        if functions.kind_of(name) is functions.Kind.VOLATILE
        and name not in for_each_row
        and not any(f"{other}(" in macros.get(name, "").replace('"', "") for other in for_each_row)
    ]
    assert "now" in clocks and [name for name in clocks if not CLOCK_NAMES.search(name)] == []
