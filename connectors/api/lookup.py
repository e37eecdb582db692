"""A lookup finds a table's current rows by key, for a lookup join."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels.buffers import spread
from tailrace.dataflow.kernels.hashing import hash_keys
from tailrace.dataflow.kernels.sorting import sort_integers
from tailrace.dataflow.plan.schemas import batch_of


class Lookup(ABC):
    """Finds a table's rows by key for one task, on one thread."""

    @abstractmethod
    def fetch(self, keys: pa.RecordBatch) -> pa.RecordBatch:
        """Return all the rows that have these keys, each once, in any order. Others may come too.

        The keys are distinct and hold no NULL. Their columns are the key columns, in order and
        with the table's types.
        """

    def close(self) -> None:
        """Release files and connections."""


class IndexedRows(Lookup):
    """A lookup over rows in memory, through a sorted index of their keys' hashes."""

    def __init__(
        self, rows: pa.RecordBatch, key_columns: Sequence[str], columns: Sequence[str]
    ) -> None:
        hashes = hash_keys([rows[name] for name in key_columns], rows.num_rows)
        self._order, self._hashes = sort_integers(hashes)
        self._rows = rows.select(list(columns))

    def fetch(self, keys: pa.RecordBatch) -> pa.RecordBatch:
        wanted = np.sort(hash_keys(keys.columns, keys.num_rows))
        starts = self._hashes.searchsorted(wanted)
        counts = self._hashes.searchsorted(wanted, "right") - starts
        counts[1:] *= wanted[1:] != wanted[:-1]  # Two keys with one hash bring their rows once.
        found = self._order[spread(starts, counts)[1]]
        columns = [column.take(found) for column in self._rows.columns]
        return batch_of(columns, self._rows.schema, len(found))
