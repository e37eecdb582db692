"""Reads a stream again for a backfill, as far as the running pipeline has read it."""

from dataclasses import replace

import numpy as np

from tailrace.connectors import Chunk, NoRows, Split, TailraceError
from tailrace.connectors.nats.messages import Messages
from tailrace.connectors.nats.position import Position
from tailrace.connectors.nats.reader import NatsReader, readable_stream
from tailrace.connectors.support.brokers import REPLAY_AGAIN


class ReplayReader(NatsReader):
    """Reads up to each end that it is given, and fails if a message has gone since it began."""

    _goal: Position
    _stop: int | None = None
    """The sequence to stop before. It is known once the goal has been checked with the server."""

    def stop_at(self, end: Split) -> None:
        self._goal, self._stop = Position.of(end.position), None

    def poll(self, max_records: int) -> Chunk | NoRows:
        if self._stop is None or self._position.next < self._stop:
            polled = super().poll(max_records)
            return self._empty_chunk if isinstance(polled, NoRows) else polled
        own, goal = self._position, self._goal
        if not own.has_gaps and (lack := (goal.count or 0) - (own.count or 0)) > 0:
            raise self._failure(
                f"The stream {self._stream} removed {lack:,} of the messages before sequence "
                f"{goal.next} while table {self._table.name} was reading them again."
            )
        return NoRows.ENDED

    def _pull(self, count: int) -> tuple[Messages | None, bool]:
        if self._stop is None:
            self._stop = self._checked_stop()
        messages = self._pull_before(self._stop, count)
        own, goal = self._position, self._goal
        if own.next == self._stop == goal.next:
            # The pipeline may know that later sequences have other subjects.
            wanted_from = max(own.wanted_from, goal.wanted_from)
            self._position = replace(own, wanted_from=wanted_from, last_time_ns=goal.last_time_ns)
        return messages, False

    def _checked_stop(self) -> int:
        own, goal = self._position, self._goal
        info = readable_stream(self._connection, self._options)
        self._stream = info["config"]["name"]
        if own.truncation and own.truncation[0] == goal.next:
            return own.truncation[1]
        if own.is_in(info, self._connection):
            if goal.is_in(info, self._connection):
                return goal.next
            if own.has_gaps and not own.count:  # The pipeline read a stream that is gone.
                return 0
        raise self._failure(self._recreation(goal))

    def _pull_before(self, stop: int, count: int) -> Messages | None:
        if self._position.next >= stop:
            return None
        messages, _ = self._live_consumer().pull(min(count, stop - self._position.next))
        if messages and messages.sequences[-1] >= stop:
            self._drop_consumer()  # The next end needs what it has delivered.
            messages = messages.before(stop)
        if messages:
            self._advance(messages, is_drained=False)
        # A replica that lags gives nothing too, so make sure that the goal's last message has gone.
        elif stop != self._goal.next or not self._connection.stored_at_ns(self._stream, stop - 1):
            oldest = self._connection.stream_info(self._stream)["state"]["first_seq"]
            self._past_any_loss(np.empty(0, np.int64), min(oldest, stop), is_drained=True)
            self._position = replace(self._position, next=stop, wanted_from=stop, last_time_ns=None)
        return messages

    def _report_loss(self, loss: str, sequel: str) -> None:
        raise self._failure(loss)

    @staticmethod
    def _failure(loss: str) -> TailraceError:
        return TailraceError(f"{loss} {REPLAY_AGAIN}")
