import datetime as dt
import struct
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.harnesses.typed_values import VALUES, sample
from tailrace.dataflow.kernels import duck
from tailrace.dataflow.kernels.hashing import hash_keys, hash_range, subtask_of

GOLDEN, NULL_WORD = 0x9E3779B97F4A7C15, 0x6C6C756E6C6C756E


def hashes_of(*columns):
    return hash_keys(columns, len(columns[0])).tolist()


def mix(word):
    word %= 2**64
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
    return word ^ word >> 31


def documented_hash(values):
    """docs/stored-formats.md, one value at a time."""
    result = 0
    for value in values:
        result = mix(result + documented_word(value) + GOLDEN)
    return result


def documented_word(value):
    def sequence(words, length):
        return length + sum(mix(word + GOLDEN * place) for place, word in enumerate(words, 1))

    match value:
        case None:
            return NULL_WORD
        case int():
            return value + mix((value + 2**63) >> 64)
        case float():
            return int.from_bytes(struct.pack("<d", value + 0.0), "little")
        case bytes():
            words = [int.from_bytes(value[at : at + 8], "little") for at in range(0, len(value), 8)]
            return sequence(words, len(value))
        case list():
            return sequence(map(documented_word, value), len(value))
        case dict():
            return documented_hash(value.values())


# Stored checkpoints are sorted by these numbers. A change here makes them unreadable.
PINNED = [
    (0, pa.int64(), 0xE220A8397B1DCDAF),
    (-1, pa.int64(), 0xE4D971771B652C20),
    (None, pa.int64(), 0xB42D93E52F9A4230),
    (True, pa.bool_(), 0x910A2DEC89025CC1),
    (2**64 - 1, pa.uint64(), 0x86224A8E1DAE59F9),
    (1.5, pa.float64(), 0xD6DAB18E1392608A),
    (float("nan"), pa.float64(), 0xC72971D82E15BB46),
    (Decimal("-1" + "0" * 30 + ".25"), pa.decimal128(38, 2), 0x8D65270BD05C38F1),
    ("", pa.string(), 0xE220A8397B1DCDAF),
    ("Tailrace: größer als acht", pa.string(), 0xD56A1C816B1529F3),
    (dt.date(2024, 2, 29), pa.date32(), 0x076DE3AF40FE6332),
    (dt.time(12, 30), pa.time64("us"), 0x5A8F0D2B5A36E145),
    (dt.datetime(1969, 12, 31, 23, 59), pa.timestamp("us"), 0xE3274BE438BC7FE3),
    (1_000_000_001, pa.timestamp("ns"), 0x9248D9CF50A40329),
    ((1, 2, 3000), pa.month_day_nano_interval(), 0x902ABAAE7D5A1EFE),
    ([1, None, 3], pa.list_(pa.int32()), 0x3A053A6D2DDED5B3),
    ({"a": 1, "b": "x"}, pa.struct([("a", pa.int8()), ("b", pa.string())]), 0x21F973388EA9487F),
    ([("a", 1)], pa.map_(pa.string(), pa.int64()), 0xBF9B937022C3D2C1),
]


@pytest.mark.parametrize(("value", "kind", "expected"), PINNED, ids=str)
def test_hashes_never_change(value, kind, expected):
    assert hashes_of(pa.array([value], kind)) == [expected]


def test_the_mixer_is_splitmix64():
    first_output_for_seed_0 = 0xE220A8397B1DCDAF
    assert hashes_of(pa.array([0])) == [first_output_for_seed_0]


@given(
    st.lists(
        st.tuples(
            st.none() | st.integers(-(10**38) + 1, 10**38 - 1),
            st.none() | st.binary(max_size=40),
            st.none() | st.lists(st.none() | st.floats(allow_nan=False), max_size=3),
            st.none() | st.fixed_dictionaries({"a": st.none() | st.integers(0, 2**64 - 1)}),
        ),
        min_size=1,
    )
)
def test_the_hash_is_the_documented_one(rows):
    kinds = [pa.decimal128(38), pa.binary(), pa.list_(pa.float64()), pa.struct({"a": pa.uint64()})]
    columns = map(pa.array, zip(*rows, strict=True), kinds)
    assert hashes_of(*columns) == [documented_hash(row) for row in rows]


@pytest.mark.parametrize("type_name", VALUES)
def test_hashes_group_rows_as_duckdb_does(type_name):
    column = sample(type_name, 200)
    hashes = hash_keys([column], len(column))
    counts = duck.query(
        "SELECT count(DISTINCT hash) FROM input GROUP BY value",
        pa.record_batch({"value": column, "hash": hashes}),
    )
    assert counts[0].to_pylist() == [1] * len(set(hashes.tolist()))
    assert [hashes_of(column[row : row + 1])[0] for row in range(20)] == hashes[:20].tolist()
    assert hashes_of(column[:0]) == []


@pytest.mark.parametrize(
    ("values", "kinds"),
    [
        ([0, 100, None], [pa.int64(), pa.int8(), pa.uint16(), pa.uint64(), pa.decimal32(5)]),
        ([-5, None], [pa.int64(), pa.int16(), pa.decimal128(38), pa.decimal256(50)]),
        ([2**63 + 5], [pa.uint64(), pa.decimal128(38)]),
        ([1.5, -0.0, float("nan"), None], [pa.float64(), pa.float32()]),
        (
            ["ab", None, "ab"],
            [
                pa.string(),
                pa.large_string(),
                pa.string_view(),
                pa.binary(2),
                pa.dictionary(pa.int8(), pa.string()),
            ],
        ),
        ([dt.datetime(1960, 1, 2)], [pa.timestamp(unit) for unit in ("us", "s", "ms", "ns")]),
        ([dt.date(1960, 1, 2)], [pa.date32(), pa.date64()]),
        ([[1, 2], None], [pa.list_(pa.int64()), pa.large_list(pa.int8()), pa.list_(pa.int8(), 2)]),
        ([None], [pa.null(), pa.string(), pa.list_(pa.int8())]),
    ],
)
def test_width_and_layout_do_not_matter(values, kinds):
    assert len({tuple(hashes_of(pa.array(values, kind))) for kind in kinds}) == 1


def test_a_huge_value_among_many_small_ones():
    values = [b"%d" % number for number in range(10_000)]
    values[5000] = b"x" * 1_000_003
    assert hashes_of(pa.array(values)) == [documented_hash([value]) for value in values]


def test_no_columns_belong_to_the_first_subtask():
    assert hash_keys([], 3).tolist() == subtask_of(hash_keys([], 3), 7).tolist() == [0, 0, 0]


@pytest.mark.parametrize("stride", [1, 1000, 2**32])
@pytest.mark.parametrize("kind", [pa.int64(), pa.string()], ids=str)
def test_sequential_keys_spread_evenly(stride, kind):
    hashes = hash_keys([pa.array(np.arange(70_000) * stride).cast(kind)], 70_000)
    assert len(np.unique(hashes)) == 70_000
    assert np.abs(np.bincount(subtask_of(hashes, 7)) - 10_000).max() < 400


@pytest.mark.parametrize("parallelism", [1, 2, 3, 7, 64, 1000])
def test_ranges_tile_all_hashes_and_agree_with_routing(parallelism):
    firsts, lasts = zip(*(hash_range(n, parallelism) for n in range(parallelism)), strict=True)
    assert [*firsts, 2**64] == [0, *(last + 1 for last in lasts)]
    for ends in (firsts, lasts):
        assert subtask_of(np.array(ends, np.uint64), parallelism).tolist() == [*range(parallelism)]
