"""Which conditions may be moved past a guard, because they cannot fail."""

import pyarrow as pa
import pytest

from tailrace.compiler.scalars import Column, Scalar, columns_in
from tailrace.compiler.scalars.conditions import can_fail, conjuncts, without_errors

KINDS = {"a": pa.int32(), "b": pa.string(), "c": pa.decimal128(38, 0), "d": pa.date32()}
COLUMNS = {name: Column(name, name, kind) for name, kind in KINDS.items()}


def condition(text):
    template = text.format(**{name: each.value.template for name, each in COLUMNS.items()})
    return Scalar(template, pa.bool_(), columns_in(template, COLUMNS.values()))


@pytest.mark.parametrize(
    "text",
    [
        "{a} >= 1 + 2 AND (NOT {b} IN ('x', 'y AND z') OR {b} LIKE 'a%')",
        "{d} BETWEEN '2024-01-01' AND CAST('2025-01-01' AS TIMESTAMP)",
        "CAST({a} AS BIGINT) <> {c}",
        "NOT {a} IS NULL",
    ],
)
def test_a_plain_comparison_cannot_fail(text):
    assert not can_fail(condition(text))


@pytest.mark.parametrize(
    "text",
    [
        "{a} + 1 > 2",
        "{b} = 1",
        "{b} = {a}",
        "{c} > 0.5",
        "CAST({c} AS BIGINT) = 1",
        "{a} = 1 OR {a} = 2147483647 + 1",
        "{b} LIKE 'a' ESCAPE {b}",
        "{b}",
    ],
)
def test_anything_else_can_but_has_a_form_that_cannot(text):
    assert can_fail(condition(text))
    assert not can_fail(without_errors(condition(text)))


def test_and_binds_tighter_than_or_and_is_part_of_between():
    assert len(conjuncts(condition("{a} = 1 AND {a} = 2 OR {a} = 3"))) == 1
    assert len(conjuncts(condition("({a} BETWEEN 1 AND 2 AND ({a} = 3 AND {b} = ''))"))) == 3
