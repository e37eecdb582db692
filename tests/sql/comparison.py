"""Comparing what a sink holds with a batch answer."""

import math
from collections import Counter

NAN = "<NaN>"


class Difference(AssertionError):
    pass


def _frozen(value):
    if isinstance(value, float) and math.isnan(value):
        return NAN
    if isinstance(value, dict):
        return tuple(map(_frozen, value.values()))
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def rows_of(batch):
    """Hashable rows, by position. Numbers compare by value, whatever their types."""
    return list(zip(*(map(_frozen, each.to_pylist()) for each in batch.columns), strict=True))


def net_rows(batches, *, updating):
    """A retraction must equal an earlier row exactly, to the last bit of a float."""
    rows = Counter()
    for batch in batches:
        for row in rows_of(batch):
            values, weight = (row[:-1], row[-1]) if updating else (row, 1)
            rows[values] += weight
            if rows[values] < 0:
                raise Difference(f"{values} was retracted before it was inserted.")
    return +rows


def _is_close(one, other):
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(_is_close, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-9)
    return one == other


def compare(held, expected, *, may_lack_rows=False):
    extra, missing = held - expected, expected - held
    for row in extra:
        for other in missing:
            if missing[other] and _is_close(row, other):
                paired = min(extra[row], missing[other])
                extra[row] -= paired
                missing[other] -= paired
            if not extra[row]:
                break
    if +extra or (+missing and not may_lack_rows):
        raise Difference(
            f"{extra.total()} rows too many, such as {list(+extra)[:3]}\n"
            f"{missing.total()} rows too few, such as {list(+missing)[:3]}"
        )
