"""The fingerprints by which an edited script finds its state again.

A column's own `fingerprint` will not do: it changes with every filter before it, and a sink's
column has the same one whatever fills it. Checkpoints store these digests, so they must not change.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tailrace.compiler.scalars import Column, Scalar, digest

Known = Callable[[Column], str]
"""Gives the fingerprint of each input column."""


class Fingerprints(NamedTuple):
    """Two digests of the same rows."""

    exact: str
    unfiltered: str
    """Without the filters on append-only rows."""


@dataclass(frozen=True)
class Identity:
    """What a relation is, whatever follows it and however it is spelt."""

    rows: Fingerprints
    stored: Fingerprints
    """The rows that it would keep as state."""
    inputs: Sequence[Mapping[Column, str]]
    outputs: Mapping[Column, str]
    """A digest of each column, which tells it from the others of the same rows."""


def after(inputs: Sequence[Fingerprints], *operation: object) -> Fingerprints:
    """The fingerprints of the rows that an operation makes of these."""
    return Fingerprints(*(digest(each, *operation) for each in zip(*inputs, strict=True)))


def unordered(columns: Iterable[Column], known: Known) -> list[str]:
    """The fingerprints of columns whose order does not matter."""
    return sorted(map(known, columns))


def of_value(value: Scalar, known: Known) -> str:
    """The fingerprint of an expression, given those of the columns that it reads."""
    if value.column:
        return known(value.column)
    return digest(value.inline({c: Scalar(known(c), c.type) for c in value.reads}).template)


def of_definitions(definitions: Mapping[Column, Scalar], known: Known) -> dict[Column, str]:
    """The fingerprints of computed columns. Two calls of random() are two columns."""
    return {
        column: digest(own, column.fingerprint) if value.volatile else own
        for column, value in definitions.items()
        for own in [of_value(value, known)]
    }
