"""`SET state_ttl`: an operator forgets a key once no row of it has come for that long."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.dataflow import buffers, hashing
from tailrace.dataflow.buffers import Bools
from tailrace.protos.plan_pb2 import Accumulator
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.store import StateStore

# A sweep reads all the state, so it is done this many times in a key's life.
SWEEPS_PER_TTL = 4
_SWEEP_ROWS = 1 << 18


class Expiry:
    """Tables that expire by event time are left alone: their rows still have results to give."""

    def __init__(self, store: StateStore, name: str, ttl_us: int, now_us: int) -> None:
        """The operator's tables are all open."""
        self._tables = [t for t in store.tables_of(name) if t.layout.time_column is None]
        layout = self._tables[0].layout
        self._key_count = layout.key_count
        schema = by_place([*layout.schema.types[: layout.key_count], pa.int64()])
        self._seen = store.table(
            name, Layout(schema, layout.key_count, (), (Accumulator.MAX,)), "seen"
        )
        self._ttl_us = ttl_us
        self._next_sweep_us = 0
        if not self._seen.size_bytes:  # The keys that are here, if any, are from before the TTL.
            for table in self._tables:
                for rows in table.in_parts(_SWEEP_ROWS):
                    self.touch(rows.columns[: self._key_count], now_us)

    def touch(self, keys: Sequence[pa.Array], now_us: int) -> None:
        moments = pa.repeat(pa.scalar(now_us, pa.int64()), len(keys[0]))
        self._seen.insert(pa.record_batch([*keys, moments], schema=self._seen.layout.schema))

    def knows(self, keys: Sequence[pa.Array]) -> Bools:
        is_known = np.zeros(len(keys[0]), np.bool_)
        is_known[self._seen.seek(keys, len(is_known)).probes] = True
        return is_known

    def sweep(self, now_us: int) -> None:
        if now_us < self._next_sweep_us:
            return
        self._next_sweep_us = now_us + self._ttl_us // SWEEPS_PER_TTL
        expired = [np.empty(0, np.uint64)]
        for rows in self._seen.in_parts(_SWEEP_ROWS):
            hashes = hashing.hash_keys(rows.columns[: self._key_count], rows.num_rows)
            is_old = buffers.numbers(rows.columns[-1]) <= now_us - self._ttl_us
            # A hash that a live key shares stays, which only delays the other.
            expired.append(np.setdiff1d(hashes[is_old], hashes[~is_old]))
        if len(hashes := np.concatenate(expired)):
            for table in (*self._tables, self._seen):
                table.remove(hashes)
