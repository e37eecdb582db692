"""The source of a workflow's completed instances, which are deleted once a checkpoint has them."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from tailrace.connectors import Chunk, NoRows, Reader, Source, Split, batch_of
from tailrace.protos import workflow_tables_pb2 as pb
from tailrace.workflows.connector.client import HasClient, WorkflowClient, WorkflowOptions

_TIME = pa.timestamp("us")
# Each column, with its field in an answer.
_COLUMNS = {
    "instance_id": ("instance_ids", pa.string()),
    "event": ("events_json", pa.string()),
    "outputs": ("outputs_json", pa.string()),
    "started_at": ("started_us", _TIME),
    "completed_at": ("completed_us", _TIME),
}


class WorkflowSource(HasClient, Source[WorkflowOptions]):
    """Reads a workflow's completed instances, in the order of their completion."""

    options_model = WorkflowOptions
    metadata_types: Mapping[str, pa.DataType] = {"completed_at": _TIME}
    event_time_metadata = "completed_at"
    polls_block = False
    # A read gives one page, so what gathers unpolled must fit in one to make the next checkpoint.
    longest_rest_seconds = 0.5
    _acknowledged = b""

    @property
    def bounded(self) -> bool:
        return self.options.bounded

    def infer_schema(self) -> pa.Schema:
        stored = (name for name in _COLUMNS if name not in self.metadata_types)
        return pa.schema((name, _COLUMNS[name][1]) for name in stored)

    def splits(self, known: Sequence[Split] | None) -> list[Split]:
        if not known:
            return [Split("0", b"")]
        if not all(split.finished for split in known):
            return []
        # A finished split is never read again, so each later run needs another.
        return [Split(str(len(known)), _latest(known).position)]

    def open(self, split: Split, columns: Sequence[str], metadata: Sequence[str]) -> Reader:
        return _Reader(self.client, split.position, [*columns, *metadata])

    def acknowledge(self, splits: Sequence[Split]) -> None:
        if (position := _latest(splits).position) != self._acknowledged:
            after = pb.WorkflowPlace.FromString(position)
            self.client.call("Acknowledge", pb.ReadRequest(after=after))
            self._acknowledged = position

    def forget(self) -> None:
        if self.runtime.controller is not None:  # A deleted pipeline's rows go with its own.
            self.client.call("Remove", pb.RemoveRequest(definition=True))


def _latest(splits: Sequence[Split]) -> Split:
    return max(splits, key=lambda split: int(split.id))


class _Reader(Reader):
    def __init__(self, client: WorkflowClient, position: bytes, names: list[str]) -> None:
        self._client = client
        self._after = pb.WorkflowPlace.FromString(position)
        self._names = names

    def poll(self, max_records: int) -> Chunk | NoRows:
        request = pb.ReadRequest(after=self._after, max_instances=max_records)
        found = self._client.call("Read", request)
        if not found.instance_ids:
            return NoRows.ENDED if found.has_ended else NoRows.CAUGHT_UP
        self._after = pb.WorkflowPlace.FromString(found.reached.SerializeToString())

        def column(name: str) -> pa.Array:
            field, kind = _COLUMNS[name]
            return pa.array(getattr(found, field)[:], kind)

        schema = pa.schema((name, _COLUMNS[name][1]) for name in self._names)
        batch = batch_of([column(name) for name in self._names], schema, len(found.instance_ids))
        return Chunk(
            batch,
            lambda records: (column("instance_id").take(records), column("outputs").take(records)),
        )

    def position(self) -> bytes:
        return bytes(self._after.SerializeToString())
