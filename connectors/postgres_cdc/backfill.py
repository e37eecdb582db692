"""Reads a table for a backfill: a new snapshot, and then the log until the pipeline can take over.

The backfill has a slot of its own, which stays at the snapshot, so that any of its checkpoints can
be resumed. At the switch, the pipeline goes on from the backfill's position on its own slot.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa

from tailrace.connectors import Chunk, NoRows, Problems, Split
from tailrace.connectors.postgres_cdc.log import Log, end_of_log
from tailrace.connectors.postgres_cdc.position import Place, Position
from tailrace.connectors.postgres_cdc.reader import TableReader
from tailrace.connectors.postgres_cdc.subscription import Subscription


class BackfillReader(TableReader):
    """A table's reader that ends at or after the running pipeline's place in the log."""

    def __init__(
        self,
        subscription: Subscription,
        position: Position,
        schema: pa.Schema,
        metadata: Sequence[str],
        vet: Callable[[Chunk], Problems | None] | None,
    ) -> None:
        super().__init__(subscription, position, schema, metadata, vet)
        self._end: Position | None = None
        self._goal: Place | None = None

    def stop_at(self, end: Split) -> None:
        self._end, self._goal = Position.model_validate_json(end.position), None

    def poll(self, max_records: int) -> Chunk | NoRows:
        if self._has_ended():
            return NoRows.ENDED
        polled = super().poll(max_records)
        if isinstance(polled, Chunk):  # A caught-up split would linger before it can end.
            return replace(polled, caught_up=False) if self._end else polled
        return NoRows.ENDED if self._has_ended() else polled

    def _has_ended(self) -> bool:
        if not (self._end and self._position.basis and isinstance(self._input, Log)):
            return False
        if self._goal is None:
            subscription = self._subscription
            with subscription.server.naming_errors(f"read {subscription.options.table}"):
                self._goal = self._find_goal(self._end)
        self._input.expect(self._goal)
        return self._position.place >= self._goal

    def _find_goal(self, end: Position) -> Place:
        """The first place at or after the end from which the pipeline's slot has every change.

        That slot is ahead of the end after a rewind, or if it was lost and is created here.
        """
        pipeline, connection = self._subscription.of_pipeline(), self._connection
        if pipeline.slot_loss(connection):
            pipeline.create_slot(connection)
        slot = Place(pipeline.slot_lsn(connection))
        # An end in another server's log, or in one that a restore has lost, may never be reached.
        if end.system != self._position.system or end.place.lsn > end_of_log(connection):
            return slot
        return max(slot, end.place)
