"""Finds the first row with each value, the one that a running DISTINCT aggregate counts."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import Bools, Int64s, take
from tailrace.worker.operators.batching import Keyed
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.store import StateStore


class FirstRows:
    """Rows by partition and value, in order. Of append-only rows it keeps only early ones."""

    def __init__(
        self, store: StateStore, rows: Layout, width: int, kind: pa.DataType, *, is_updating: bool
    ) -> None:
        """The first `width` columns of `rows` are the input's, and `kind` is the values' type."""
        self._key_count = count = rows.key_count
        self._orders = rows.sort_orders[count:width]
        self._is_updating = is_updating
        types = rows.schema.types[:width]
        schema = by_place([*types[:count], kind, *types[count:]], weighted=True)
        self.table = store.derived_table(Layout(schema, count + 1, self._orders))

    def fill(self, rows: Changes, values: pa.Array, is_first: Bools) -> None:
        """Add all the rows of partitions that have none here."""
        stored = self._stored(rows.columns, values, rows.weights)
        self.table.add(stored if self._is_updating else stored.where(is_first))

    def apply(self, changes: Changes, values: pa.Array) -> Changes:
        """Add changes. Returns the rows that became first or ceased to be, with weights of 0."""
        stored = self._stored(changes.columns, values, changes.weights)
        keyed = Keyed(stored, self._key_count + 1)
        probes, old = self._firsts(keyed.keys)
        if not self._is_updating and len(old):
            places = np.full(keyed.groups.count, -1)
            places[probes] = np.arange(len(probes))
            places = places[keyed.groups.labels]
            rivals = [take(column, np.maximum(places, 0)) for column in self._rest(old)]
            is_earlier = kernels.compare(self._rest(stored), rivals, self._orders, len(stored)) < 0
            stored = stored.where(is_earlier | (places < 0))
            keyed = Keyed(stored, self._key_count + 1)
            _, old = self._firsts(keyed.keys)
        self.table.add(stored)
        _, new = self._firsts(keyed.keys)
        signs = np.repeat([-1, 1], [len(old), len(new)])
        moved = Changes(Changes.together(old, new).columns, signs).net()
        columns = [*moved.columns[: self._key_count], *self._rest(moved)]
        return Changes(columns, np.zeros(len(moved), np.int64))

    def confirm(self, columns: Sequence[pa.Array], values: pa.Array) -> Bools:
        """Whether each row is the first with its value. So is any row of an unknown partition."""
        probes, firsts = self._firsts([*columns[: self._key_count], values])
        ours = [take(column, probes) for column in columns[self._key_count :]]
        is_first = np.ones(len(values), np.bool_)
        is_first[probes] = kernels.equal(ours, self._rest(firsts), len(probes))
        return is_first

    def _firsts(self, keys: Sequence[pa.Array]) -> tuple[Int64s, Changes]:
        probes, rows = self.table.seek(keys, len(keys[0]), limit=1)
        return probes, Changes.of(rows, weighted=True)

    def _stored(self, columns: Sequence[pa.Array], values: pa.Array, weights: Int64s) -> Changes:
        return Changes([*columns[: self._key_count], values, *columns[self._key_count :]], weights)

    def _rest(self, stored: Changes) -> Sequence[pa.Array]:
        return stored.columns[self._key_count + 1 :]
