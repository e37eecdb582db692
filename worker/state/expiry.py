"""State TTL: when a row of each key last came, and which keys have been silent for too long."""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels import buffers, hashing
from tailrace.dataflow.kernels.buffers import Bools
from tailrace.dataflow.kernels.hashing import Hashes
from tailrace.dataflow.plan.state_specs import EARLIER_TIMES, TIMES
from tailrace.protos.plan_pb2 import Accumulator, Expiry
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.store import StateStore
from tailrace.worker.state.table import StateTable

# A sweep reads all the state, so it is done this many times in a key's life.
SWEEPS_PER_TTL = 4
NO_HASHES: Hashes = np.empty(0, np.uint64)
_SWEEP_ROWS = 1 << 18
# A barrier carries a sweep's hashes, so these are limited to about 32 MiB. The rest go next time.
_MOST_SWEPT_KEYS = 1 << 22


class ExpiredKeys(NamedTuple):
    """The hashes of some keys that a group of operators is to forget."""

    group: int
    hashes: bytes


def hashes_of_group(expired: Iterable[ExpiredKeys], group: int) -> Hashes:
    """In ascending order."""
    joined = b"".join(each.hashes for each in expired if each.group == group)
    return np.sort(np.frombuffer(joined, np.uint64))


class KeyTimes:
    """A table of keys, each with the time at which it was last touched."""

    def __init__(
        self, store: StateStore, name: str, part: str, key_types: Sequence[pa.DataType]
    ) -> None:
        schema = by_place([*key_types, pa.int64()])
        self.table = store.table(name, Layout(schema, len(key_types), (), (Accumulator.MAX,)), part)

    def touch(self, keys: Sequence[pa.Array], now_us: int) -> None:
        moments = pa.repeat(pa.scalar(now_us, pa.int64()), len(keys[0]))
        self.table.insert(pa.record_batch([*keys, moments], schema=self.table.layout.schema))

    def knows(self, keys: Sequence[pa.Array]) -> Bools:
        is_known = np.zeros(len(keys[0]), np.bool_)
        is_known[self.table.seek(keys, len(is_known)).probes] = True
        return is_known


class KeyTimer(KeyTimes):
    """Finds the keys that have been silent for a TTL."""

    def __init__(
        self, store: StateStore, name: str, key_types: Sequence[pa.DataType], expiry: Expiry
    ) -> None:
        super().__init__(store, name, TIMES, key_types)
        self._ttls_us = sorted(set(expiry.ttl_us) - {0})
        self._ignores_repeats = expiry.ignores_repeats
        self._next_sweep_us = 0
        if not self.table.size_bytes:
            earlier = KeyTimes(store.as_restored(), name, EARLIER_TIMES, key_types)
            for rows in earlier.table.in_parts(_SWEEP_ROWS):
                self.table.insert(rows)

    def adopt(self, tables: Iterable[StateTable]) -> None:
        """Keys that these tables hold from before their TTL count as seen now."""
        for table in tables:
            for rows in table.in_parts(_SWEEP_ROWS):
                if rows.num_rows:
                    keys = rows.columns[: self.table.layout.key_count]
                    super().touch(self._unknown(keys), time.time_ns() // 1000)

    def _unknown(self, keys: Sequence[pa.Array]) -> list[pa.Array]:
        new = np.flatnonzero(~self.knows(keys))
        return [buffers.take(key, new) for key in keys]

    def touch(self, keys: Sequence[pa.Array], now_us: int) -> None:
        super().touch(self._unknown(keys) if self._ignores_repeats else keys, now_us)

    def sweep(self, now_us: int) -> dict[int, Hashes]:
        """By TTL, the sorted hashes of the keys that are past it. Empty between sweeps."""
        if now_us < self._next_sweep_us:
            return {}
        found = {ttl_us: [NO_HASHES] for ttl_us in self._ttls_us}
        longest = found[self._ttls_us[-1]]
        for rows in self.table.in_parts(_SWEEP_ROWS):
            hashes = hashing.hash_keys(rows.columns[:-1], rows.num_rows)
            for ttl_us, parts in found.items():
                is_old = buffers.numbers(rows.columns[-1]) <= now_us - ttl_us
                # A hash that a live key shares stays, which only delays the other.
                parts.append(np.setdiff1d(hashes[is_old], hashes[~is_old]))
            if sum(map(len, longest)) >= _MOST_SWEPT_KEYS:
                break
        else:
            self._next_sweep_us = now_us + self._ttls_us[0] // SWEEPS_PER_TTL
        if len(gone := np.concatenate(longest)):
            self.table.remove(gone)
        due = {ttl_us: np.concatenate(parts) for ttl_us, parts in found.items()}
        return {ttl_us: hashes for ttl_us, hashes in due.items() if len(hashes)}
