"""Awkward values of every type that DuckDB can group by, as it hands them to Arrow."""

from functools import cache

import numpy as np

from tailrace.dataflow.kernels import duck

_FLOATS = "'0.0', '-0.0', 'nan', '-nan', 'inf', '-inf', '1.5', '-1.5', '1e30'"
_BIG = "9" * 38

VALUES = {
    "BOOLEAN": "true, false",
    "TINYINT": "-128, -1, 0, 1, 127",
    "INTEGER": "-2147483648, 0, 1, 2, 2147483647",
    "BIGINT": "-9223372036854775808, -1, 0, 7, 9223372036854775807",
    "UBIGINT": "0, 1, 9223372036854775808, 18446744073709551615",
    "HUGEINT": "-1, 0, 18446744073709551615, 18446744073709551616, -18446744073709551616",
    "FLOAT": _FLOATS,
    "DOUBLE": _FLOATS,
    "DECIMAL(10,2)": "-1.25, 0, 1.25, 99999999.99",
    "DECIMAL(38,0)": f"'-{_BIG}', '-1', '0', '{_BIG}'",
    "VARCHAR": "'', 'a', 'a' || chr(0), 'B', 'é', 'abcdefgh', 'abcdefghi', repeat('xy', 70)",
    "BLOB": r"'', '\x00', '\x00\x00', '\xFF', 'a'",
    "UUID": "'00000000-0000-0000-0000-000000000001', 'ffffffff-0000-0000-0000-000000000001'",
    "ENUM('a', 'b', 'c')": "'a', 'c'",
    "DATE": "'0001-01-01', '1969-12-31', '1970-01-01', '9999-12-31'",
    "TIME": "'00:00:00', '12:00:00.000001', '23:59:59'",
    "TIMESTAMP": "'0001-01-01', '1969-12-31 23:59:59.999999', '2024-02-29'",
    "TIMESTAMP_S": "'1969-12-31 23:59:59', '2024-02-29'",
    "TIMESTAMP_NS": "'2024-02-29', '2024-02-29 00:00:00.000000001'",
    "TIMESTAMPTZ": "'2024-01-01 01:00:00+01', '2024-01-01 00:00:00+00', '2024-01-02'",
    "INTERVAL": "'1 month', '30 days', '720 hours', '1 month -1 day', '29 days', '-1 hour'",
    "INTEGER[]": "[], [NULL], [0], [1], [1, 2], [2, 1], [1, NULL], [0, 0]",
    "DOUBLE[]": "['0.0'], ['-0.0'], ['nan'], ['-nan'], ['inf'], [NULL], []",
    "INTERVAL[]": "['1 month'], ['30 days'], ['31 days']",
    "VARCHAR[][]": "[['a', 'b']], [['a'], ['b']], [['ab']], [[]], [NULL], []",
    "INTEGER[2]": "[1, 2], [2, 1], [NULL, 1]",
    "STRUCT(a INTEGER, b VARCHAR)": "(1, 'x'), (1, NULL), (NULL, 'x'), (NULL, NULL), (0, '')",
    "MAP(VARCHAR, INTEGER)": "MAP {}, MAP {'a': 1}, MAP {'a': NULL}, MAP {'a': 1, 'b': 2}, "
    "MAP {'b': 2, 'a': 1}",
    "UNION(n INTEGER, s VARCHAR)": "union_value(n := 1)::UNION(n INTEGER, s VARCHAR), "
    "union_value(n := 2), union_value(s := '1')",
}


@cache
def _each_value(type_name):
    listed = f"[{VALUES[type_name]}, NULL]::{type_name}[]"
    return duck.connection().sql(f"SELECT unnest({listed})").to_arrow_table()[0].combine_chunks()


def sample(type_name, count, seed=0):
    """Values drawn with repeats, NULL among them, in an array that does not start at offset 0."""
    values = _each_value(type_name)
    return values.take(np.random.default_rng(seed).integers(len(values), size=count + 3))[3:]
