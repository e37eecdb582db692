"""The rows of a batch that an expression or a function fails on, and how to find them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels.buffers import Int64s

_Result = TypeVar("_Result")
# Halving would read each row 16 times, and make two calls for each, where all of them fail.
_PARTS = 16


@dataclass(frozen=True)
class Failed:
    """The rows of a batch that failed, by their numbers, each with its error."""

    rows: Int64s
    details: pa.Array
    """For each, what went wrong."""

    @classmethod
    def of(cls, details: Mapping[int, str]) -> Self:
        rows = sorted(details)
        return cls(np.array(rows, np.int64), pa.array(map(details.get, rows), pa.string()))

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, places: Int64s) -> "Failed":
        return Failed(self.rows[places], self.details.take(places))

    def among(self, rows: Int64s) -> "Failed":
        """The same failures, numbered as in the batch that these `rows` were taken from."""
        return Failed(rows[self.rows], self.details)

    def __add__(self, other: "Failed") -> "Failed":
        details = pa.concat_arrays([self.details, other.details])
        both = Failed(np.concatenate([self.rows, other.rows]), details)
        return both.take(np.argsort(both.rows))


NONE_FAILED = Failed.of({})


class PartFailed(Exception):
    """Raised by a computation for `in_parts`, with what went wrong as its argument."""


def in_parts(
    compute: Callable[[int, int], _Result], row_count: int, *, finds_all: bool
) -> tuple[list[_Result], Failed]:
    """Compute rows from a start to an end, in ever smaller parts wherever PartFailed is raised.

    The results are in order, and cover every row that did not fail, if it `finds_all`.
    """
    details: dict[int, str] = {}
    results, waiting = [], [(0, row_count)]
    while waiting and (finds_all or not details):
        start, end = waiting.pop()
        try:
            results.append(compute(start, end))
        except PartFailed as failure:
            if end - start <= 1:
                details[start] = str(failure)
            else:
                step = -((start - end) // _PARTS)
                waiting += [(at, min(at + step, end)) for at in reversed(range(start, end, step))]
    return results, Failed.of(details) if details else NONE_FAILED
