"""Joins each left row with the version of its key that was current at its time."""

import logging
from collections.abc import Iterator

import numpy as np

from tailrace.dataflow import times
from tailrace.dataflow.changes.changelog import Changes
from tailrace.dataflow.kernels import rows as kernels
from tailrace.dataflow.kernels.buffers import column_of
from tailrace.dataflow.kernels.hashing import HashRange
from tailrace.protos import plan_pb2 as pb
from tailrace.worker.operators.base import Context, Rows
from tailrace.worker.operators.batching import BatchingOperator, Keyed
from tailrace.worker.operators.due_rows import rows_before
from tailrace.worker.operators.join.versions import AllVersions, Versions
from tailrace.worker.state.layout import Layout, by_place
from tailrace.worker.state.seek import Bound

logger = logging.getLogger(__name__)

_BY_TIME = (kernels.ASCENDING,)


class TemporalJoin(BatchingOperator):
    """A temporal join of append-only rows, which wait until the watermark passes their time."""

    def __init__(self, node: pb.Node, context: Context) -> None:
        super().__init__(node, context)
        key_count = len(node.join.nulls_match)
        waiting = Layout(
            by_place(context.input_types()), key_count, _BY_TIME, time_column=key_count
        )
        self._waiting = context.store.table(node.state.name, waiting, "left")
        self._versions = Versions(node, context)
        self._has_warned = False

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        if port == 0:
            self._waiting.insert(changes.to_batch(self._waiting.layout.schema))
        elif len(changes := self._versions.usable(changes)):
            self._warn_if_late(int(self._versions.times_of(changes).min()))
            self._versions.add(changes, self._waiting.closed_until_us)
        return iter(())

    def on_watermark(self, time_us: int) -> Iterator[Rows]:
        yield from self.flush(is_consistent=False)
        closed_us = times.BEGINNING if time_us == times.END else time_us
        for batch in rows_before(self._waiting, time_us):
            rows = Changes.of(batch, weighted=False)
            closed_us = max(closed_us, int(self._versions.times_of(rows).max()) + 1)
            for joined in self._versions.join(rows):
                yield from self.emit(joined)
        self._waiting.closed_until_us = max(self._waiting.closed_until_us, closed_us)
        self._waiting.expire_before(closed_us)

    def _warn_if_late(self, since_us: int) -> None:
        if since_us < self._waiting.closed_until_us and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "A temporal join got a version from %s after it had joined the rows before %s. "
                "It holds for later rows only. To wait longer for versions, give their table a "
                "longer WATERMARK delay or idle_timeout.",
                times.format_time(since_us),
                times.format_time(min(self._waiting.closed_until_us, times.LATEST)),
            )


class UpdatingTemporalJoin(BatchingOperator):
    """A temporal join of updating rows. It waits for nothing, and corrects the rows that a new
    version covers. So what it holds always gives what it has sent, for a retraction to repeat."""

    def __init__(self, node: pb.Node, context: Context) -> None:
        super().__init__(node, context)
        self._key_count = len(node.join.nulls_match)
        layout = Layout(by_place(context.input_types(), weighted=True), self._key_count, _BY_TIME)
        self._rows = context.store.table(node.state.name, layout, "left")
        self._versions = AllVersions(node, context)

    def apply(self, port: int, changes: Changes) -> Iterator[Rows]:
        if port == 0:
            changes = changes.net()
            self._rows.insert(changes.to_batch(self._rows.layout.schema))
            results = self._joined(changes)
        elif len(changes := self._versions.usable(changes)):
            covered = self._rows_since(changes)
            results = self._joined(-covered)
            self._versions.add(changes)
            results += self._joined(covered)
        else:
            results = []
        return self.emit(Changes.together(*results).net()) if results else iter(())

    def flush(self, *, is_consistent: bool) -> Iterator[Rows]:
        yield from super().flush(is_consistent=is_consistent)
        if is_consistent:
            self._versions.settle()

    def whole_result(self, hashes: HashRange) -> Iterator[Rows]:
        for joined in self._joined(Changes.of(self._rows.scan(hashes=hashes), weighted=True)):
            yield from self.emit(joined)

    def _joined(self, rows: Changes) -> list[Changes]:
        return list(self._versions.join(rows)) if len(rows) else []

    def _rows_since(self, versions: Changes) -> Changes:
        """Each key's rows from the earliest of these versions on."""
        keyed = Keyed(versions, self._key_count)
        since_us = keyed.groups.reduce(np.minimum, self._versions.times_of(versions), times.END)
        lower = Bound([column_of(since_us, self._rows.layout.schema.types[self._key_count])])
        _, batch = self._rows.seek(keyed.keys, keyed.groups.count, lower=lower)
        return Changes.of(batch, weighted=True)
