"""The records of a parcel that the topic refuses during its commit."""

import contextlib
import json

import numpy as np
import pyarrow as pa

from tailrace.connectors import Folder, Indices, Parcel, TailraceError
from tailrace.connectors.kafka.sink.producing import Reject
from tailrace.connectors.kafka.sink.rules import TopicRules


class Refusals:
    """Rejects each refused record of one parcel once.

    A rejection is safe to repeat only with the same rows, and a repeated commit may cut the parcel
    into other transactions. So each is first noted in a file beside the parcel.
    """

    def __init__(
        self, folder: Folder, parcel: Parcel, records: pa.RecordBatch, reject: Reject
    ) -> None:
        self._folder, self._parcel, self._records, self._reject = folder, parcel, records, reject
        self._is_rejected = np.zeros(len(records), np.bool_)
        self._count = 0

    def repeat(self) -> None:
        """Repeat an earlier try's rejections. If one fails, its records are checked again."""
        with contextlib.suppress(TailraceError):
            while note := self._folder.read(self._name(self._count)):
                places, reasons = json.loads(note)
                self._pass_on(np.array(places), pa.array(reasons))

    def allowed(self, start: int, end: int, rules: TopicRules) -> tuple[Indices, pa.RecordBatch]:
        """Reject a range's records that break the rules. Return the rest, with their indices."""
        places, records = self._left(start, end)
        if (errors := rules.errors(records)) is None:
            return places, records
        self.add(places[np.asarray(errors.is_valid())], errors.drop_null())
        return self._left(start, end)

    def add(self, places: Indices, reasons: pa.Array) -> None:
        note = json.dumps([places.tolist(), reasons.to_pylist()])
        self._folder.write(self._name(self._count), [note.encode()])
        try:
            self._pass_on(places, reasons)
        except TailraceError:  # The user may fix the cause, and then wants these records sent.
            self._folder.delete(self._name(self._count))
            raise

    def delete_notes(self) -> None:
        for number in range(self._count):
            self._folder.delete(self._name(number))

    def _left(self, start: int, end: int) -> tuple[Indices, pa.RecordBatch]:
        is_left, records = ~self._is_rejected[start:end], self._records[start:end]
        return start + np.flatnonzero(is_left), (
            records if is_left.all() else records.filter(is_left)
        )

    def _pass_on(self, places: Indices, reasons: pa.Array) -> None:
        self._reject(self._records.take(places), reasons)
        self._is_rejected[places] = True
        self._count += 1

    def _name(self, number: int) -> str:
        return f"{self._parcel.id}.refused{number}"
