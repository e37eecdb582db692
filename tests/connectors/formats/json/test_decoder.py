"""JSON messages to rows."""

import json
import math
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.connectors.formats.json.decoder import JsonDecoder
from tailrace.connectors.formats.options import FieldOptions


def decode(messages, columns=None, options=None, **types):
    """The good rows, and the reason for each bad message by its place."""
    raw = pa.array(
        [each.encode() if isinstance(each, str) else each for each in messages], "binary"
    )
    decoder = JsonDecoder(pa.schema(types.items()), FieldOptions.model_validate(options or {}))
    decoded = decoder.decode(raw, list(types) if columns is None else columns)
    decoded.batch.validate(full=True)
    bad = {}
    if problems := decoded.problems:
        places = decoded.records[problems.records].tolist()
        bad = dict(zip(places, problems.details.to_pylist(), strict=True))
    assert decoded.batch.num_rows + len(bad) == len(decoded.records)
    return decoded.batch.to_pylist(), bad


def test_a_broken_message_spoils_no_other():
    messages = ['{"v":1}', '{"v":', '{"v":2}', b"\xff", "[1]", " ", None, '{"v":3}{', ' {"v":4}']
    rows, bad = decode(messages, v=pa.int64())
    assert rows == [{"v": 1}, {"v": 2}, {"v": 4}]
    assert [(place, reason.split(";")[0]) for place, reason in bad.items()] == [
        (1, "not valid JSON"),
        (3, "not valid UTF-8"),
        (4, "not a JSON object"),
        (7, "not valid JSON"),
    ]
    assert decode(messages, [], v=pa.int64()) == ([{}] * 3, bad)


def test_an_unusable_time_is_a_bad_row_and_a_missing_one_is_null():
    messages = ['{"t":1}', '{"t":{"a":1}}', "{}", '{"t":"2"}']
    rows, bad = decode(messages, options={"timestamp_format": "unix_seconds"}, t=pa.timestamp("us"))
    assert [row["t"] for row in rows] == [
        datetime(1970, 1, 1, 0, 0, 1),
        None,
        datetime(1970, 1, 1, 0, 0, 2),
    ]
    assert bad[1].startswith('column "t": cannot read "{"a":1}" as TIMESTAMP')


def test_the_reason_names_column_value_and_type():
    _, bad = decode(['{"fare":"abc"}'], fare=pa.decimal128(10, 2))
    assert bad == {0: 'column "fare": cannot read "abc" as DECIMAL(10,2)'}


def test_long_numbers_never_pass_through_a_float():
    number = "12345678901234567890.123456789"
    wide = pa.decimal128(38, 9)
    message = f'{{"s":"\\":{number}","D":{number},"l":[{number}],"n":9007199254740993}}'
    rows, _ = decode([message], s=pa.string(), d=wide, l=pa.list_(wide), n=pa.int64())
    exact = Decimal(number)
    assert rows == [{"s": f'":{number}', "d": exact, "l": [exact], "n": 9007199254740993}]


def test_floats_need_not_be_finite():
    rows, _ = decode(['{"f":NaN}', '{"f":-Infinity}', '{"f":"Infinity"}'], f=pa.float64())
    assert math.isnan(rows[0]["f"])
    assert rows[1:] == [{"f": -math.inf}, {"f": math.inf}]


def test_a_key_in_another_case_counts_unless_it_is_declared_itself():
    messages = ['{"ZONE":"x","a":1}', '{"Zone":"no","zone":"y","A":2}']
    rows, _ = decode(messages, zone=pa.string(), a=pa.int64(), A=pa.int64())
    assert rows == [{"zone": "x", "a": 1, "A": None}, {"zone": "y", "a": None, "A": 2}]


@pytest.mark.parametrize("name", ["it's", 'a"b', "a.b", "a/b~", "*", "0", "$", "é", "a\\b", "[*]"])
def test_a_name_is_only_text(name):
    message = json.dumps({"a": {"b": 0}, name: 7, "plain": 1})
    types = {name: pa.int64(), "plain": pa.int64()}
    assert decode([message], **types) == ([{name: 7, "plain": 1}], {})


