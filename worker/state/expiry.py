"""State TTL: when a row of each key last came, and which keys have been silent for too long."""

import logging
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.dataflow.kernels import hashing
from tailrace.dataflow.kernels.buffers import Bools, numbers, take
from tailrace.dataflow.kernels.hashing import Hashes
from tailrace.dataflow.plan.state_specs import EARLIER_TIMES, TIMES
from tailrace.protos.plan_pb2 import Accumulator, Expiry, Node, Plan
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.store import StateStore
from tailrace.worker.state.table import StateTable

# A sweep reads all the state, so it is done this many times in a key's life.
SWEEPS_PER_TTL = 4
NO_HASHES: Hashes = np.empty(0, np.uint64)
_SWEEP_ROWS = 1 << 18
# A barrier carries a sweep's hashes, so these are limited to about 32 MiB. The rest go next time.
_MOST_SWEPT_KEYS = 1 << 22

logger = logging.getLogger(__name__)


class ExpiredKeys(NamedTuple):
    """The hashes of some keys that a group of operators is to forget."""

    group: int
    hashes: bytes


def hashes_of_group(expired: Iterable[ExpiredKeys], group: int) -> Hashes:
    """The hashes of the expired keys of one group, in ascending order."""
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
        """Count as seen now the keys that these tables hold from before they had a TTL."""
        for table in tables:
            for rows in table.in_parts(_SWEEP_ROWS):
                if rows.num_rows:
                    keys = rows.columns[: self.table.layout.key_count]
                    super().touch(self._unknown(keys), time.time_ns() // 1000)

    def _unknown(self, keys: Sequence[pa.Array]) -> list[pa.Array]:
        new = np.flatnonzero(~self.knows(keys))
        return [take(key, new) for key in keys]

    def touch(self, keys: Sequence[pa.Array], now_us: int) -> None:
        super().touch(self._unknown(keys) if self._ignores_repeats else keys, now_us)

    def sweep(self, now_us: int) -> dict[int, Hashes]:
        """Find the sorted hashes of the keys that are past each TTL. Empty between sweeps."""
        if now_us < self._next_sweep_us:
            return {}
        found = {ttl_us: [NO_HASHES] for ttl_us in self._ttls_us}
        longest = found[self._ttls_us[-1]]
        for rows in self.table.in_parts(_SWEEP_ROWS):
            hashes = hashing.hash_keys(rows.columns[:-1], rows.num_rows)
            for ttl_us, parts in found.items():
                is_old = numbers(rows.columns[-1]) <= now_us - ttl_us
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


def expiry_of(node: Node, plan: Plan) -> Expiry:
    """How a node's state expires.

    A plan of release 0.1.0 has only one TTL, which applies to what can safely expire alone.
    """
    if not (plan.state_ttl_us and node.HasField("state") and node.inputs[0].keys):
        return node.state.expiry
    feeds_state = node.HasField("group_aggregate") and _feeds_state(node, plan)
    if node.updating or node.join.as_of.has_deletions or feeds_state:
        fed_by = {edge.node for edge in node.inputs}
        return Expiry(is_unmet=not any(n.updating for n in plan.nodes if n.id in fed_by))
    return Expiry(ttl_us=[plan.state_ttl_us])


def warn_of_unmet_ttl(node: Node, plan: Plan) -> None:
    """Say in the pipeline's log if a node's state will grow although a TTL is set."""
    if not expiry_of(node, plan).is_unmet:
        return
    if plan.state_ttl_us:
        why = "an earlier release compiled it. Run `tailrace update` with the same script"
    else:
        why = node.state.lifetime
    logger.warning("A TTL is set, but the state of %s still grows: %s.", node.id, why)


def _feeds_state(node: Node, plan: Plan) -> bool:
    reached = {node.id}
    for each in plan.nodes:
        if any(edge.node in reached for edge in each.inputs):
            if each.HasField("state"):
                return True
            reached.add(each.id)
    return False
