"""Deletes the rows of a keyed sink that its query does not give, for the option `reconcile`."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.connectors import Sink, SupportsReconcile
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels.hashing import hash_keys
from tailrace.dataflow.plan.schemas import schema_from_bytes
from tailrace.dataflow.plan.state_specs import RECONCILED
from tailrace.dataflow.text import count_rows
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import MAX_BATCH_ROWS, Rows
from tailrace.worker.operators.batching import Keyed
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.store import StateStore

logger = logging.getLogger(__name__)

_LINEAGES = Layout(by_place([pa.string()]), key_count=0)


class Reconciler:
    """Compares a destination's keys with the state of the top-N before its sink, in its chain.

    That state has a row for each key that the query gives. All of a sink's tasks compare at one
    barrier, each for its own keys, so one checkpoint holds all the deletions and the record that
    they were made. A key in a ticket that is not committed yet needs no listing: it is in the
    state, or a later ticket deletes it.

    The record names the lineage, so a fresh start, a rewind and a backfill each reconcile again.
    It lapses when the option is removed, since a checkpoint holds only the tables that are open.
    """

    def __init__(self, node: Node, sink: Sink[Any], top_n: Node, store: StateStore) -> None:
        assert isinstance(sink, SupportsReconcile)
        self._sink, self._list_keys, self._store = sink, sink.list_keys, store
        self._schema = schema_from_bytes(node.schema)
        self._key = [name for name in sink.table.schema.names if name in sink.table.primary_key]
        self._rows = store.tables_of(top_n.state.name)[""]
        self._record = store.table(top_n.state.name, _LINEAGES, RECONCILED)
        done = store.restored_rows(top_n.state.name, _LINEAGES, RECONCILED)
        self._is_due = sink.runtime.scope.lineage not in done.column(0).to_pylist()

    def deletions(self) -> Iterator[Rows]:
        """The rows to retract, the first time. Call it at a barrier, once sources are caught up."""
        if not self._is_due:
            return
        for rows in map(self._held_keys, self._rows.in_parts(MAX_BATCH_ROWS)):
            self._sink.check_keys(rows)
        deleted = unnamed = 0
        with contextlib.closing(self._list_keys()) as batches:
            for listed in batches:
                keys = listed.select(self._key).drop_null()
                unnamed += len(listed) - len(keys)
                if len(ghosts := self._ghosts(keys)):
                    deleted += len(ghosts)
                    yield Rows(self._retractions(ghosts))
        self._is_due = False
        name = self._sink.table.name
        if deleted:
            message = "Reconciling table %s: deleting %s that its query does not give."
            logger.warning(message, name, count_rows(deleted))
        if self._store.holds_unkeyed_rows:
            self._record.insert(pa.record_batch([[self._sink.runtime.scope.lineage]], ["lineage"]))
            if unnamed:
                message = "Reconciling table %s: leaving %s with a key that it could not write."
                logger.warning(message, name, count_rows(unnamed))

    def _held_keys(self, stored: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch(stored.columns[: len(self._key)], self._key)

    def _ghosts(self, listed: pa.RecordBatch) -> Changes:
        """The distinct keys that belong to this task, and for which it holds no row."""
        keys = Changes(listed.columns, np.full(len(listed), -1))
        hashes, (first, last) = hash_keys(keys.columns, len(keys)), self._store.hashes
        if not len(keys := keys.where((hashes >= first) & (hashes <= last))):
            return keys
        distinct = Keyed(keys, len(self._key)).keys
        count = len(distinct[0])
        probes, rows = self._rows.seek(distinct, count)
        is_held = np.bincount(probes, Changes.of(rows, weighted=True).weights > 0, count) > 0
        return Changes(distinct, np.full(count, -1)).where(~is_held)

    def _retractions(self, keys: Changes) -> pa.RecordBatch:
        known = dict(zip(self._key, keys.columns, strict=True))
        columns = [
            known[field.name] if field.name in known else pa.nulls(len(keys), field.type)
            for field in self._sink.table.schema
        ]
        return Changes(columns, keys.weights).to_batch(self._schema)
