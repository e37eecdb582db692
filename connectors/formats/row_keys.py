"""Compares rows by their keys, as the engine does."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tailrace.connectors import Indices
from tailrace.dataflow.kernels import hashing
from tailrace.dataflow.kernels import rows as kernels

Hashes = npt.NDArray[np.uint64]


def key_hashes(columns: Sequence[pa.Array]) -> Hashes:
    """A hash of each row, which never changes between versions and so may be stored."""
    return hashing.hash_keys(columns, len(columns[0]))


def last_of_each_key(rows: pa.RecordBatch, key: Sequence[str]) -> Indices:
    """The number of each key's last row, ascending."""
    return np.sort(_groups(rows, key).reduce(np.maximum, np.arange(len(rows)), 0))


def others_with_the_same_keys(
    rows: pa.RecordBatch, key: Sequence[str], numbers: list[int]
) -> Indices:
    """The numbers of the other rows that share a key with one of these, ascending."""
    labels = _groups(rows, key).labels
    return np.setdiff1d(np.flatnonzero(np.isin(labels, labels[numbers])), numbers)


def _groups(rows: pa.RecordBatch, key: Sequence[str]) -> kernels.Labels:
    return kernels.group([rows[name] for name in key], len(rows))
