"""Packed sorts against NumPy's plain ones, on values whose bits do not all fit a word."""

import numpy as np
import pyarrow as pa
import pytest

from tailrace.dataflow.kernels import hashing, sorting
from tailrace.dataflow.kernels import rows as kernels

COUNT = 5000
RANDOM = np.random.default_rng(0)
EXTREMES = np.array([-(2**63), -1, 0, 2**63 - 1])
VALUES = {
    "few": RANDOM.integers(-3, 3, COUNT),
    "any": RANDOM.integers(-(2**63), 2**63, COUNT),
    "close beside an outlier": np.append(RANDOM.integers(0, 50, COUNT - 1), 2**62),
    "extremes": RANDOM.choice(EXTREMES, COUNT) ^ RANDOM.integers(0, 4, COUNT),
    "unsigned": RANDOM.integers(0, 2**64, COUNT, np.uint64) | np.uint64(2**63 - 2**5),
    "narrow": RANDOM.integers(-128, 128, COUNT, np.int8),
    "sorted": np.arange(COUNT) // 3,
    "equal": np.zeros(COUNT, np.int64),
}


@pytest.mark.parametrize("name", VALUES)
def test_integers_sort_stably(name):
    order, in_order = sorting.sort_integers(VALUES[name])
    assert order.tolist() == np.argsort(VALUES[name], kind="stable").tolist()
    assert in_order.tolist() == sorted(VALUES[name].tolist())


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("tie_count", [1, 7, 3000])
@pytest.mark.parametrize("name", VALUES)
def test_ties_are_broken_stably(name, tie_count, descending):
    leading, values = np.arange(COUNT) * 31 % tie_count, VALUES[name]
    order, differs = kernels.sort_rows(leading, [pa.array(values)], [kernels.Order(descending)])
    assert order.tolist() == np.lexsort((~values if descending else values, leading)).tolist()
    rows = list(zip(leading[order].tolist(), values[order].tolist(), strict=True))
    assert differs.tolist() == [True, *map(tuple.__ne__, rows, rows[1:])]


@pytest.mark.parametrize("distinct_count", [50, 45_000])
def test_scattered_integers_group_alike_by_hashing_and_by_sorting(distinct_count):
    codes = RANDOM.integers(distinct_count, size=50_000)
    groups = kernels.group([pa.array(codes * 2**40, mask=codes == 7)], len(codes))
    assert groups.count == len(set(codes))
    assert (codes[groups.members()][groups.labels] == codes).all()


@pytest.mark.parametrize("hash_bits", [64, 12])
def test_many_texts_group_by_their_hashes_unless_those_collide(hash_bits, monkeypatch):
    real_hash = hashing.hash_keys
    monkeypatch.setattr(hashing, "hash_keys", lambda *keys: real_hash(*keys) >> 64 - hash_bits)
    codes = RANDOM.integers(400_000, size=160_000)
    groups = kernels.group([pa.array(codes).cast(pa.string())], len(codes))
    assert groups.count == len(np.unique(codes))
    assert (codes[groups.members()][groups.labels] == codes).all()
