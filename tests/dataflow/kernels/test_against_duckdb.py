from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from support.harnesses.typed_values import VALUES, sample
from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import spread
from tailrace.dataflow.kernels.rows import Labels, Order, Spans
from tailrace.protos.plan_pb2 import Accumulator
from tailrace.worker.kernels import aggregates

ROWS = 120
ORDERS = {
    Order(False, False): "ASC NULLS LAST",
    Order(False, True): "ASC NULLS FIRST",
    Order(True, False): "DESC NULLS LAST",
    Order(True, True): "DESC NULLS FIRST",
}
every_type = pytest.mark.parametrize("type_name", VALUES)


def ask(sql, **columns):
    return duck.query(sql, pa.record_batch(columns))[0]


def duckdb_ranks(order_by, **columns):
    sql = f"SELECT dense_rank() OVER (ORDER BY {order_by}) FROM input ORDER BY place"
    return ask(sql, place=np.arange(ROWS), **columns).to_numpy()


def assert_same(ours, theirs):
    differing = ask("SELECT (a, b)::TEXT FROM input WHERE a IS DISTINCT FROM b", a=ours, b=theirs)
    assert differing.to_pylist() == []


def random_groups(row_count):
    """Groups of both kinds, each with the label and the row of every membership."""
    random = np.random.default_rng(1)
    labels = random.permutation(row_count) % 50
    yield Labels(labels, 50), labels, np.arange(row_count)
    starts = random.integers(row_count, size=60)
    ends = np.minimum(starts + random.choice([1, 2, 3, 7, 45], 60), row_count)
    yield Spans(starts, ends), *spread(starts, ends - starts)


def assert_aggregates_like_duckdb(function, column):
    for groups, labels, rows in random_groups(len(column)):
        name = Accumulator.Function.Name(function)
        sql = f"SELECT {name}(value) FROM input GROUP BY label ORDER BY label"
        ours = aggregates.aggregate(function, column, groups)
        assert_same(ours, ask(sql, label=labels, value=column.take(rows)))
        if function in (Accumulator.MIN, Accumulator.MAX):
            assert ours.type == column.type


@every_type
def test_sorting_and_comparing(type_name):
    lead, column, last = np.arange(ROWS) % 3, sample(type_name, ROWS), sample("BIGINT", ROWS, 1)
    for order, words in ORDERS.items():
        ranks = duckdb_ranks(f"lead, value {words}, last", lead=lead, value=column, last=last)
        indices, differs = kernels.sort_rows(lead, [column, last], [order, Order()])
        assert indices.tolist() == np.argsort(ranks, kind="stable").tolist()
        assert np.cumsum(differs).tolist() == ranks[indices].tolist()

        ranks = duckdb_ranks(f"value {words}, last", value=column, last=last)
        left, right = [column[1:], last[1:]], [column[:-1], last[:-1]]
        signs = kernels.compare(left, right, [order, Order()], ROWS - 1)
        assert signs.tolist() == np.sign(np.diff(ranks)).tolist()


@every_type
def test_equality_and_grouping(type_name):
    columns = [sample(type_name, ROWS), sample("BOOLEAN", ROWS, 1)]
    ranks = duckdb_ranks("a, b", a=columns[0], b=columns[1])
    same = kernels.equal([c[1:] for c in columns], [c[:-1] for c in columns], ROWS - 1)
    assert same.tolist() == (np.diff(ranks) == 0).tolist()
    assert kernels.changes(columns, ROWS).tolist() == [True, *~same]

    groups = kernels.group(columns, ROWS)
    assert groups.count == ranks.max()
    assert ranks[groups.members()][groups.labels].tolist() == ranks.tolist()


def test_grouping_by_more_combinations_than_an_integer_holds():
    rows = np.random.default_rng(0).integers(1000, size=(500, 12)).repeat(2, axis=0)
    groups = kernels.group([pa.array(column) for column in rows.T], 1000)
    assert groups.sizes().tolist() == [2] * 500
    assert (rows[groups.members()][groups.labels] == rows).all()


@every_type
@pytest.mark.parametrize("function", [Accumulator.COUNT, Accumulator.MIN, Accumulator.MAX])
def test_count_min_and_max(type_name, function):
    assert_aggregates_like_duckdb(function, sample(type_name, ROWS))


@pytest.mark.parametrize("function", [Accumulator.MIN, Accumulator.MAX])
def test_min_and_max_of_a_large_batch_of_text(function):
    assert_aggregates_like_duckdb(function, sample("VARCHAR", 10_000))


@pytest.mark.parametrize(
    "type_name", ["BOOLEAN", "TINYINT", "BIGINT", "UBIGINT", "HUGEINT", "DECIMAL(10,2)"]
)
def test_exact_sums(type_name):
    assert_aggregates_like_duckdb(Accumulator.SUM, sample(type_name, ROWS))


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64()], ids=str)
def test_nan_and_infinity_stay_in_their_own_sums(kind):
    values = [0.5, -2.0, 16777216.0, 1.0, None] * 7 + [np.nan, np.inf, -np.inf]
    column = pa.array(values, kind).take(np.random.default_rng(0).permutation(ROWS) % len(values))
    assert_aggregates_like_duckdb(Accumulator.SUM, column)


def sum_all(values):
    column = pa.array(values, pa.decimal128(38))
    return aggregates.aggregate(Accumulator.SUM, column, Labels(np.zeros(len(values), int), 1))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_sum_may_reach_the_limit_but_not_pass_it(sign):
    largest = sign * (10**38 - 1)
    assert sum_all([largest] * 5 + [-largest] * 4).to_pylist() == [Decimal(largest)]
    wraps_to_zero = [sign * 2**126] * 4
    for values in ([largest, sign], wraps_to_zero):
        with pytest.raises(TailraceError, match=r"SUM overflows DECIMAL\(38,0\)"):
            sum_all(values)


@pytest.mark.parametrize("function", [Accumulator.SUM, Accumulator.MIN, Accumulator.MAX])
@pytest.mark.parametrize("kind", [pa.null(), pa.int32(), pa.float64(), pa.decimal128(9)], ids=str)
def test_only_nulls_give_null(function, kind):
    groups = kernels.group([], 3)
    assert aggregates.aggregate(function, pa.nulls(3, kind), groups).to_pylist() == [None]
    assert aggregates.aggregate(Accumulator.COUNT, pa.nulls(3, kind), groups).to_pylist() == [0]
    assert aggregates.aggregate(Accumulator.COUNT, None, groups).to_pylist() == [3]


def test_the_mean_of_moments_keeps_the_sign_of_an_infinity():
    pairs = pa.array([{"x": x, "y": -x} for x in (1.0, -np.inf, 2.0)])
    (moments,) = aggregates.aggregate(Accumulator.MOMENTS, pairs, kernels.group([], 3)).to_pylist()
    assert (moments["mean_x"], moments["mean_y"]) == (-np.inf, np.inf)
