"""Works out what a stream still has of the messages that a pipeline has read."""

import contextlib
from dataclasses import replace

import numpy as np

from tailrace.connectors import History, since_1970_us
from tailrace.connectors.nats.connection import Connection
from tailrace.connectors.nats.consumer import PULL_MESSAGES, Consumer, sequence_at
from tailrace.connectors.nats.options import NatsSourceOptions
from tailrace.connectors.nats.position import Position

_UNKNOWN = "An earlier release did not store which messages were read"


class StreamHistory:
    """Finds where the replay of a stream starts, and what it will lack."""

    def __init__(self, connection: Connection, options: NatsSourceOptions) -> None:
        self._connection, self._options = connection, options
        self._name = options.stream or connection.stream_of(options.subjects)
        self._info = connection.stream_info(self._name)
        self._oldest = max(self._info["state"]["first_seq"], 1)
        self._end = self._info["state"]["last_seq"] + 1

    def of(self, read: Position) -> History:
        if (retention := self._info["config"]["retention"]) != "limits":
            return History(
                None,
                f"Stream {self._name} has no history: under its {retention} retention, "
                "messages go once they are acknowledged.",
            )
        created = self._info["created"]
        if created != read.created and not read.is_in(self._info, self._connection):
            return History(
                Position(created, 1, self._end, has_gaps=True).to_bytes(),
                f"Stream {self._name} was deleted and created again, so all that was read of it is "
                "gone. The pipeline would read the new stream from its start.",
            )
        first, doubt = self._first_read(read)
        gaps = [each for each in (doubt, self._removal(read, first)) if each]
        sequence = min(max(first, self._oldest), self._end)
        start = Position(created, sequence, sequence)
        # A stream at its limit drops messages all the time, so an accepted gap grows until we read.
        if read.wanted_from < self._oldest:
            start = replace(start, wanted_from=self._end)
        elif read.count == 0 or (gaps and first <= self._oldest):
            start = replace(start, wanted_from=min(read.wanted_from, self._end))
        if self._end < read.next:
            start = replace(start, truncation=(read.next, self._end))
            gaps.append(f"The server has lost sequences {self._end} to {read.next - 1}.")
        elif first >= self._oldest and (deletions := self._deletions(read, first)):
            gaps.append(deletions)
        if read.follows_lost_stream:
            gaps.append("What was read of an earlier stream of that name is gone.")
        if not gaps:
            return History(start.to_bytes())
        heading = f"Stream {self._name} has history from sequence {sequence}{self._when(sequence)}."
        return History(replace(start, has_gaps=True).to_bytes(), " ".join([heading, *gaps]))

    def _first_read(self, read: Position) -> tuple[int, str | None]:
        """The sequence that was first read, and why that is a guess, if it is."""
        options, earliest = self._options, min(self._oldest, read.next)
        if read.count is not None:
            return read.first or read.next, None
        if options.start_sequence:
            return min(options.start_sequence, read.next), None
        if options.offset == "latest":
            return earliest, (
                f"{_UNKNOWN}, so a replay may add some that were not. To start it elsewhere, "
                "set source.start_time or source.start_sequence."
            )
        first = 1
        if options.start_time:
            first = sequence_at(self._connection, self._name, since_1970_us(options.start_time))
        if first > self._oldest or self._oldest == 1:
            return min(first, read.next), None
        return earliest, f"{_UNKNOWN}, and retention has removed earlier ones."

    def _removal(self, read: Position, first: int) -> str | None:
        """What retention has taken from the stream's front."""
        removal = "Retention has removed sequences {} to " + str(self._oldest - 1)
        if first < min(self._oldest, read.next):
            count = min(self._oldest, read.next) - first
            count = min(count, read.count or count)
            return f"{removal.format(first)}, with up to {count:,} messages that were read."
        if read.wanted_from < self._oldest:
            return f"{removal.format(read.wanted_from)} before they were read."
        return None

    def _deletions(self, read: Position, first: int) -> str | None:
        """What has gone from the stream's middle. Only a scan tells whether it had been read."""
        if first >= read.next or not self._info["state"].get("num_deleted"):
            return None
        held, cause = self._count(first, read.next), "deleted, or removed by a per-subject limit"
        if read.count is None:
            is_whole = held == read.next - first
            return None if is_whole else f"{_UNKNOWN}, and some messages were {cause}."
        if held >= read.count:
            return None
        return f"Of {read.count:,} messages that were read, {read.count - held:,} were {cause}."

    def _count(self, first: int, end: int) -> int:
        """How many messages of the table's subjects the stream has at these sequences."""
        options, count = self._options, 0
        consumer = Consumer.at(
            self._connection, self._name, options.servers_filter, first, headers_only=True
        )
        with contextlib.closing(consumer):
            while messages := consumer.pull(PULL_MESSAGES)[0]:
                is_ours = np.asarray(messages.payloads(options.own_filters).is_valid())
                count += int((messages.sequences[is_ours] < end).sum())
                if messages.sequences[-1] >= end - 1:
                    break
        return count

    def _when(self, sequence: int) -> str:
        if (time_ns := self._connection.stored_at_ns(self._name, sequence)) is None:
            return ", where it has no message yet" if sequence == self._end else ""
        return f", stored at {str(np.datetime64(time_ns // 10**9, 's')).replace('T', ' ')} UTC"
