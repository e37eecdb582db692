"""The engine's side of a sink's protocol, one step at a time."""

import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self

import pyarrow as pa

from tailrace.connectors.api.registry import parse_options
from tailrace.connectors.api.runtime import Runtime, Scope
from tailrace.connectors.api.sink import Sink, SupportsReconcile, Writer, commit
from tailrace.connectors.api.table import Table
from tailrace.connectors.testing.comparing import difference
from tailrace.connectors.testing.rigs import SCHEMA, Guarantee, Row, SinkRig, numbered_row
from tailrace.dataflow.changes.changelog import WEIGHT

_KEY_COUNT = 7


@dataclass
class Checkpoint:
    """A checkpoint of the simulated pipeline, with its sink's tickets."""

    cursor: int
    """How much input it covers."""
    tickets: list[bytes] = field(default_factory=list)
    deferred: list[bytes] = field(default_factory=list)
    is_committed: bool = False


class SinkDriver:
    """Simulates a pipeline that writes to a sink. Its output depends only on how much it read.

    A crash abandons the writers without closing them.
    """

    def __init__(self, rig: SinkRig, first_id: int = 0) -> None:
        self.rig = rig
        self.latest = Checkpoint(0, is_committed=True)
        self.writers: list[Writer] = []
        self.scope = Scope(secrets.token_hex(6), secrets.token_hex(6), 0)
        self._first_id = first_id
        self._cursor = self._furthest = self._number = 0
        self._unconfirmed: list[bytes] = []
        self._to_close: list[Sink[Any] | Writer] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._to_close:
            self._to_close.pop().close()

    def new_sink(self) -> Sink[Any]:
        """A new instance of the sink, as another process would build it."""
        rig, kind = self.rig, self.rig.loaded.sink
        assert kind is not None, "The connector has no sink."
        table = Table("rows", SCHEMA, str(rig.folder), rig.primary_key, changes=rig.keyed)
        sink = kind(parse_options(kind.options_model, rig.options), table)
        folder = rig.folder / "checkpoints" / self.scope.owner
        is_first = self.scope.attempt <= 1
        sink.runtime = Runtime("contract", self.scope, str(folder), is_first_start=is_first)
        sink.reject = _refused
        self._to_close.append(sink)
        return sink

    def start(self, parallelism: int = 2) -> None:
        """Begin an attempt from the latest complete checkpoint, whatever became of the last."""
        self.scope = Scope(self.scope.owner, self.scope.lineage, self.scope.attempt + 1)
        self._cursor, self._unconfirmed = self.latest.cursor, []
        sink = self.new_sink()
        for ticket in self.latest.tickets * (not self.latest.is_committed) + self.latest.deferred:
            commit(sink, ticket)
        self.latest.is_committed = True
        sink.discard_staged(self.scope)
        self._committer = self.new_sink()
        count = 1 if sink.single_writer else parallelism
        self.writers = [self.new_sink().open(self.scope, number) for number in range(count)]
        self._to_close += self.writers

    def forget_history(self) -> None:
        """Act as if the state folder were deleted: the same owner, with numbers that start over."""
        self.scope = Scope(self.scope.owner, secrets.token_hex(6), 0)
        self.latest, self._number = Checkpoint(self.latest.cursor, is_committed=True), 0

    def write(self, count: int) -> None:
        before, after = self.table_at(self._cursor), self.table_at(self._cursor + count)
        self._cursor += count
        self._furthest = max(self._furthest, self._cursor)
        changes = [(row, 1) for row in after if row not in before]
        changes += [(row, -1) for row in before if row not in after]
        schema = SCHEMA.append(WEIGHT) if self.rig.keyed else SCHEMA
        for number, writer in enumerate(self.writers):
            own = [(row, w) for row, w in changes if row["id"] % len(self.writers) == number]
            if own:
                rows = [{**row, WEIGHT.name: weight} for row, weight in own]
                writer.write(pa.RecordBatch.from_pylist(rows, schema))

    def reconcile(self) -> None:
        """Retract the listed keys that the answer lacks, as the option `reconcile` does."""
        sink, held = self.new_sink(), {row["id"] for row in self.table_at(self._cursor)}
        assert isinstance(sink, SupportsReconcile)
        sink.check_keys(pa.record_batch([pa.array(held, pa.int64())], ["id"]))
        for keys in sink.list_keys():
            assert keys.schema.types == [pa.int64()], f"list_keys gave {keys.schema}"
            for key in set(keys["id"].to_pylist()) - held:
                rows = pa.RecordBatch.from_pylist(
                    [{"id": key, WEIGHT.name: -1}], SCHEMA.append(WEIGHT)
                )
                self.writers[key % len(self.writers)].write(rows)

    def prepare(self) -> Checkpoint:
        """Take a checkpoint as far as its commit point. Left there, it is an aborted one."""
        self._number += 1
        deferred = []
        for writer in self.writers:
            self._unconfirmed += writer.prepare(self._number)
            deferred += writer.deferred()
        for ticket in (*self._unconfirmed, *deferred):
            self.rig.check_holds_no_option(ticket)
        return Checkpoint(self._cursor, list(self._unconfirmed), deferred)

    def complete(self) -> Checkpoint:
        """Take a checkpoint past its commit point, and commit nothing yet."""
        self.latest = self.prepare()
        return self.latest

    def commit(self, count: int | None = None) -> None:
        """Commit the latest checkpoint's tickets, or only the first few."""
        for ticket in self.latest.tickets[:count]:
            commit(self._committer, ticket)
        if count is None:
            self.latest.is_committed, self._unconfirmed = True, []

    def checkpoint(self) -> Checkpoint:
        self.complete()
        self.commit()
        return self.latest

    def stop(self) -> None:
        last = self.complete()
        last.tickets, last.deferred = last.tickets + last.deferred, []
        self.commit()
        for writer in self.writers:
            self._to_close.remove(writer)
            writer.close()

    def table_at(self, cursor: int) -> list[Row]:
        """The query's answer. A keyed one has keys that change, go and come back."""
        if not self.rig.keyed:
            return [numbered_row(self._first_id + number) for number in range(cursor)]
        return [
            {"id": self._first_id + key, "text": f"{numbered_row(key)['text']} {cursor // 2}"}
            for key in range(min(cursor, _KEY_COUNT))
            if (key + cursor) % 4
        ]

    def seen(self) -> list[Row]:
        return [row for row in self.rig.read() if 0 <= row["id"] - self._first_id < 10**6]

    def expect_nothing_early(self) -> None:
        """Assert that an exactly-once sink shows only what a complete checkpoint covers."""
        cursor = self.latest.cursor
        if self.rig.guarantee is not Guarantee.EXACTLY_ONCE:
            cursor = self._furthest
        allowed = self.table_at(cursor)
        if self.rig.keyed:
            allowed = _distinct(row for each in range(cursor + 1) for row in self.table_at(each))
        if wrong := difference(self.seen(), [], allowed, self.rig.guarantee):
            raise AssertionError(wrong)

    def expect_answer(self) -> None:
        """Assert that the destination comes to hold the latest checkpoint's result."""
        answer, deadline = self.table_at(self.latest.cursor), time.monotonic() + self.rig.patience
        while wrong := difference(self.seen(), answer, answer, self.rig.guarantee):
            if time.monotonic() > deadline:
                raise AssertionError(wrong)
            time.sleep(0.02)


def _distinct(rows: Iterable[Row]) -> list[Row]:
    return list({tuple(row.values()): row for row in rows}.values())


def _refused(rows: pa.RecordBatch, details: pa.Array) -> NoReturn:
    raise AssertionError(f"The sink refused {rows.to_pylist()[0]}: {details[0]}")
