"""Sums of doubles that forget a retracted value completely, whatever its size.

A double is three digits of 26 bits, at places that its exponent gives. Digits are integers, so
they add and cancel exactly, and rounding happens only when a sum is read.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tailrace.dataflow.kernels.buffers import Int64s, Numbers
from tailrace.dataflow.kernels.sorting import sort_integers

_DIGIT_BITS = 26
_DIGIT_MASK = (1 << _DIGIT_BITS) - 1
# The places at which NaN and the infinities are counted.
_NAN, _INFINITY, _MINUS_INFINITY = 1000, 1001, 1002
_PLACE_COUNT = 2048  # More than there are, from that of the least double to those.


class Digits(NamedTuple):
    """The digits of some doubles or sums, each with its place."""

    rows: Int64s
    """Which value, or which sum, each belongs to."""
    places: Int64s
    values: Int64s


class Wide(NamedTuple):
    """Numbers with twice a double's precision: each is a double and its rounding error."""

    high: Numbers
    low: Numbers

    def plus(self, other: "Wide") -> "Wide":
        high = self.high + other.high
        share = high - self.high
        low = (self.high - (high - share)) + (other.high - share) + (self.low + other.low)
        return _normal(high, low)

    def minus(self, other: "Wide") -> "Wide":
        return self.plus(Wide(-other.high, -other.low))

    def times(self, other: "Wide") -> "Wide":
        high, low = product(self.high, other.high)
        return _normal(high, low + self.high * other.low + self.low * other.high)

    def over(self, divisors: Numbers) -> "Wide":
        high = self.high / divisors
        return _normal(high, self.minus(product(high, divisors)).high / divisors)


def product(left: Numbers, right: Numbers) -> Wide:
    """Multiply doubles exactly, which works since the product of two halves fits a double."""
    (a, b), (c, d), high = _halves(left), _halves(right), left * right
    low = a * c - high + a * d + b * c + b * d
    return Wide(high, np.where(np.isfinite(low), low, 0.0))


def digits_of(values: Numbers) -> Digits:
    """Split doubles into their digits, leaving out those that are 0."""
    is_finite = np.isfinite(values)
    fractions, exponents = np.frexp(np.where(is_finite, values, 0.0))
    whole = np.ldexp(np.abs(fractions), 53).astype(np.int64)
    places, shifts = np.divmod(exponents.astype(np.int64) - 53, _DIGIT_BITS)
    above = whole >> (_DIGIT_BITS - shifts)
    lowest = (whole & _DIGIT_MASK) << shifts & _DIGIT_MASK
    digits = np.stack([lowest, above & _DIGIT_MASK, above >> _DIGIT_BITS])
    digits *= np.sign(fractions).astype(np.int64)
    if not is_finite.all():
        special = np.select([values > 0, values < 0], [_INFINITY, _MINUS_INFINITY], _NAN)
        places = np.where(is_finite, places, special)
        digits[0, ~is_finite] = 1
    kept = [np.flatnonzero(each != 0) for each in digits]
    return Digits(
        np.concatenate(kept),
        np.concatenate([places[rows] + step for step, rows in enumerate(kept)]),
        np.concatenate([each[rows] for each, rows in zip(digits, kept, strict=True)]),
    )


def added(*parts: Digits) -> Digits:
    """Add up the digits of each sum and place, and sort them as `sums_of` needs them."""
    rows, places, values = map(np.concatenate, zip(*parts, strict=True))
    order, in_order = sort_integers(rows * _PLACE_COUNT + places)
    starts = np.flatnonzero(np.append(True, in_order[1:] != in_order[:-1])[: len(order)])
    sums = np.add.reduceat(values[order], starts)
    firsts = order[starts[sums != 0]]
    return Digits(rows[firsts], places[firsts], sums[sums != 0])


def less(digits: Digits, amounts: Sequence[Numbers]) -> Digits:
    """Subtract each array of amounts from sums."""
    return added(digits, *(digits_of(-each) for each in amounts))


def sums_of(digits: Digits, count: int) -> Wide:
    """Add digits up into `count` sums. They must be sorted by their sum and then their place."""
    is_special = digits.places >= _NAN
    rows, places, values = (part[~is_special] for part in digits)
    total = Wide(np.zeros(count), np.zeros(count))
    from_top = rows.searchsorted(rows, "right") - 1 - np.arange(len(rows))
    for depth in range(int(from_top.max(initial=-1)) + 1):
        chosen = np.flatnonzero(from_top == depth)
        sums, scales = rows[chosen], places[chosen] * _DIGIT_BITS
        high = values[chosen].astype(np.float64)
        low = (values[chosen] - high.astype(np.int64)).astype(np.float64)
        added = Wide(np.ldexp(high, scales), np.ldexp(low, scales))
        total.high[sums], total.low[sums] = Wide(total.high[sums], total.low[sums]).plus(added)
    specials = np.array([np.nan, np.inf, -np.inf])[digits.places[is_special] - _NAN]
    np.add.at(total.high, digits.rows[is_special], specials)
    return total


def _halves(values: Numbers) -> tuple[Numbers, Numbers]:
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def _normal(high: Numbers, low: Numbers) -> Wide:
    low = np.where(np.isfinite(low), low, 0.0)  # An infinity has no rounding error.
    total = high + low
    return Wide(total, np.where(np.isfinite(total), low - (total - high), 0.0))