def test_nested_values_are_as_strict_as_others():
    shape = pa.struct([("id", pa.int64()), ("tags", pa.list_(pa.int8()))])
    values = ['[{"ID":1,"tags":[1,null]},null]', "[]", "null", '[{"tags":[1,1.5]}]', "[3]", "{}"]
    rows, bad = decode([f'{{"v":{value}}}' for value in values], v=pa.list_(shape))
    assert [row["v"] for row in rows] == [[{"id": 1, "tags": [1, None]}, None], [], None]
    assert bad[3] == 'column "v[].tags[]": cannot read "1.5" as TINYINT'
    assert list(bad) == [3, 4, 5]


def test_maps():
    messages = ['{"m":{"1":2,"3":null}}', '{"m":{"x":2}}', "{}"]
    rows, bad = decode(messages, m=pa.map_(pa.int64(), pa.int64()))
    assert (rows, list(bad)) == ([{"m": [(1, 2), (3, None)]}, {"m": None}], [1])


SPARSE = st.dictionaries(
    st.sampled_from(["n", "N", "s", "other"]),
    st.none() | st.integers(-200, 200) | st.sampled_from([1.5, True, "7", "é\n", [1]]),
    max_size=4,
)


@pytest.mark.slow
@settings(max_examples=60)
@given(st.lists(SPARSE.map(json.dumps) | st.sampled_from(["{", "7", b"\xc3"]), max_size=8))
def test_a_batch_decodes_as_its_messages_do_one_by_one(messages):
    types = {"n": pa.int8(), "s": pa.string()}
    singly = [decode([message], **types) for message in messages]
    rows, bad = decode(messages, **types)
    assert rows == [row for found, _ in singly for row in found]
    assert bad == {place: faults[0] for place, (_, faults) in enumerate(singly) if faults}


NESTED = pa.struct(
    {"n": pa.int8(), "inner": pa.struct({"tags": pa.map_(pa.string(), pa.list_(pa.int8()))})}
)
WHOLE = {"id": 1, "s": {"n": 2, "inner": {"tags": {"a": [3]}}}}


@pytest.mark.parametrize(
    "odd",
    [
        "{",
        {"id": 1},
        {"id": 1, "s": 5},
        {"id": 1, "s": {}},
        {"s": WHOLE["s"]},
        {"id": 1, "s": json.dumps(WHOLE["s"])},
        {"id": 1, "s": {"N": 2, "inner": None}},
        {"id": 1, "s": {"n": 300}},
        {"id": 1, "s": {"n": 300, "inner": {"tags": {}}}},
        {"id": 1, "s": {"n": 2, "inner": {"tags": [1]}}},
    ],
    ids=str,
)
def test_a_nested_message_reads_the_same_among_complete_ones_and_sparse_ones(odd):
    odd = odd if isinstance(odd, str) else json.dumps(odd)
    rows, bad = decode([odd, *[json.dumps(WHOLE)] * 3], id=pa.int64(), s=NESTED)
    sparse_rows, sparse_bad = decode([odd, *["{}"] * 3], id=pa.int64(), s=NESTED)
    assert (rows[:-3], bad) == (sparse_rows[:-3], sparse_bad)
    assert rows[-3:] == [{"id": 1, "s": {"n": 2, "inner": {"tags": [("a", [3])]}}}] * 3


@pytest.mark.parametrize("key", ["fare", "FARE", r"f\u0061re"])
@pytest.mark.parametrize(
    ("number", "scale", "expected"),
    [
        ("12.5", 2, "12.50"),
        ("0.00499999999999999999999", 2, "0.00"),
        ("1.1000000000000000000001", 2, "1.10"),
        ("1.1000000000000000000001", 22, "1.1000000000000000000001"),
        ("1234567890123456.01", 2, "1234567890123456.01"),
        ("123456789012345678901234", 0, "123456789012345678901234"),
        ("12.000000000000000000001", 0, None),
    ],
)
def test_a_decimal_is_exact_beside_a_long_double(key, number, scale, expected):
    kind, members = pa.decimal128(38, scale), f'"km": 0.1234567890123456, "{key}" : {number}'
    message = f'{{{members}, "trip": {{{members}}}, "fares": [{number}]}}'
    for name, declared, wrap in (
        ("fare", kind, lambda value: value),
        ("trip", pa.struct({"fare": kind}), lambda value: {"fare": value}),
        ("fares", pa.list_(kind), lambda value: [value]),
    ):
        rows, _ = decode([message], **{name: declared})
        assert rows == ([{name: wrap(Decimal(expected))}] if expected else [])
