"""The TTL timer for a group of operators, none of which sees all the rows of a key."""

import time
from collections.abc import Iterator
from dataclasses import replace

from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.plan.queries import feeders_of
from tailrace.protos.plan_pb2 import Node
from tailrace.worker.operators.base import Build, Context, Operator, Rows
from tailrace.worker.operators.batching import Keyed
from tailrace.worker.state.expiry import NO_HASHES, ExpiredKeys, KeyTimer


class LastSeen(Operator):
    """Passes rows on unchanged, and adds the keys that have fallen silent to the next barrier."""

    def __init__(self, node: Node, context: Context, build: Build) -> None:
        name, self._expiry = node.last_seen.state_name, node.last_seen.expiry
        self._key_count = len(node.inputs[0].keys)
        key_types = context.input_types()[: self._key_count]
        self._timer = KeyTimer(context.store, name, key_types, self._expiry)
        # The group may hold keys that never passed here: an edit fills it directly.
        nodes = {each.id: each for each in context.plan.nodes}
        anchor = next(each for each in nodes.values() if each.state.name == name)
        restored = context.store.as_restored()
        build(anchor, replace(context, inputs=feeders_of(anchor, nodes), store=restored))
        self._timer.adopt(restored.tables_of(name).values())

    def on_rows(self, rows: Rows) -> Iterator[Rows]:
        keyed = Keyed(Changes.of(rows.batch, weighted=False), self._key_count)
        self._timer.touch(keyed.keys, time.time_ns() // 1000)
        yield rows

    def expire(self, expired: set[ExpiredKeys]) -> Iterator[Rows]:
        due = self._timer.sweep(time.time_ns() // 1000)
        if len(hashes := due.get(self._expiry.ttl_us[0], NO_HASHES)):
            expired.add(ExpiredKeys(self._expiry.group, hashes.tobytes()))
        return iter(())
